"""Images that are far from the rest, judged against a sample of the collection.

An image's isolation is its distance to the third nearest other image of the sample. Most images
meet three near ones early in the sample, and are compared with no more of it.
"""

from dataclasses import dataclass

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.metrics import Metric

#: So a stray image is found even if it has two near copies.
_NEIGHBOURS = 3
#: Fewer images do not show what is usual.
_LEAST_IMAGES = 20
#: The limit is this many interquartile ranges above the upper quartile of `_PROBES` isolations.
_FENCE, _PROBES = 1.5, 1024
_STEP, _ROWS_AT_ONCE = 256, 8192


@dataclass(frozen=True, eq=False)
class Reference:
    """A sample of distinct images in random order, with the starts of their content hashes."""

    metric: Metric
    vectors: Floats
    contents: Array

    def limit(self) -> float:
        """The isolation beyond which an image is an outlier."""
        if len(self.vectors) < _LEAST_IMAGES:
            return np.inf
        usual = self.isolations(self.vectors[:_PROBES], self.contents[:_PROBES], -np.inf)
        lower, upper = np.percentile(usual, [25, 75])
        return float(upper + _FENCE * (upper - lower))

    def scores(self, vectors: Floats, contents: Array, limit: float) -> Array:
        """Above 0 for an outlier, and at most 1."""
        isolations = self.isolations(vectors, contents, limit)
        scores, beyond = np.zeros(len(vectors)), isolations > limit
        scores[beyond] = 1 - limit / isolations[beyond]
        return scores

    def isolations(self, vectors: Floats, contents: Array, limit: float) -> Array:
        """Exact beyond `limit`. Within it, any value that is."""
        nearest = np.full((len(vectors), _NEIGHBOURS), np.inf, np.float32)
        for first in range(0, len(vectors), _ROWS_AT_ONCE):
            rows = np.arange(first, min(first + _ROWS_AT_ONCE, len(vectors)))
            for start in range(0, len(self.vectors), _STEP):
                if not len(rows := rows[nearest[rows, -1] > limit]):
                    break
                part = slice(start, start + _STEP)
                distances = self.metric.distances(vectors[rows], self.vectors[part])
                distances[contents[rows, None] == self.contents[part]] = np.inf
                both = np.hstack([nearest[rows], distances])
                nearest[rows] = np.partition(both, _NEIGHBOURS - 1)[:, :_NEIGHBOURS]
        return nearest[:, -1]
