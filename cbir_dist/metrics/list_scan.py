"""Inverted lists of cosine vectors: their bytes, and the scan of those near a query.

A list holds the vectors that are nearest to one centroid. Within a list the scan is exact, as that
of a block is. A search is approximate only in that it leaves out the lists beyond its `Reach`.
"""

from typing import Protocol

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import first_bit, inline
from cbir_dist.metrics.blocks import CODE_BYTES, VECTORS, Block, BlockTable
from cbir_dist.metrics.cosine import Cosine, Probes, code_query, distance, empty_probes, shortlist
from cbir_dist.metrics.lanes import array_at, int64, prefetch
from cbir_dist.metrics.reach import ALWAYS_PROBED, Reach
from cbir_dist.metrics.routing import (
    Bounds,
    estimate_gaps,
    gap_and_number,
    next_list,
    no_bounds,
    queue_lists,
)
from cbir_dist.metrics.scan import TILE, fetch, radius_of, rows_below, scan_kernel
from cbir_dist.metrics.top_k import Best, TopKBuffer, drop_far_pairs, has_room, offer

#: A row's place is two int32: the number of its segment among a layer's members, and its row there.
_PLACE_BYTES = 8
#: When a list is not in memory, up to so many of the query's next ones are read with it.
_READ_AHEAD = 15
#: How far a query has come, before these give way to the key of the last list that it scanned.
_NOT_BEGUN, _FIRST_SCANNED = -2, -1


class Lists(Protocol):
    """A layer's lists, some of which are in memory."""

    centroids: BlockTable
    #: The number of rows of each.
    sizes: Array

    def in_memory(self, wanted: Array | None = None) -> tuple[Array, object]:
        """Load the wanted lists. Returns each list's address or 0, and what keeps them there."""


def list_block(vectors: Floats, centroid: Floats) -> Block:
    codes = Cosine().centred_codes(vectors, centroid)
    return {"vectors": vectors, "centred_codes": codes, "centre": centroid}


def list_bytes(block: Block, places: Array) -> bytes:
    """Its codes, its places and its vectors, each padded to a multiple of 64 bytes."""
    parts = block["centred_codes"], places.astype("<i4"), block["vectors"]
    return b"".join(part.tobytes() + bytes(-part.nbytes % 64) for part in parts)


def list_contents(data: memoryview, rows: int, columns: int) -> tuple[Array, Floats]:
    """The places and the vectors of `list_bytes`."""
    tiles, tile_bytes = Cosine().codes_shape(rows, columns)
    places = np.frombuffer(data, "<i4", 2 * rows, tiles * tile_bytes)
    start = tiles * tile_bytes + -(-places.nbytes // 64) * 64
    vectors = np.frombuffer(data, "<f4", rows * columns, start)
    return places.reshape(rows, 2), vectors.reshape(rows, columns)


def scan_lists(
    queries: Floats, lists: Lists, members: Array, reach: Reach, best: TopKBuffer
) -> None:
    """Offer `best` the rows of the lists within each query's reach.

    `members` has a row for each of the layer's segments: the block number that its hits get, or -1
    to leave it out; and the address of its mask, or 0 for none.
    """
    count, probes = len(lists.sizes), empty_probes(2, queries.shape[1], unpack=False)
    bounds, queue = no_bounds(count), np.empty(count + _READ_AHEAD, np.int64)
    asked = (
        queries,
        probes,
        bounds,
        queue,
        lists.centroids.addresses,
        lists.sizes,
        members,
        *reach,
    )
    query, progress, (addresses, _held) = 0, _NOT_BEGUN, lists.in_memory()
    while True:
        query, progress, wanted = _scan(*asked, addresses, query, progress, best.for_kernel())
        if not wanted:
            return
        if wanted < 0:
            best.grow(-wanted)
        else:
            addresses, _held = lists.in_memory(queue[-wanted:][::-1])


def scan(
    queries: Floats,
    probes: Probes,
    bounds: Bounds,
    queue: Array,
    table: Array,
    sizes: Array,
    members: Array,
    cutoffs: Floats,
    reaches: Floats,
    addresses: Array,
    query: int,
    progress: int,
    best: Best,
) -> tuple[int, int, int]:
    """The list that seems nearest gives a first cutoff. The others in reach follow, nearest first.

    It may stop early, and return the query and progress to go on from, and what it wants. That is
    a count of lists to load, whose numbers end `queue`, backwards; or minus a count of rows that
    `best` must make room for. The caller cannot tell which from `addresses`, as threads share them.
    """
    block, tile_bytes = table[0], table[0, CODE_BYTES]
    centroids = array_at(block[VECTORS], np.float32, (len(sizes), queries.shape[1]))
    first = int64(0)
    while query < len(queries):
        vector = queries[query]
        first, second = estimate_gaps(queries, query, probes, block, bounds, first)
        number, key, size, taken, always = first, int64(_FIRST_SCANNED), int64(0), 0, 0.0
        while True:
            if key > progress and (number != first or not taken):
                if not addresses[number]:
                    reach = max(always, _reach(cutoffs, reaches, best[1][query]))
                    return query, progress, _note_wanted(number, reach, queue, size)
                if not has_room(best, range(query, query + 1), sizes[number]):
                    return query, progress, -sizes[number]
                if size:
                    _fetch_start(addresses[gap_and_number(-queue[0])[1]], tile_bytes)
                code_query(probes, int64(1), vector, int64(centroids[number].ctypes.data))
                where = addresses[number], sizes[number], tile_bytes
                _scan_list(vector, query, probes, where, members, best)
                progress = key
            reach = _reach(cutoffs, reaches, best[1][query])
            if not taken:
                for near in (first, second):
                    gap = distance(vector, centroids[near], int64(0), np.float32(0))
                    reach = max(reach, float(gap))
                size = queue_lists(queries, query, probes, block, bounds, reach, queue)
            if not size:
                break
            key, size, taken = next_list(queue, size), size - 1, taken + 1
            gap, number = gap_and_number(key)
            if taken <= ALWAYS_PROBED:
                always = gap
            elif gap > max(always, reach):
                break
        query, progress = query + 1, int64(_NOT_BEGUN)
    drop_far_pairs(best)
    return query, progress, int64(0)


@inline
def _note_wanted(number: int, reach: float, queue: Array, size: int) -> int:
    queue[len(queue) - 1], wanted = number, 1
    while size and wanted <= _READ_AHEAD:
        gap, number = gap_and_number(next_list(queue, size))
        if gap > reach:
            break
        size, wanted = size - 1, wanted + 1
        queue[len(queue) - wanted] = number
    return wanted


@inline
def _scan_list(
    vector: Floats,
    query: int,
    probes: Probes,
    where: tuple[int, int, int],
    members: Array,
    best: Best,
) -> None:
    address, count, tile_bytes = where
    tiles = (count + TILE - 1) // TILE
    codes = array_at(address, np.uint8, (tiles, tile_bytes))
    places = array_at(address + tiles * tile_bytes, np.int32, (count, 2))
    start = address + tiles * tile_bytes + (count * _PLACE_BYTES + 63) // 64 * 64
    vectors = array_at(start, np.float32, (count, len(vector)))
    k, cutoffs, waiting, ties = best[0], best[1], int64(0), int64(0)
    for tile in range(tiles + 1):
        left, cutoff = count - tile * TILE, cutoffs[query]
        if cutoff == 0 and ties >= k:
            return
        rows = rows_below(left)
        if rows and cutoff < np.inf:
            radius = radius_of(cutoff, len(vector))
            rows = shortlist(probes, int64(1), codes, tile, cutoff < 0, rows, radius)
        rows = _allowed(places, members, tile * TILE, rows)
        fetch(vectors, tile * TILE, rows)  # their distances are computed one tile late
        rows, waiting = waiting, rows
        while rows:
            row = (tile - 1) * TILE + first_bit(rows)
            rows &= rows - 1
            value = distance(vector, vectors[row], int64(0), cutoff)
            if value <= cutoff:
                block = members[places[row, 0], 0]
                ties = offer(best, query, block, int64(places[row, 1]), value, ties)
                cutoff = cutoffs[query]


@inline
def _allowed(places: Array, members: Array, start: int, rows: int) -> int:
    unseen = rows
    while unseen:
        lane = first_bit(unseen)
        unseen &= unseen - 1
        member, row = members[places[start + lane, 0]], places[start + lane, 1]
        if member[0] < 0 or (member[1] and not array_at(member[1], np.bool_, (row + 1,))[row]):
            rows ^= 1 << lane
    return rows


@inline
def _reach(cutoffs: Floats, reaches: Floats, cutoff: float) -> float:
    """`Reach.of`, for one cutoff."""
    if cutoff <= cutoffs[0]:
        return float(reaches[0])
    for at in range(len(cutoffs) - 1):
        if cutoff <= cutoffs[at + 1]:
            part = (cutoff - cutoffs[at]) / (cutoffs[at + 1] - cutoffs[at])
            return float(reaches[at] + part * (reaches[at + 1] - reaches[at]))
    return np.inf


@inline
def _fetch_start(address: int, tile_bytes: int) -> None:
    tile = array_at(address, np.uint8, (tile_bytes,))
    for line in range(0, min(tile_bytes, 1024), 64):
        prefetch(tile, line)


_scan = scan_kernel(scan, __name__)
