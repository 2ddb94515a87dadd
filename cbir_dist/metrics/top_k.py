"""The top-k buffer: the (query, row) pairs that a scan has found, and each query's cutoff."""

from typing import Any, NamedTuple

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import inline
from cbir_dist.metrics.lanes import int64

#: A kernel's view of a `TopKBuffer`: k, the cutoffs, the heaps, the counts and the pairs.
Best = tuple[int, Floats, Floats, Array, Array]


class Candidates(NamedTuple):
    """Parallel arrays, sorted by query and distance, and then in the order that they were found."""

    query: Array
    block: Array
    row: Array
    distance: Floats

    def take(self, chosen: Array) -> "Candidates":
        return Candidates(*(column[chosen] for column in self))


class TopKBuffer:
    """Kernels `offer` it pairs. A heap of each query's k least distances gives its cutoff.

    A pair is four int32: the distance's bits, which sort as the distances do, the query, the row
    and the block. Memory follows the size of the answer, not k or the collection.
    """

    def __init__(self, queries: int, k: int, max_distance: float = np.inf) -> None:
        self.k = min(k, 2**62)
        self.cutoffs = np.empty(queries, np.float32)
        self.cutoffs.fill(np.inf if max_distance == np.inf else _float32_at_most(max_distance))
        self._heaps = np.empty((queries, min(k, 256)), np.float32)
        #: The size of each heap, then the number of pairs.
        self._counts = np.zeros(queries + 1, np.int64)
        self._pairs = np.empty((4096 + 4 * self._heaps.size, 4), np.int32)

    def for_kernel(self) -> Best:
        return self.k, self.cutoffs, self._heaps, self._counts, self._pairs

    def grow(self, rows: int) -> None:
        """After `has_room` has refused so many rows."""
        width = self._heaps.shape[1]
        if width < self.k and self._counts[:-1].max() + rows > width:
            self._heaps = np.pad(self._heaps, [(0, 0), (0, min(self.k - width, width + rows))])
        else:
            self._pairs = np.concatenate([self._pairs, np.empty_like(self._pairs)])

    def candidates(self) -> Candidates:
        """The kernel must have ended with `drop_far_pairs`."""
        pairs = self._pairs[: self._counts[-1]]
        order = pairs.view(np.int64)[:, 0].argsort(kind="stable")  # by query, then by distance
        bits, query, row, block = pairs.take(order, axis=0).T
        return Candidates(query, block, row, bits.view(np.float32))


@inline
def offer(best: Best, query: int, block: int, row: int, distance: Any, ties: int) -> int:
    """Record a pair if it is within the cutoff. There must be room.

    `ties` counts the rows at the cutoff in the block so far, and the new count is returned. After
    k of them, another is not among the block's first k.
    """
    k, cutoffs, heaps, counts, pairs = best
    cutoff, size = cutoffs[query], counts[len(cutoffs)]
    if not (distance < cutoff or (distance == cutoff and ties < k)):
        return ties
    pairs[size, 0], pairs[size, 1] = bits_of(distance), query
    pairs[size, 2], pairs[size, 3] = row, block
    counts[len(cutoffs)] = size + 1
    if counts[query] < k:
        push(heaps[query], counts[query], distance)
        counts[query] += 1
    else:
        replace_greatest(heaps[query], k, distance)
    if counts[query] == k and heaps[query, 0] < cutoff:
        cutoffs[query] = heaps[query, 0]
        return 0
    return ties + int(distance == cutoff)


@inline
def has_room(best: Best, queries: range, rows: int) -> bool:
    """Whether these queries can each take so many rows. If not, the caller must `grow` it."""
    k, cutoffs, heaps, counts, pairs = best
    if heaps.shape[1] < k:
        for query in queries:
            if counts[query] + rows > heaps.shape[1]:
                return False
    wanted = rows * (queries.stop - queries.start)
    if counts[len(cutoffs)] + wanted <= len(pairs):
        return True
    drop_far_pairs(best)
    return bool(2 * counts[len(cutoffs)] + wanted <= len(pairs))  # or it would soon fill again


@inline
def drop_far_pairs(best: Best) -> None:
    _, cutoffs, _, counts, pairs = best
    kept = 0
    for pair in range(counts[len(cutoffs)]):
        if pairs[pair, 0] <= bits_of(cutoffs[pairs[pair, 1]]):
            for column in range(4):
                pairs[kept, column] = pairs[pair, column]
            kept += 1
    counts[len(cutoffs)] = kept


@inline
def bits_of(distance: Any) -> int:
    """A float32 as an integer. Those that are not negative keep their order."""
    return int64(np.float32(distance).view(np.int32))


@inline
def push(heap: Array, place: int, value: Any) -> None:
    """Add a value to a max-heap that has `place` values."""
    while place and heap[(place - 1) >> 1] < value:
        heap[place] = heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap[place] = value


@inline
def replace_greatest(heap: Array, size: int, value: Any) -> None:
    place, child = 0, 1
    while child < size:
        child += child + 1 < size and heap[child + 1] > heap[child]
        if heap[child] <= value:
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place] = value


def ranks(groups: Array) -> Array:
    """Each item's place, from 0, among those of its group. `groups` is sorted."""
    places: Array = np.arange(len(groups)) - groups.searchsorted(groups)
    return places


def _float32_at_most(limit: float) -> np.float32:
    with np.errstate(over="ignore"):
        nearest = np.float32(limit + 0.0)  # which turns -0.0 into 0.0
    return np.nextafter(nearest, np.float32(-np.inf)) if float(nearest) > limit else nearest
