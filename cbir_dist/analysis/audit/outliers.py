"""Images that are far from the rest, judged against a sample of the collection.

An image's isolation is its distance to the tenth nearest other image of the sample. Most images
meet ten near ones early in the sample, and are compared with no more of it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.metrics import Cosine, Metric
from cbir_dist.store import Partition, View

#: More than one, so that a few stray images are found even if they are like each other.
_NEIGHBOURS = 10
#: Fewer images do not show what is usual.
_LEAST_IMAGES = 25
#: An outlier lies beyond a fence, as in a box plot: two percentiles are taken of the isolations of
#: `_PROBES` images, and the fence is above the upper by twice the gap between them. Raw features
#: use the quartiles. Isolations of search vectors are skewed, so they use the upper tail.
_FOR_FEATURES, _FOR_VECTORS, _PROBES = (25, 75), (75, 90), 1024
#: A projection that is fitted to fewer images evens out their distances, outliers' included.
_FEW = 3000
#: A smaller difference between distances may be only rounding.
_ROUNDING = 1e-4
_STEP, _DISTANCES_AT_ONCE = 256, 1 << 19


def space_of(view: View) -> Metric | None:
    """The metric by which to compare search vectors, or None to compare raw features instead."""
    projection = view.model.projection
    is_few = max(view.record.model.fitted_on, view.images) < _FEW
    return None if is_few and projection is not None and projection.ndim == 2 else view.metric


def points_of(partition: Partition, rows: Array, metric: Metric | None) -> Floats:
    if metric is None:
        return partition.features()[rows].astype(np.float32)
    return metric.vectors(partition.block(), rows)


@dataclass(frozen=True, eq=False)
class Reference:
    """A sample of distinct images in random order, with 64 bits of each one's content hash."""

    #: From `space_of` and `points_of`.
    metric: Metric | None
    points: Floats
    hashes: Array

    def limit(self) -> float:
        """The isolation beyond which an image is an outlier."""
        if len(self.points) < _LEAST_IMAGES:
            return np.inf
        usual = self.isolations(self.points[:_PROBES], self.hashes[:_PROBES])
        lower, upper = np.percentile(usual, _FOR_VECTORS if self.metric else _FOR_FEATURES)
        # Where all are about equally far apart, a little farther means nothing.
        return float(upper + max(2 * (upper - lower), 0.1 * upper, _ROUNDING))

    def scores(self, points: Floats, hashes: Array, limit: float) -> Array:
        """Above 0 for an outlier, and at most 1."""
        if limit == np.inf:
            return np.zeros(len(points))
        scores, rows = np.zeros(len(points)), self._with_few_near(points, limit)
        isolations = self.isolations(points[rows], hashes[rows])
        scores[rows] = 1 - limit / np.maximum(isolations, limit)
        return scores

    def isolations(self, points: Floats, hashes: Array) -> Array:
        result, step = np.empty(len(points), np.float32), _DISTANCES_AT_ONCE // len(self.points)
        for rows in (slice(first, first + step) for first in range(0, len(points), step)):
            distances = self._distances(points[rows], self.points)
            distances[hashes[rows, None] == self.hashes] = np.inf
            result[rows] = np.partition(distances, _NEIGHBOURS - 1)[:, _NEIGHBOURS - 1]
        return result

    def _with_few_near(self, points: Floats, limit: float) -> Array:
        """The rows that may be outliers. Counting near images costs far less than ranking them."""
        wanted = np.full(len(points), _NEIGHBOURS + 1)  # one may be the image itself
        for first in range(0, len(points), step := _DISTANCES_AT_ONCE // _STEP):
            rows = np.arange(first, min(first + step, len(points)))
            for start in range(0, len(self.points), _STEP):
                is_near = self._distances(points[rows], self.points[start : start + _STEP]) <= limit
                wanted[rows] -= is_near.sum(axis=1, dtype=np.int16)
                if not len(rows := rows[wanted[rows] > 0]):
                    break
        return np.flatnonzero(wanted > 0)

    def _distances(self, points: Floats, others: Floats) -> Floats:
        if isinstance(self.metric, Cosine):  # BLAS is several times as fast, and exact enough
            cosines: Floats = points @ others.T
            return np.subtract(1, cosines, out=cosines)
        if self.metric is not None:
            return self.metric.distances(points, others)
        mean, spread = self._standard
        points, others = (points - mean) / spread, (others - mean) / spread
        squares = (points**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * points @ others.T
        return np.asarray(np.sqrt(np.maximum(squares, 0)))

    @cached_property
    def _standard(self) -> tuple[Floats, Floats]:
        """Each feature's mean and spread. One that hardly varies must not outweigh the rest."""
        spread = self.points.std(axis=0)
        return self.points.mean(axis=0), spread + 0.1 * spread.mean() + np.float32(1e-12)
