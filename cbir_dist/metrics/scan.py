"""The exact k-nearest-neighbour scan that every metric shares, compiled with Numba.

A metric supplies its distance, and a lower bound on it from the rows' codes: quantised copies of
the vectors. The scan computes the distance only for the rows that the bound cannot rule out.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cbir_dist.arrays import Array, Floats, Mask
from cbir_dist.jit import first_bit, inline, kernel
from cbir_dist.metrics.blocks import CENTRE, CODE_BYTES, CODES, MASK, NUMBER, ROWS, VECTORS
from cbir_dist.metrics.lanes import (
    above,
    array_at,
    int64,
    load,
    load_until,
    prefetch,
    to_float,
    total,
    zeros,
)
from cbir_dist.metrics.top_k import Best, drop_far_pairs, has_room, offer

T = TypeVar("T")
#: Rows go in tiles of 64, so that a set of rows is the bits of one integer.
TILE = 64
#: A distance is added up in this many interleaved sums, one in each SIMD lane.
SUMS = 16
#: How many floats ahead the scan prefetches. With fewer, it waits for memory.
_FLOATS_AHEAD = 1536
#: Exponential backoff: while the codes rule out few rows, a query skips them for 0, 1, 3... tiles.
_MAX_BACKOFF = 1023
#: The integers that the scan keeps for each query.
STATE = 5

# Numba's cache notices edits only in the file that defines a kernel. These kernels inline code
# from the whole folder, so the folder's checksum goes into the names of their cache files.
_FILES = sorted(Path(__file__).parent.glob("[a-z]*.py"))
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, _FILES)))


def summed(term: Callable[..., Any]) -> Callable[..., Any]:
    """``Σ term(a, b, constant)`` over a run of columns, in a fixed order. Zeros must give 0."""

    def add_up(a: Floats, b: Floats, start: int, stop: int, constant: Any) -> Any:
        sums = zeros(np.float32, SUMS)
        while start + SUMS <= stop:
            left, right = load(a, start, np.float32, SUMS), load(b, start, np.float32, SUMS)
            sums = sums + term(left, right, constant)
            prefetch(b, start + _FLOATS_AHEAD)
            start += SUMS
        if start < stop:
            left, right = load_until(a, start, stop, SUMS), load_until(b, start, stop, SUMS)
            sums = sums + term(left, right, constant)
        return total(sums)

    return inline(add_up)


class Kernels(NamedTuple):
    scan: Callable[..., tuple[int, int]]
    fill: Callable[..., None]


@inline
def _needs_no_code(probes: Any, query: int, vector: Floats, centre: int) -> None:
    pass


def kernels(
    distance: Callable[..., Any],
    shortlist: Callable[..., int],
    code_query: Callable[..., None] = _needs_no_code,
) -> Kernels:
    """A metric's kernels, from its `inline` functions.

    None of them may be a `kernel`. Numba keys its cache by the pickle of a closure, and a kernel's
    differs in each process, which would therefore compile the scan again.

    ``distance(a, b, parameters, cutoff)`` is the float32 distance of two vectors. If that is above
    `cutoff`, any value above it will do.
    ``shortlist(probes, query, codes, tile, is_new, rows, radius)`` is `rows` less some that, by
    their codes, are farther than `radius` in exact arithmetic. Unless the tile `is_new`, the last
    call had the same tile and rows.
    ``code_query(probes, query, vector, centre)`` prepares a query's probe for codes that are
    relative to the vector at the address `centre`, or to none if that is 0.
    """

    def scan(
        queries: Floats,
        parameters: Any,
        probes: Any,
        blocks: Array,
        position: int,
        start: int,
        state: Array,
        best: Best,
    ) -> tuple[int, int]:
        """Offer `best` the rows of a table of blocks, from row `start` of the one at `position`.

        Stops when another tile might not fit, and returns where to go on from. `state` is
        `STATE` integers a query, zero at first, kept between calls.
        """
        ties, waiting, backoff, next_backoff = state[0], state[1], state[2], state[3]
        coded_for, k, cutoffs = state[4], best[0], best[1]
        while position < len(blocks):
            block = blocks[position]
            count, centre = block[ROWS], block[CENTRE]
            vectors = array_at(block[VECTORS], np.float32, (count, queries.shape[1]))
            codes = array_at(block[CODES], np.uint8, (count, block[CODE_BYTES]))
            mask = array_at(block[MASK], np.bool_, (count if block[MASK] else 0,))
            coding = 2 + block[NUMBER] if centre else 1
            for query in range(0 if start else len(queries)):
                ties[query] = 0
            while start - TILE < count:
                if not has_room(best, range(len(queries)), int64(TILE)):
                    return position, start
                live, is_new = _live_rows(mask, start, count), True
                for query in range(len(queries)):
                    cutoff, rows = cutoffs[query], live
                    if cutoff == 0 and ties[query] >= k:
                        rows = 0
                    elif live and backoff[query]:
                        backoff[query] -= 1
                    elif live and cutoff < np.inf:
                        if coded_for[query] != coding:
                            code_query(probes, query, queries[query], centre)
                            coded_for[query] = coding
                        radius = radius_of(cutoff, queries.shape[1])
                        rows = shortlist(probes, query, codes, start // TILE, is_new, live, radius)
                        is_new = False
                        most_left = 4 * count_bits(rows) > 3 * count_bits(live)
                        backoff[query] = next_backoff[query] if most_left else 0
                        next_backoff[query] = min(2 * backoff[query] + most_left, _MAX_BACKOFF)
                    # Distances are computed one tile late, so that their rows can be prefetched.
                    if count_bits(rows) <= TILE // 4:
                        fetch(vectors, start, rows)
                    rows, waiting[query] = waiting[query], rows
                    while rows:
                        row = start - TILE + first_bit(rows)
                        rows &= rows - 1
                        value = distance(queries[query], vectors[row], parameters, cutoff)
                        if value <= cutoff:
                            ties[query] = offer(best, query, block[NUMBER], row, value, ties[query])
                            cutoff = cutoffs[query]
                start += TILE
            position, start = position + 1, 0
        drop_far_pairs(best)
        return position, 0

    def fill(queries: Floats, parameters: Any, vectors: Floats, distances: Floats) -> None:
        for start in range(0, len(vectors), TILE):
            for query in range(len(queries)):
                for row in range(start, min(start + TILE, len(vectors))):
                    pair = queries[query], vectors[row]
                    distances[query, row] = distance(*pair, parameters, np.float32(np.inf))

    return Kernels(scan_kernel(scan, distance.__module__), scan_kernel(fill, distance.__module__))


def scan_kernel(loop: Callable[..., T], module: str) -> Callable[..., T]:
    loop.__qualname__ = f"{module}.{loop.__name__}_{_SOURCES:x}"  # the name of its cache files
    return kernel(allocates=False)(loop)


@inline
def radius_of(cutoff: Any, columns: int) -> Any:
    """A little more than the cutoff, to cover the rounding error of a float32 distance."""
    return cutoff * (1 + (columns + 64) * 2.0**-23) + 1e-30


@inline
def rows_below(count: int) -> int:
    """The bits of a tile's first rows."""
    return -1 if count >= TILE else (1 << max(count, 0)) - 1


@inline
def _live_rows(mask: Mask, start: int, stop: int) -> int:
    """A bit for each row of a tile that exists and is in the mask. An empty mask allows all."""
    count = max(0, min(TILE, stop - start))
    if len(mask) == 0:
        return rows_below(count)
    if count == TILE:
        return int(above(to_float(load(mask, start, np.int8, TILE)), zeros(np.float32, TILE)))
    rows = 0
    for row in range(count):
        rows |= 1 << row if mask[start + row] else 0
    return rows


@inline
def fetch(vectors: Floats, start: int, rows: int) -> None:
    """Prefetch scattered rows. `summed` prefetches consecutive ones."""
    while rows:
        for column in range(0, vectors.shape[1], 16):
            prefetch(vectors[start + first_bit(rows)], column)
        rows &= rows - 1


@inline
def count_bits(bits: int) -> int:
    count = 0
    while bits:
        bits &= bits - 1
        count += 1
    return count
