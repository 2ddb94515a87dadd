"""Ordering a query's inverted lists by their gaps: the distances to their centroids.

One pass over the centroids' codes estimates every gap. Those that may be in reach are computed.
"""

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import first_bit, inline
from cbir_dist.metrics.blocks import CENTRE, CODE_BYTES, CODES, ROWS, VECTORS
from cbir_dist.metrics.cosine import Probes, beyond, code_query, distance, rounded_squares
from cbir_dist.metrics.lanes import above, array_at, int64, load, store, zeros
from cbir_dist.metrics.scan import TILE, fetch, radius_of, rows_below
from cbir_dist.metrics.top_k import bits_of, push, replace_greatest


@inline
def estimate_gaps(
    query: Floats, probes: Probes, block: Array, estimates: Floats
) -> tuple[int, int]:
    """Fill `estimates`, and return the two lists that seem nearest. It codes the first probe."""
    codes = array_at(block[CODES], np.uint8, (block[ROWS], block[CODE_BYTES]))
    code_query(probes, int64(0), query, block[CENTRE])
    first = second = int64(0)
    least = next_least = np.float32(np.inf)
    for start in range(0, block[ROWS], TILE):
        squares = rounded_squares(probes, int64(0), codes[start // TILE], start < 0)
        store(estimates, start, squares)
        rows = rows_below(block[ROWS] - start) & above(
            zeros(np.float32, TILE) + next_least, squares
        )
        while rows:
            number = start + first_bit(rows)
            rows &= rows - 1
            if estimates[number] < least:
                first, second, least, next_least = number, first, estimates[number], least
            elif estimates[number] < next_least:
                second, next_least = number, estimates[number]
    return first, second


@inline
def queue_lists(
    query: Floats, probes: Probes, block: Array, estimates: Floats, reach: float, queue: Array
) -> int:
    """Queue the lists whose gaps are within reach, after `estimate_gaps`. Returns their number."""
    codes = array_at(block[CODES], np.uint8, (block[ROWS], block[CODE_BYTES]))
    centroids = array_at(block[VECTORS], np.float32, (block[ROWS], len(query)))
    radius = radius_of(reach, len(query))
    size = waiting = int64(0)
    for start in range(0, block[ROWS] + TILE, TILE):
        rows = rows_below(block[ROWS] - start)
        if rows:
            squares = load(estimates, start, np.float32, TILE)
            rows &= ~beyond(probes, int64(0), codes[start // TILE], squares, radius)
        fetch(centroids, start, rows)  # their gaps are computed one tile late
        rows, waiting = waiting, rows
        while rows:
            number = start - TILE + first_bit(rows)
            rows &= rows - 1
            gap = distance(query, centroids[number], int64(0), np.float32(0))
            if gap <= reach:
                push(queue, size, -(bits_of(gap) << 32 | number))
                size += 1
    return size


@inline
def next_list(queue: Array, size: int) -> int:
    """Take the nearest from a queue, as a key that sorts by gap and then by the list's number."""
    key = -queue[0]
    replace_greatest(queue, size - 1, queue[size - 1])
    return int64(key)


@inline
def gap_and_number(key: int) -> tuple[float, int]:
    return float(np.int32(key >> 32).view(np.float32)), key & 0xFFFFFFFF
