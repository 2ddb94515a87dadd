"""The rows that an index already has, in the form that the diff compares with a listing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Mask
from cbir_dist.attributes.signature import LUMA_BYTES
from cbir_dist.cluster import map_tasks, submit
from cbir_dist.images.formats import REVISION, decoder_version
from cbir_dist.images.revisions import may_have_changed
from cbir_dist.indexing.changes import flags
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.ranges import (
    ALL_PATHS,
    Extent,
    PathRange,
    by_range,
    cut,
    is_crowded,
    sample_step,
)
from cbir_dist.indexing.start import StartState
from cbir_dist.sources.listing import identities
from cbir_dist.store import Segment, Store
from cbir_dist.store.records import SIGNATURE
from cbir_dist.store.segments import ROWS, read_table

if TYPE_CHECKING:
    from distributed import Client, Future

_COPIED = ["path", "key", "token", "sha256", "metadata"]
EXISTING = pa.schema(
    [
        *(ROWS.field(name) for name in _COPIED),
        ("segment", pa.int64()),  # a position in `StartState.existing`
        ("row", pa.int64()),
        ("is_image", pa.bool_()),
        ("current", pa.bool_()),  # it has every column; if skipped, today's decoder skipped it
        ("misread", pa.bool_()),  # an earlier decoder may have got its pixels wrong
    ]
)
_ROWS_PER_TASK = 200_000
#: A segment that meets more ranges than this is not read by each of them.
_MOST_READS = 3
#: A segment, after its position in `StartState.existing`.
Placed = tuple[int, Segment]


def cut_ranges(
    client: Client, context: TaskContext, start: StartState, source: str, listed: list[Extent]
) -> list[PathRange]:
    """The ranges in which to compare a source's existing rows with the pieces of its listing."""
    own = _extents(start, source)
    ranges = cut(listed, known := [extent for _, extent in own])
    if listed or not is_crowded(ranges, known):
        return ranges
    # Shards have no listing to cut by. If their keys or URLs come in no order, all segments have
    # about the same first and last, which then say nothing of where the rows lie.
    groups = in_groups([placed for placed, _ in own])
    found = map_tasks(client, partial(_sampled_extents, context.store, sample_step()), groups)
    return cut([], [extent for extents in found for extent in extents])


def _sampled_extents(store: Store, step: int, placed: Sequence[Placed]) -> list[Extent]:
    """At random: every nth row of sorted segments would give the same few places in each."""
    extents = []
    for position, segment in placed:
        names = identities(read_table(store, segment, ["path", "key"]))
        rows = np.random.default_rng(position).integers(len(names), size=len(names) // step + 1)
        extents.append(Extent(segment.live_rows, *segment.identities, names.take(rows).to_pylist()))
    return extents


def _extents(start: StartState, source: str) -> list[tuple[Placed, Extent]]:
    return [
        ((i, s), Extent(s.live_rows, *s.identities, [s.identities[0]]))
        for i, s in enumerate(start.existing)
        if s.source == source
    ]


def rows_by_range(
    client: Client, context: TaskContext, start: StartState, source: str, ranges: list[PathRange]
) -> Iterator[tuple[Callable[[], pa.Table], list[Future[pa.Table]]]]:
    """For each range, a function that reads most of its rows, and tasks that give the rest.

    Random names make segments that span many ranges. Those are read once and shared out.
    """
    met = by_range(ranges, own := _extents(start, source))
    spans = Counter(position for placed in met for position, _ in placed)
    wide = [placed for placed, _ in own if spans[placed[0]] > _MOST_READS]
    checked = len(start.segments) if start.head and start.head.decoder == REVISION else 0
    load, loaded = partial(load_rows, context, checked), []
    for group in in_groups(sorted(wide, key=lambda placed: placed[1].identities)):
        ends = group[0][1].identities[0], max(segment.identities[1] for _, segment in group)
        loaded.append((submit(client, load, group, ALL_PATHS), Extent(0, *ends, [])))
    for paths, placed, shared in zip(ranges, met, by_range(ranges, loaded), strict=True):
        narrow = [item for item in placed if spans[item[0]] <= _MOST_READS]
        yield partial(load, narrow, paths), [submit(client, paths.rows_of, table=t) for t in shared]


def load_rows(
    context: TaskContext, checked: int, placed: Sequence[Placed], paths: PathRange
) -> pa.Table:
    """The first `checked` segments are known to hold no misread row."""
    tables = [EXISTING.empty_table()]
    for position, segment in placed:
        table = read_table(context.store, segment, [*_COPIED, "decoder"])
        rows = np.arange(segment.rows)
        is_image, misread = rows < segment.images, np.zeros(segment.rows, np.bool_)
        current = is_image | flags(pc.equal(table["decoder"], decoder_version()))
        current &= not segment.to_compute(context.columns)
        if position >= checked and (old := by_earlier_decoder(table[: segment.images])).any():
            luma = context.store.read_array(segment.columns[SIGNATURE])[:, :LUMA_BYTES]
            misread[is_image] = old & may_have_changed(table["path"][: segment.images], luma)
        added = [np.full(segment.rows, position), rows, is_image, current, misread]
        table = pa.table([*table.select(_COPIED).columns, *added], schema=EXISTING)
        tables.append(paths.rows_of(table.filter(segment.live()) if segment.deleted else table))
    return pa.concat_tables(tables)


def by_earlier_decoder(images: pa.Table) -> Mask:
    return ~flags(pc.equal(images["decoder"], str(REVISION)))


def in_groups(placed: Sequence[Placed]) -> Iterator[list[Placed]]:
    """Runs of segments with enough rows to be worth a task."""
    group, rows = [], 0
    for item in placed:
        group.append(item)
        rows += item[1].rows
        if rows >= _ROWS_PER_TASK:
            yield group
            group, rows = [], 0
    if group:
        yield group
