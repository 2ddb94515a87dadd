"""Cutting a source's paths (or keys) into ranges, so that the diff holds one range at a time.

Listing pieces and segments are mostly runs of neighbouring paths, so each meets few ranges. With
hashed buckets each would meet all, and the tasks would grow with the square of the collection.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.sources.listing import identities

T = TypeVar("T")
ROWS_PER_RANGE = 200_000
_SAMPLES_PER_RANGE = 200
_CROWDED = 4


class Extent(NamedTuple):
    """How many rows there are, their least and greatest path, and an even sample of the paths."""

    rows: int
    first: bytes
    last: bytes
    sample: list[bytes]


class PathRange(NamedTuple):
    """From `start` up to, and without, `stop`. The last range has no `stop`."""

    start: bytes
    stop: bytes | None

    def rows_of(self, table: pa.Table) -> pa.Table:
        inside = pc.greater_equal(names := identities(table), self.start)
        if self.stop is not None:
            inside = pc.and_(inside, pc.less(names, self.stop))
        return table if pc.all(inside).as_py() else table.filter(inside)


ALL_PATHS = PathRange(b"", None)


def sample_step() -> int:
    return max(ROWS_PER_RANGE // _SAMPLES_PER_RANGE, 1)


def extent_of(paths: pa.ChunkedArray, step: int) -> Extent:
    ends = pc.min_max(paths).as_py()
    sample = paths.take(np.arange(0, len(paths), step)).to_pylist()
    return Extent(len(paths), ends["min"], ends["max"], sample)


def cut(listed: Sequence[Extent], known: Sequence[Extent]) -> list[PathRange]:
    """Ranges that cover every path once, with about equally many rows of both kinds together."""
    count = math.ceil(max(sum(e.rows for e in side) for side in (listed, known)) / ROWS_PER_RANGE)
    starts = [b""]
    if count > 1:
        marks = sorted((p, e.rows / len(e.sample)) for e in (*listed, *known) for p in e.sample)
        filled = np.cumsum([rows for _, rows in marks])
        places = filled.searchsorted(filled[-1] * np.arange(1, count) / count, "right")
        starts = sorted({b"", *(marks[place][0] for place in places)})
    return list(map(PathRange, starts, [*starts[1:], None]))


def is_crowded(ranges: Sequence[PathRange], extents: Sequence[Extent]) -> bool:
    """Whether a range may have several times its share of the rows."""
    met = by_range(ranges, ((extent.rows, extent) for extent in extents))
    return max(map(sum, met)) > _CROWDED * ROWS_PER_RANGE


def by_range(ranges: Sequence[PathRange], items: Iterable[tuple[T, Extent]]) -> list[list[T]]:
    """For each range, the items that may have a row in it."""
    starts = [path_range.start for path_range in ranges]
    met: list[list[T]] = [[] for _ in ranges]
    for item, extent in items:
        for i in range(bisect_right(starts, extent.first) - 1, bisect_right(starts, extent.last)):
            met[i].append(item)
    return met
