"""The exact k-nearest-neighbour scan that every metric shares, compiled with Numba.

A metric supplies its distance, and a lower bound on it from the rows' codes: quantised copies of
the vectors. The scan computes the distance only for the rows that the bound cannot rule out.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cbir_dist.arrays import Array, Floats, Mask
from cbir_dist.jit import first_bit, inline, kernel
from cbir_dist.metrics.lanes import above, load, load_until, prefetch, to_float, total, zeros

#: Rows go in tiles of 64, so that a set of rows is the bits of one integer.
TILE = 64
#: A distance is added up in this many interleaved sums, one in each SIMD lane.
SUMS = 16
#: How many floats ahead the scan prefetches. With fewer, it waits for memory.
_FLOATS_AHEAD = 1536
#: Exponential backoff: while the codes rule out few rows, a query skips them for 0, 1, 3... tiles.
_MAX_BACKOFF = 1023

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


def kernels(distance: Callable[..., Any], shortlist: Callable[..., int]) -> Kernels:
    """A metric's kernels, from two `inline` functions.

    ``distance(a, b, parameters, cutoff)`` is the float32 distance of two vectors. If that is above
    `cutoff`, any value above it will do.
    ``shortlist(probes, query, codes, tile, is_new, rows, radius)`` is `rows` less some that, by
    their codes, are farther than `radius` in exact arithmetic. Unless the tile `is_new`, the last
    call had the same tile and rows.
    """

    def scan(
        queries: Floats,
        parameters: Any,
        probes: Any,
        vectors: Floats,
        codes: Array,
        mask: Mask,
        block: int,
        start: int,
        k: int,
        cutoffs: Floats,
        state: Array,
        found: Array,
        size: int,
    ) -> tuple[int, int]:
        """Append the pairs within their query's cutoff to ``found[:size]``, from row `start`.

        Stops when another tile might not fit. Returns the row to go on from, or -1 at the end,
        and the new size. `state` is four integers a query, zero at first, kept between calls.
        """
        ties, waiting, backoff, next_backoff = state[0], state[1], state[2], state[3]
        for query in range(len(queries)):
            ties[query] = 0
        # A factor that covers the rounding error of a float32 distance.
        slack = 1 + (vectors.shape[1] + 64) * 2.0**-23
        while start - TILE < len(vectors) and size + TILE * len(queries) <= len(found):
            live, is_new = _live_rows(mask, start, len(vectors)), True
            for query in range(len(queries)):
                cutoff, rows = cutoffs[query], live
                if cutoff == 0 and ties[query] >= k:
                    rows = 0
                elif live and backoff[query]:
                    backoff[query] -= 1
                elif live and cutoff < np.inf:
                    radius = cutoff * slack + 1e-30
                    rows = shortlist(probes, query, codes, start // TILE, is_new, live, radius)
                    is_new = False
                    most_left = 4 * count_bits(rows) > 3 * count_bits(live)
                    backoff[query] = next_backoff[query] if most_left else 0
                    next_backoff[query] = min(2 * backoff[query] + most_left, _MAX_BACKOFF)
                # Distances are computed one tile late, so that their rows can be prefetched.
                if count_bits(rows) <= TILE // 4:
                    _fetch(vectors, start, rows)
                rows, waiting[query] = waiting[query], rows
                while rows:
                    row = start - TILE + first_bit(rows)
                    rows &= rows - 1
                    value = distance(queries[query], vectors[row], parameters, cutoff)
                    # After k ties in one block, a later one is not among the block's first k.
                    if value < cutoff or (value == cutoff and ties[query] < k):
                        ties[query] += value == cutoff
                        found[size, 0] = query << 32 | np.float32(value).view(np.int32)
                        found[size, 1] = block << 32 | row
                        size += 1
            start += TILE
        return -1 if start - TILE >= len(vectors) else start, size

    def fill(queries: Floats, parameters: Any, vectors: Floats, distances: Floats) -> None:
        for start in range(0, len(vectors), TILE):
            for query in range(len(queries)):
                for row in range(start, min(start + TILE, len(vectors))):
                    pair = queries[query], vectors[row]
                    distances[query, row] = distance(*pair, parameters, np.float32(np.inf))

    for loop in scan, fill:  # the name of its cache files
        loop.__qualname__ = f"{distance.__module__}.{loop.__name__}_{_SOURCES:x}"
    return Kernels(kernel(allocates=False)(scan), kernel(allocates=False)(fill))


def needs_codes(state: Array, rows: int) -> bool:
    """False if every query's backoff outlasts a block of so many rows, so none uses its codes."""
    return bool(state[2].min(initial=_MAX_BACKOFF) * TILE < rows)


@inline
def _live_rows(mask: Mask, start: int, stop: int) -> int:
    """A bit for each row of a tile that exists and is in the mask. An empty mask allows all."""
    count = max(0, min(TILE, stop - start))
    if len(mask) == 0:
        return -1 if count == TILE else (1 << count) - 1
    if count == TILE:
        return int(above(to_float(load(mask, start, np.int8, TILE)), zeros(np.float32, TILE)))
    rows = 0
    for row in range(count):
        rows |= 1 << row if mask[start + row] else 0
    return rows


@inline
def _fetch(vectors: Floats, start: int, rows: int) -> None:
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
