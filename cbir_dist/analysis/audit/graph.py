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
from cbir_dist.indexing.hash_sample import joined_sample, sample_hashes, sampled_rows
from cbir_dist.metrics import Metric
from cbir_dist.search.group_column import GroupColumn
from cbir_dist.search.subset import rows_of
from cbir_dist.store import Partition, View
from cbir_dist.store.segments import hash_words

ISSUES = ("blurry", "dark", "overexposed", "blank", "tiny", "odd-shape", "outlier", "mislabelled")
_SAMPLE = 8192
#: From so many images, local worker processes are worth the second that they take to start: in one
#: process, our threads compete for the cores with those of BLAS.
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
    space, cutoff = space_of(view), sample_hashes(runner, view, _SAMPLE)[-1]
    parts = runner.map(partial(_sampled, space, cutoff), view.partitions)
    hashes, sizes, points = joined_sample(parts)
    return Reference(space, points, hashes), sizes


def _sampled(space: Metric | None, cutoff: np.uint64, partition: Partition) -> tuple[Array, ...]:
    hashes, sizes = _hashes_and_sizes(partition)
    hashes, rows = sampled_rows(partition.segment, hashes[partition.live], cutoff)
    return hashes, sizes[rows], points_of(partition, rows, space)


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
    hashes, sizes = (column[partition.live] for column in _hashes_and_sizes(partition))
    vectors = _live_points(norms.metric, partition)
    points = vectors if norms.reference.metric else _live_points(None, partition)
    scores = {"outlier": norms.reference.scores(points, hashes, norms.outlier_limit)}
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


def _hashes_and_sizes(partition: Partition) -> tuple[Array, Array]:
    """The first 64 bits of each image's content hash, and its width and height."""
    rows = partition.columns(["path", "sha256", "width", "height"])[: partition.segment.images]
    sizes = [rows[name].fill_null(0).to_numpy() for name in ("width", "height")]
    return hash_words(rows)[:, 0], np.column_stack(sizes)


def _live_points(metric: Metric | None, partition: Partition) -> Floats:
    return points_of(partition, np.flatnonzero(partition.live), metric)
