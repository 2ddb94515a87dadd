"""The centroids of a layer's lists: k-means on a sample, with a quick search for the nearest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.cluster import submit
from cbir_dist.cluster.shuffle import rows_for
from cbir_dist.indexing.lloyd import lloyd, moved, sums_by_centre

if TYPE_CHECKING:
    from distributed import Client, Future

#: n rows get 4√n lists, which makes finding a query's lists cost about as much as scanning them.
_PER_ROOT, _LEAST_ROWS = 4, 128
_SAMPLED_PER_CENTROID, _LEAST_SAMPLED = 32, 8192
STEPS, _PIVOT_STEPS = 8, 4
#: A centroid is a candidate for the vectors of so many of its nearest pivots.
_PIVOTS_EACH = 8
_PRODUCTS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class _Plain:
    """Centres that are all compared with each vector."""

    vectors: Floats

    def nearest(self, vectors: Floats) -> Array:
        step = max(_PRODUCTS_AT_ONCE // len(self.vectors), 1)
        labels = np.empty(len(vectors), np.int32)
        for start in range(0, len(vectors), step):
            labels[start : start + step] = self.scores(vectors[start : start + step]).argmax(axis=1)
        return labels

    def scores(self, vectors: Floats) -> Floats:
        """A row for each vector, highest for the nearest centre."""
        products: Floats = vectors @ self.vectors.T
        products -= np.square(self.vectors).sum(axis=1) / 2
        return products

    def moved_to(self, means: Floats, counts: Array) -> _Plain:
        return _Plain(means)


@dataclass(frozen=True)
class Centroids:
    """A vector is compared with a few pivots, and then only with the centroids near the nearest.

    That finds its nearest centroid about 99 times in 100. Centroids of one pivot have consecutive
    numbers, so the lists in one file lie near each other.
    """

    vectors: Floats
    #: How many of the sample are nearest to each.
    counts: Array
    pivots: _Plain
    #: For each pivot, numbers of centroids.
    candidates: list[Array]

    @classmethod
    def at(cls, vectors: Floats, counts: Array) -> Centroids:
        pivots = _Plain(vectors[:: max(int(len(vectors) ** 0.5 / 2), 1)])
        for _ in range(_PIVOT_STEPS):
            pivots = moved(sums_by_centre(vectors, pivots), pivots)
        order = pivots.nearest(vectors).argsort(kind="stable")
        vectors, counts = vectors[order], counts[order]
        scores = pivots.scores(vectors)
        is_candidate = scores >= np.sort(scores, axis=1)[:, -_PIVOTS_EACH:][:, :1]
        is_candidate[_Plain(vectors).nearest(pivots.vectors), np.arange(scores.shape[1])] = True
        return cls(vectors, counts, pivots, list(map(np.flatnonzero, is_candidate.T)))

    def nearest(self, vectors: Floats) -> Array:
        labels = self.pivots.nearest(vectors)
        for near, rows in zip(self.candidates, rows_for(labels, len(self.candidates)), strict=True):
            labels[rows] = near[_Plain(self.vectors[near]).nearest(vectors[rows])]
        return labels

    def moved_to(self, means: Floats, counts: Array) -> Centroids:
        return Centroids.at(means, counts)


def sample_size(rows: int) -> int:
    return min(max(_SAMPLED_PER_CENTROID * _count_for(rows), _LEAST_SAMPLED), rows)


def fit_centroids(
    client: Client, shares: Sequence[Future[Floats]], seeds: Future[Floats], rows: int
) -> Iterator[Future[Centroids]]:
    """The centroids after each step. `seeds` are random vectors of the layer, in random order."""
    centroids = submit(client, _first, _count_for(rows), seeds=seeds)
    for _ in range(STEPS):
        yield (centroids := lloyd(client, shares, centroids, 1))


def _count_for(rows: int) -> int:
    return max(min(int(_PER_ROOT * rows**0.5), rows // _LEAST_ROWS), 1)


def _first(count: int, seeds: Floats) -> Centroids:
    return Centroids.at(seeds[:count], np.ones(len(seeds[:count])))
