"""The graph that builds one layer: k-means, a shuffle of the vectors, and the lists' files.

The shuffle goes through the index's own storage, so no worker holds more than one task's vectors,
and a worker that dies loses none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import uuid4

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.cluster import gather, submit, tree_reduce
from cbir_dist.cluster.progress import Progress
from cbir_dist.cluster.shuffle import rows_for
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.lists import calibration
from cbir_dist.indexing.lists.centroids import STEPS, Centroids, fit_centroids, sample_size
from cbir_dist.indexing.scratch import delete_scratch
from cbir_dist.metrics import Cosine
from cbir_dist.metrics.list_scan import list_block, list_bytes
from cbir_dist.metrics.reach import spread_of
from cbir_dist.store import Segment, Store
from cbir_dist.store.backends import SCRATCH
from cbir_dist.store.layer_files import LISTS, REVISION, Directory, read_piece, write_pieces
from cbir_dist.store.records import DescriptorRecord, Layer, Stored

if TYPE_CHECKING:
    from distributed import Client, Future

#: A task handles about so many bytes of vectors, and needs four times as much memory.
_TASK_BYTES = 80 << 20
#: A longer list is cut into several with one centroid.
_MOST_LIST_ROWS = 4096
#: One in so many of the sample may seed a centroid or a trial query.
_SEED_EVERY = 4


class _Batch(NamedTuple):
    """One task's segments, by their numbers in the layer."""

    descriptor: str
    segments: dict[int, Segment]


class _Written(NamedTuple):
    file: Stored
    pieces: Array
    centroids: Floats
    spreads: Floats


def build_layer(
    client: Client,
    context: TaskContext,
    record: DescriptorRecord,
    segments: Sequence[Segment],
    shown: bool,
) -> Layer:
    """The lists of the segments' live rows. The segments are its members, in this order."""
    runs = _runs([segment.live_images for segment in segments], _task_rows(record))
    batches = [_Batch(record.name, {n: segments[n] for n in run}) for run in runs]
    # Each batch is sampled and scattered, and gives about one file of lists.
    with Progress("Building lists", 3 * len(batches) + STEPS, "steps", shown) as progress:
        caller = copy_context()  # which tells a notebook what cell is printing

        def counted(future: Future[Any]) -> Future[Any]:
            future.add_done_callback(lambda _: caller.run(progress.advance, 1))
            return future

        return _build(client, context, record, batches, counted)


def _build(
    client: Client,
    context: TaskContext,
    record: DescriptorRecord,
    batches: Sequence[_Batch],
    counted: Callable[[Future[Any]], Future[Any]],
) -> Layer:
    store, sizes = context.store, [s.live_images for b in batches for s in b.segments.values()]
    rate = sample_size(rows := sum(sizes)) / rows

    samples = [counted(submit(client, _sample, store, rate, batch)) for batch in batches]
    some = client.map(_seed_candidates, samples, pure=False)
    seeds = submit(client, _shuffled, parts=some)
    groups = _runs([1] * len(samples), max(int(0.25 / rate), 1))  # a quarter of a task's rows each
    shares = client.map(np.concatenate, [[samples[n] for n in g] for g in groups], pure=False)
    centroids = list(map(counted, fit_centroids(client, shares, seeds, rows)))[-1]
    queries = submit(client, calibration.trial_queries, sample=seeds)
    del samples, some, seeds, shares  # so that workers drop each as soon as it has been used

    scatter = partial(submit, client, _scatter, context, len(batches))
    scattered = gather(client, [counted(scatter(b, centroids=centroids)) for b in batches])
    try:
        write = partial(submit, client, _write_lists, context, record.model.dimensions)
        files = _by_file(scattered, _task_rows(record))
        outcomes = [counted(write(pieces, queries=queries)) for pieces in files]
        written = [client.submit(itemgetter(0), outcome, pure=False) for outcome in outcomes]
        truths = [client.submit(itemgetter(1), outcome, pure=False) for outcome in outcomes]
        truth = tree_reduce(client, calibration.merge_truths, truths)
        del outcomes, truths
        finish = partial(submit, client, _finish, context, record.name, len(sizes))
        return gather(client, [finish(written=written, truth=truth, queries=queries)])[0]
    finally:
        delete_scratch(store, [file.name for file, _ in scattered])


def _task_rows(record: DescriptorRecord) -> int:
    return max(_TASK_BYTES // (4 * record.model.dimensions), 1)


def _runs(sizes: Sequence[int], most: int) -> list[range]:
    """Runs of consecutive items that add up to about `most`."""
    starts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // most, prepend=-1)).tolist()
    return [range(*ends) for ends in pairwise([*starts, len(sizes)])]


def _live_vectors(store: Store, batch: _Batch) -> Iterator[tuple[int, Array, Floats]]:
    """Each segment's number, its live rows, and all its vectors."""
    for number, segment in batch.segments.items():
        vectors = store.read_array(segment.vectors[batch.descriptor].arrays["vectors"])
        yield number, np.flatnonzero(segment.live()[: segment.images]), vectors


def _sample(store: Store, rate: float, batch: _Batch) -> Floats:
    random = np.random.default_rng(min(batch.segments))
    parts = [
        vectors[random.choice(rows, int(np.ceil(rate * len(rows))), replace=False)]
        for _, rows, vectors in _live_vectors(store, batch)
    ]
    return _shuffled(parts)


def _seed_candidates(sample: Floats) -> Floats:
    return sample[::_SEED_EVERY].copy()


def _shuffled(parts: list[Floats]) -> Floats:
    return np.random.default_rng(0).permutation(np.concatenate(parts))


def _record_type(dimensions: int) -> np.dtype[np.void]:
    return np.dtype([("list", "<i4"), ("place", "<i4", 2), ("vector", "<f4", dimensions)])


def _scatter(
    context: TaskContext, files: int, batch: _Batch, centroids: Centroids
) -> tuple[Stored, Array]:
    """Write a batch's rows to a scratch file, in a piece for each of the layer's files."""
    store, count = context.checked_store(), sum(s.live_images for s in batch.segments.values())
    records, start = np.empty(count, _record_type(centroids.vectors.shape[1])), 0
    for number, rows, vectors in _live_vectors(store, batch):
        part, start = records[start : start + len(rows)], start + len(rows)
        part["place"][:, 0], part["place"][:, 1], part["vector"] = number, rows, vectors[rows]
    records["list"] = centroids.nearest(records["vector"])
    before = np.cumsum(centroids.counts) - centroids.counts
    file_of = np.minimum(before * files // centroids.counts.sum(), files - 1)[records["list"]]
    shares = rows_for(file_of.astype(np.int64), files)
    return write_pieces(store, SCRATCH, ((len(r), records[r].tobytes()) for r in shares))


def _by_file(
    scattered: Sequence[tuple[Stored, Array]], task_rows: int
) -> Iterator[tuple[list[str], Array]]:
    """The scratch files and the pieces that make each file. One that would be large is split."""
    for pieces in np.column_stack([pieces for _, pieces in scattered]):
        held = np.flatnonzero(pieces["rows"])
        for run in _runs(pieces["rows"][held], task_rows * 3 // 2) if len(held) else ():
            yield [scattered[number][0].name for number in held[run]], pieces[held[run]]


def _write_lists(
    context: TaskContext, dimensions: int, pieces: tuple[list[str], Array], queries: Floats
) -> tuple[_Written, calibration.Truth]:
    store = context.checked_store()
    data = b"".join(store.at_once(partial(read_piece, store), *pieces))
    records = np.frombuffer(data, _record_type(dimensions))
    order, blocks, places = records["list"].argsort(kind="stable"), [], []
    for rows in np.split(order, np.flatnonzero(np.diff(records["list"][order])) + 1):
        vectors = records["vector"][rows]
        centroid = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        for start in range(0, len(rows), _MOST_LIST_ROWS):
            blocks.append(list_block(vectors[start : start + _MOST_LIST_ROWS], centroid))
            places.append(records["place"][rows[start : start + _MOST_LIST_ROWS]])
    del data, records
    contents = zip(map(len, places), map(list_bytes, blocks, places), strict=True)
    centroids = np.array([block["centre"] for block in blocks])
    spreads = np.array([spread_of(b["vectors"], b["centre"]) for b in blocks], np.float32)
    written = _Written(*write_pieces(store, LISTS, contents), centroids, spreads)
    return written, calibration.truth_in(blocks, centroids, spreads, queries)


def _finish(
    context: TaskContext,
    descriptor: str,
    members: int,
    written: list[_Written],
    truth: calibration.Truth,
    queries: Floats,
) -> Layer:
    pieces = np.concatenate([each.pieces for each in written])
    pieces["file"] = np.repeat(np.arange(len(written)), [len(each.pieces) for each in written])
    centroids = np.concatenate([each.centroids for each in written])
    spreads = np.concatenate([each.spreads for each in written])
    trials = calibration.trials_of(truth, rows := int(pieces["rows"].sum()))
    directory = Directory(pieces, Cosine().layout(centroids), spreads, trials)
    return Layer(
        id=uuid4().hex[:16],
        descriptor=descriptor,
        members=members,
        rows=rows,
        lists=len(pieces),
        directory=directory.write(context.store),
        files=tuple(each.file for each in written),
        measured=calibration.measure(trials, queries, centroids, spreads, pieces["rows"]),
        revision=REVISION,
    )
