"""The top-k buffer: the (query, row) pairs that a scan has found, and each query's cutoff."""

from typing import NamedTuple

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.metrics.scan import TILE

_LOW_HALF = 0xFFFFFFFF


class Candidates(NamedTuple):
    """Parallel arrays, sorted by query, distance, block and row."""

    query: Array
    block: Array
    row: Array
    distance: Floats


class TopKBuffer:
    """Kernels append to `found`; when it is full, `shrink` lowers the cutoffs and drops pairs.

    A pair is two integers: query << 32 | the distance's bits, which sort as the distances do, and
    block << 32 | row. Memory follows the size of the answer, not k or the collection.
    """

    def __init__(self, queries: int, k: int, max_distance: float) -> None:
        self.k = min(k, 2**62)
        self.cutoffs = np.full(queries, _float32_at_most(max_distance))
        self.found = np.empty((2 * TILE * queries, 2), np.int64)
        self.size = 0

    def shrink(self) -> None:
        kept = self._within_cutoffs()
        self.size = len(kept)
        # Doubling the buffer keeps the amortised cost of sorting low.
        self.found = np.empty((2 * (self.size + TILE * len(self.cutoffs)), 2), np.int64)
        self.found[: self.size] = kept

    def candidates(self) -> Candidates:
        kept = self._within_cutoffs()
        # Each query's pairs were found in the order of block and row.
        keys, places = kept.take(np.argsort(kept[:, 0], kind="stable"), axis=0).T
        found = Candidates(keys >> 32, places >> 32, places & _LOW_HALF, _distances(keys))
        if np.bincount(found.query).max(initial=0) <= self.k:
            return found
        wanted = _rank_among_equals(found.query << 32 | found.block) < self.k
        return Candidates(*(column[wanted] for column in found))

    def _within_cutoffs(self) -> Array:
        found = self.found[: self.size]
        keys = found[:, 0]
        if self.size < self.k:
            return found
        ordered = np.sort(keys)
        edges = ordered.searchsorted(np.arange(len(self.cutoffs) + 1) << 32)
        kth = edges[:-1] + (self.k - 1)
        enough = kth < edges[1:]
        self.cutoffs[enough] = _distances(ordered[kth[enough]])
        return found.compress(_distances(keys) <= self.cutoffs[keys >> 32], axis=0)


def _distances(keys: Array) -> Floats:
    return keys.astype(np.uint32).view(np.float32)


def _float32_at_most(limit: float) -> np.float32:
    with np.errstate(over="ignore"):
        nearest = np.float32(limit)
    return np.nextafter(nearest, np.float32(-np.inf)) if float(nearest) > limit else nearest


def _rank_among_equals(groups: Array) -> Array:
    """For each item, how many earlier ones are in its group."""
    order = np.argsort(groups, kind="stable")
    ordered = groups[order]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - ordered.searchsorted(ordered)
    return ranks
