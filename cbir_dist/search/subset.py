"""Reading some of a snapshot's rows: those that pass a filter, or those with given ids."""

from functools import partial

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from cbir_dist.arrays import Array
from cbir_dist.cluster import Runner
from cbir_dist.errors import UsageError
from cbir_dist.search.partition_cache import PARTITION_CACHE
from cbir_dist.search.row_filter import RowFilter
from cbir_dist.store import Partition, Segment, View
from cbir_dist.store.view import IMAGES


def subset(runner: Runner, view: View, where: str | None) -> View:
    """The snapshot as if the images that fail a filter were deleted. Ids stay the same.

    It exists only in memory: pass it, or its partitions, to tasks that need it.
    """
    if where is None:
        return view
    narrow = partial(_narrowed, RowFilter.of(view, None, where))
    narrowed = {segment.folder: segment for segment in runner.map(narrow, view.partitions)}
    segments = tuple(narrowed.get(segment.folder, segment) for segment in view.snapshot.segments)
    # Dask names its tasks after `run`, so each subset needs its own.
    run = xxh3_64_hexdigest(repr([view.snapshot.run, *(s.deleted for s in segments)]).encode())
    chosen = View(view.store, replace(view.snapshot, segments=segments, run=run), view.using)
    if not chosen.images:
        raise UsageError(f"No image passes the filter {where!r}; check its values.")
    return chosen


def _narrowed(row_filter: RowFilter, partition: Partition) -> Segment:
    allowed = row_filter.allowed(partition, PARTITION_CACHE.session())
    segment = partition.segment
    return segment if allowed is None else segment.without(np.flatnonzero(~allowed))


def rows_of(runner: Runner, view: View, ids: Array) -> pa.Table:
    """The images that have these ids, in that order and in the schema `IMAGES`."""
    order = np.argsort(ids)
    starts = np.searchsorted(ids[order], [partition.first_id for partition in view.partitions])
    shares = zip(view.partitions, np.split(ids[order], starts[1:]), strict=False)
    tables = runner.map(_taken, [share for share in shares if len(share[1])])
    return pa.concat_tables([IMAGES.empty_table(), *tables]).take(np.argsort(order))


def _taken(share: tuple[Partition, Array]) -> pa.Table:
    partition, ids = share
    return partition.table().take(ids - partition.first_id)
