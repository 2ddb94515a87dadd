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
from cbir_dist.metrics.reach import ALWAYS_PROBED, Reach, alignment, greatest_gap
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
#: A list's rows are about twice its spread apart. A query that is farther than that from its hits
#: may face a cluster's narrow end, which few trials do, so it takes at least so many lists.
_FROM_OUTSIDE = 4
#: How far a query has come, before these give way to the key of the last list that it scanned.
_NOT_BEGUN, _FIRST_SCANNED = -2, -1
#: The present query, how far it has come, and its cutoff after its first list.
_State = tuple[int, int, float]
#: A `Reach`, then the lists' `spreads` and their `widest`.
_Rule = tuple[Floats, Floats, Floats, float]


class Lists(Protocol):
    """A layer's lists, some of which are in memory."""

    centroids: BlockTable
    #: The number of rows of each, its spread, and the greatest spread.
    sizes: Array
    spreads: Floats
    widest: float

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
        (*reach, lists.spreads, lists.widest),
    )
    state, (addresses, _held) = (0, _NOT_BEGUN, 0.0), lists.in_memory()
    while True:
        state, wanted = _scan(*asked, addresses, state, best.for_kernel())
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
    rule: _Rule,
    addresses: Array,
    state: _State,
    best: Best,
) -> tuple[_State, int]:
    """The list that seems nearest gives a first cutoff. The others in reach follow, nearest first.

    It may stop early, and return the state to go on from, and what it wants. That is
    a count of lists to load, whose numbers end `queue`, backwards; or minus a count of rows that
    `best` must make room for. The caller cannot tell which from `addresses`, as threads share them.
    """
    block, tile_bytes = table[0], table[0, CODE_BYTES]
    centroids = array_at(block[VECTORS], np.float32, (len(sizes), queries.shape[1]))
    (query, progress, first_cutoff), first = state, int64(0)
    while query < len(queries):
        vector = queries[query]
        first, second = estimate_gaps(queries, query, probes, block, bounds, first)
        number, key, size, taken = first, int64(_FIRST_SCANNED), int64(0), int64(0)
        while number >= 0:
            if key > progress and (number != first or not taken):
                if not addresses[number]:
                    wanted = _note_wanted(number, rule, best[1][query], queue, size, taken)
                    return (query, progress, first_cutoff), wanted
                if not has_room(best, range(query, query + 1), sizes[number]):
                    return (query, progress, first_cutoff), -sizes[number]
                if size:
                    _fetch_start(addresses[gap_and_number(-queue[0])[1]], tile_bytes)
                code_query(probes, int64(1), vector, int64(centroids[number].ctypes.data))
                where = addresses[number], sizes[number], tile_bytes
                _scan_list(vector, query, probes, where, members, best)
                progress, first_cutoff = key, first_cutoff if taken else float(best[1][query])
            if not taken:
                reach = _reach(rule, first_cutoff)[1]
                for near in (first, second):
                    gap = distance(vector, centroids[near], int64(0), np.float32(0))
                    reach = max(reach, float(gap))
                size = queue_lists(queries, query, probes, block, bounds, reach, queue)
            key, size, taken = _next_in_reach(rule, best[1][query], queue, size, taken)
            number = gap_and_number(key)[1] if key >= 0 else -1
        query, progress = query + 1, int64(_NOT_BEGUN)
    drop_far_pairs(best)
    return (query, progress, first_cutoff), int64(0)


@inline
def _next_in_reach(
    rule: _Rule, cutoff: float, queue: Array, size: int, taken: int
) -> tuple[int, int, int]:
    """The key of the next list to scan, or -1; the queue's size; and how many have left it."""
    greatest, farthest = _reach(rule, cutoff)
    while size:
        key, size, taken = next_list(queue, size), size - 1, taken + 1
        gap, number = gap_and_number(key)
        spread = rule[2][number]
        always = _FROM_OUTSIDE if cutoff > 2 * spread else ALWAYS_PROBED
        if taken <= always or alignment(gap, spread, cutoff) <= greatest:
            return key, size, taken
        if gap > farthest:
            break
    return int64(-1), size, taken


@inline
def _note_wanted(
    number: int, rule: _Rule, cutoff: float, queue: Array, size: int, taken: int
) -> int:
    queue[len(queue) - 1], wanted = number, 1
    while wanted <= _READ_AHEAD:
        key, size, taken = _next_in_reach(rule, cutoff, queue, size, taken)
        if key < 0:
            break
        wanted += 1
        queue[len(queue) - wanted] = gap_and_number(key)[1]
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
def _reach(rule: _Rule, cutoff: float) -> tuple[float, float]:
    """`Reach.of` one cutoff, and the greatest gap that it allows."""
    cutoffs, alignments, _, widest = rule
    greatest = float(alignments[0])
    for at in range(len(cutoffs) - 1):
        part = min(max((cutoff - cutoffs[at]) / (cutoffs[at + 1] - cutoffs[at]), 0.0), 1.0)
        greatest += part * (alignments[at + 1] - alignments[at])
    return greatest, greatest_gap(cutoff, greatest, widest)


@inline
def _fetch_start(address: int, tile_bytes: int) -> None:
    tile = array_at(address, np.uint8, (tile_bytes,))
    for line in range(0, min(tile_bytes, 1024), 64):
        prefetch(tile, line)


_scan = scan_kernel(scan, __name__)
