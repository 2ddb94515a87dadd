"""Ordering a query's inverted lists by their gaps: the distances to their centroids.

One pass over the centroids' codes estimates the gaps. Those that may be in reach are computed.

A tile of centroids that was far from an earlier query is far from any query near that one, by the
triangle inequality, and is then not read. This changes no result. It pays where a batch's queries
come in groups, as those of `neighbours` do.
"""

from typing import TypeAlias

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import first_bit, inline
from cbir_dist.metrics.blocks import CENTRE, CODE_BYTES, CODES, ROWS, VECTORS
from cbir_dist.metrics.cosine import (
    Probes,
    beyond,
    code_query,
    distance,
    query_error,
    rounded_squares,
)
from cbir_dist.metrics.lanes import Lanes, above, array_at, int64, least, store, zeros
from cbir_dist.metrics.scan import TILE, fetch, radius_of, rows_below
from cbir_dist.metrics.top_k import bits_of, push, replace_greatest

#: A row for each tile of centroids, and scratch space for one tile's estimates.
Bounds: TypeAlias = tuple[Array, Floats]
#: A row holds the last query that read the tile; a lower bound on the Euclidean distance from that
#: query to the tile's rounded centroids; and one on their `rounded_squares` for the present query.
_READER, _FROM_READER, _SQUARE = range(3)
_NO_LIST = 0x7F800000 << 32  # the key of list 0 at an infinite gap


def no_bounds(lists: int) -> Bounds:
    return np.zeros((-(-lists // TILE), 3)), np.empty(TILE, np.float32)


@inline
def estimate_gaps(
    queries: Floats, query: int, probes: Probes, block: Array, bounds: Bounds, guess: int
) -> tuple[int, int]:
    """Update `bounds`, and return the two lists that seem nearest. It codes the first probe.

    It starts at the list `guess`. The nearer that is, the more tiles it can skip.
    """
    codes = array_at(block[CODES], np.uint8, (block[ROWS], block[CODE_BYTES]))
    code_query(probes, int64(0), queries[query], block[CENTRE])
    (tiles, estimates), error = bounds, query_error(probes, int64(0))
    first = second = int64(_NO_LIST)
    tile, reader, apart = guess // TILE - 1, query, 0.0
    for _ in range(len(tiles)):
        tile = tile + 1 if tile + 1 < len(tiles) else 0
        if tiles[tile, _READER] != reader:
            reader = int64(tiles[tile, _READER])
            between = distance(queries[query], queries[reader], int64(0), np.float32(0))
            apart = np.sqrt(2 * radius_of(between, queries.shape[1]))
        limit = gap_and_number(second)[0]
        tiles[tile, _SQUARE] = max(tiles[tile, _FROM_READER] - apart - error, 0.0) ** 2
        if tiles[tile, _SQUARE] > limit:
            continue
        squares = _read(query, probes, codes[tile], tiles[tile])
        if tiles[tile, _SQUARE] > limit:
            continue
        store(estimates, 0, squares)
        rows = rows_below(block[ROWS] - tile * TILE) & ~above(squares, _same(limit))
        while rows:
            key = _key(max(estimates[first_bit(rows)], 0.0), tile * TILE + first_bit(rows))
            first, second, rows = min(first, key), min(second, max(first, key)), rows & rows - 1
    return gap_and_number(first)[1], gap_and_number(second)[1]


@inline
def queue_lists(
    queries: Floats,
    query: int,
    probes: Probes,
    block: Array,
    bounds: Bounds,
    reach: float,
    queue: Array,
) -> int:
    """Queue the lists whose gaps are within reach, after `estimate_gaps`. Returns their number."""
    codes = array_at(block[CODES], np.uint8, (block[ROWS], block[CODE_BYTES]))
    centroids = array_at(block[VECTORS], np.float32, (block[ROWS], queries.shape[1]))
    radius, probe = radius_of(reach, queries.shape[1]), int64(0)
    size = waiting = int64(0)
    for tile in range(len(bounds[0]) + 1):
        rows = rows_below(block[ROWS] - tile * TILE)
        if rows:
            rows &= ~beyond(probes, probe, codes[tile], _same(bounds[0][tile, _SQUARE]), radius)
        if rows:
            squares = _read(query, probes, codes[tile], bounds[0][tile])
            rows &= ~beyond(probes, probe, codes[tile], squares, radius)
        fetch(centroids, tile * TILE, rows)  # their gaps are computed one tile late
        rows, waiting = waiting, rows
        while rows:
            number = (tile - 1) * TILE + first_bit(rows)
            rows &= rows - 1
            gap = distance(queries[query], centroids[number], int64(0), np.float32(0))
            if gap <= reach:
                push(queue, size, -_key(gap, number))
                size += 1
    return size


@inline
def _read(query: int, probes: Probes, tile: Array, bound: Array) -> Lanes:
    squares = rounded_squares(probes, int64(0), tile, query < 0)
    bound[_READER], bound[_SQUARE] = query, max(least(squares), 0.0)
    bound[_FROM_READER] = np.sqrt(bound[_SQUARE]) - query_error(probes, int64(0))
    return squares


@inline
def _same(value: float) -> Lanes:
    return zeros(np.float32, TILE) + value


@inline
def _key(gap: float, number: int) -> int:
    return bits_of(gap) << 32 | number


@inline
def next_list(queue: Array, size: int) -> int:
    """Take the nearest from a queue, as a key that sorts by gap and then by the list's number."""
    key = -queue[0]
    replace_greatest(queue, size - 1, queue[size - 1])
    return int64(key)


@inline
def gap_and_number(key: int) -> tuple[float, int]:
    return float(np.int32(key >> 32).view(np.float32)), key & 0xFFFFFFFF
