"""The audit's passes over the partitions: draw a sample, average the classes, judge each image."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from cbir_dist.analysis.audit.faults import pixel_faults, size_faults
from cbir_dist.analysis.audit.outliers import Reference, points_of, space_of
from cbir_dist.analysis.audit.wrong_labels import (
    Classes,
    add_to_sums,
    numbered,
    warn_of_mixed_classes,
)
from cbir_dist.arrays import Array, Floats
from cbir_dist.cluster import Cluster, Runner
from cbir_dist.metrics import Metric
from cbir_dist.search.group_column import GroupColumn
from cbir_dist.search.subset import rows_of
from cbir_dist.store import Partition, View
from cbir_dist.store.segments import hash_words

ISSUES = ("blurry", "dark", "overexposed", "blank", "tiny", "odd-shape", "outlier", "mislabelled")
#: The sample is the images with the least content hashes, so it does not depend on partitions.
_SAMPLE = 8192
#: Local workers take a second to start. But on threads, BLAS's own compete with ours for the cores.
_WORTH_PROCESSES = 50_000
#: Each task that adds up classes returns a row for every class.
_SUMMING_TASKS = 16
#: Only a wrong label has the classes `given` and `suggested`. Other issues have -1.
_FOUND = np.dtype(
    [("id", "i8"), ("issue", "i1"), ("score", "f4"), ("given", "i4"), ("suggested", "i4")]
)
#: A partition, and the class of each of its live images if labels are checked.
Share = tuple[Partition, Array | None]


@dataclass(frozen=True, eq=False)
class _Norms:
    """What is usual in the collection."""

    metric: Metric
    reference: Reference
    outlier_limit: float
    #: The sample's widths and heights.
    sizes: Array
    classes: Classes | None


def find_issues(runner: Runner, view: View, label: GroupColumn | None) -> pa.Table:
    """The columns path, issue, score and suggested, then the rest of `IMAGES`."""
    if runner.client is None and view.images >= _WORTH_PROCESSES:
        with Cluster(workers=runner.threads).connect() as client:
            return find_issues(Runner(client), view, label)
    reference, sizes = _sample(runner, view)
    names, classes, shares = list[str](), None, list[Share]((p, None) for p in view.partitions)
    if label is not None:
        names, numbers = numbered(runner.map(partial(_labels, label), view.partitions), label.name)
        shares = list(zip(view.partitions, numbers, strict=True))
        members = np.bincount(np.concatenate(numbers) + 1)[1:]
        classes = _classes(runner, view, members, shares)
    norms = _Norms(view.metric, reference, reference.limit(), sizes, classes)
    found = np.concatenate(runner.map(_judge, shares, norms=norms))
    if label is not None:
        warn_of_mixed_classes(names, members, found["given"][found["given"] >= 0])

    rows = rows_of(runner, view, found["id"])
    suggested = pa.array(found["suggested"], mask=found["suggested"] < 0)
    own = {
        "path": rows["path"],
        "issue": found["issue"],
        "score": found["score"],
        "suggested": pa.array(names, pa.string()).take(suggested),
    }
    table = pa.table(own | {name: rows[name] for name in rows.column_names})
    table = table.sort_by([("issue", "ascending"), ("score", "descending"), ("path", "ascending")])
    return table.set_column(1, "issue", pa.array(ISSUES).take(table["issue"]))


def _sample(runner: Runner, view: View) -> tuple[Reference, Array]:
    """The sample, and its widths and heights."""
    hashes = np.concatenate(runner.map(_least_contents, view.partitions))
    greatest = np.unique(hashes)[:_SAMPLE][-1]
    space = space_of(view)
    parts = runner.map(partial(_sampled, space, greatest), view.partitions)
    contents, sizes, points = map(np.concatenate, zip(*parts, strict=True))
    contents, firsts = np.unique(contents, return_index=True)
    return Reference(space, points[firsts], contents), sizes[firsts]


def _least_contents(partition: Partition) -> Array:
    return np.unique(_contents_and_sizes(partition)[0])[:_SAMPLE]


def _sampled(space: Metric | None, greatest: np.uint64, partition: Partition) -> tuple[Array, ...]:
    contents, sizes = _contents_and_sizes(partition)
    distinct, firsts = np.unique(contents, return_index=True)
    rows = firsts[distinct <= greatest]
    stored = np.flatnonzero(partition.live)[rows]
    return contents[rows], sizes[rows], points_of(partition, stored, space)


def _labels(label: GroupColumn, partition: Partition) -> pa.DictionaryArray:
    values = label.values(partition.table().filter(partition.live)).fill_null(b"")
    folders = values.dictionary_encode()
    if label != GroupColumn("folder", None):
        return folders
    # By name, so that train/cat and test/cat are one class.
    names = [folder.rpartition(b"/")[2] for folder in folders.dictionary.to_pylist()]
    return pa.array(names, pa.binary()).take(folders.indices).dictionary_encode()


def _classes(runner: Runner, view: View, members: Array, shares: list[Share]) -> Classes:
    groups = [shares[i::_SUMMING_TASKS] for i in range(min(_SUMMING_TASKS, len(shares)))]
    shape = len(members), view.record.model.dimensions
    sums = runner.map(partial(_sums, view.metric, shape), groups)
    return Classes.of(np.asarray(sum(sums)), members)


def _sums(metric: Metric, shape: tuple[int, int], shares: list[Share]) -> Array:
    sums = np.zeros(shape)
    for partition, classes in shares:
        assert classes is not None
        add_to_sums(sums, _live_points(metric, partition), classes)
    return sums


def _judge(share: Share, norms: _Norms) -> Array:
    """A `_FOUND` row for each issue of each image."""
    partition, classes = share
    contents, sizes = _contents_and_sizes(partition)
    vectors = _live_points(norms.metric, partition)
    points = vectors if norms.reference.metric else _live_points(None, partition)
    scores = {"outlier": norms.reference.scores(points, contents, norms.outlier_limit)}
    if not partition.source.has_vectors:
        scores |= pixel_faults(partition.quality()[partition.live])
        scores |= size_faults(sizes, norms.sizes)
    if norms.classes is not None and classes is not None:
        scores["mislabelled"], others = norms.classes.scores(vectors, classes)
    ids, parts = partition.first_id + np.flatnonzero(partition.live), []
    for issue, score in scores.items():
        rows = np.flatnonzero(score > 0)
        parts.append(found := np.empty(len(rows), _FOUND))
        found["id"], found["issue"], found["score"] = ids[rows], ISSUES.index(issue), score[rows]
        found["given"] = found["suggested"] = -1
        if issue == "mislabelled" and classes is not None:
            found["given"], found["suggested"] = classes[rows], others[rows]
    return np.concatenate(parts)


def _contents_and_sizes(partition: Partition) -> tuple[Array, Array]:
    """The start of each live image's hash, and its width and height."""
    rows = partition.columns(["path", "sha256", "width", "height"])[: partition.segment.images]
    rows = rows.filter(partition.live)
    sizes = [rows[name].fill_null(0).to_numpy() for name in ("width", "height")]
    return hash_words(rows)[:, 0], np.column_stack(sizes)


def _live_points(metric: Metric | None, partition: Partition) -> Floats:
    return points_of(partition, np.flatnonzero(partition.live), metric)
