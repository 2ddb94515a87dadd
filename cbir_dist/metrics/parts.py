"""One minus a weighted mean of the similarities of runs of columns."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import kernel
from cbir_dist.metrics.base import Metric


@dataclass(frozen=True)
class WeightedParts(Metric):
    """``1 - Σ w / (1 + d) / Σ w``, where d is a part's "l1" or "sqeuclidean" distance."""

    name: ClassVar[str] = "parts"

    widths: tuple[int, ...]
    weights: tuple[float, ...]
    norms: tuple[str, ...]

    def distances(self, queries: Floats, vectors: Floats) -> Floats:
        shares = np.array(self.weights) / sum(self.weights)
        squared = np.array(self.norms) == "sqeuclidean"
        return _distances(queries, vectors, np.cumsum((0, *self.widths)), shares, squared)


@kernel
def _distances(
    queries: Floats, vectors: Floats, edges: Array, shares: Array, squared: Array
) -> Floats:
    out = np.zeros((len(queries), len(vectors)), np.float32)
    for i, a in enumerate(queries):
        for j, b in enumerate(vectors):
            for part in range(len(shares)):
                total = 0.0
                for c in range(edges[part], edges[part + 1]):
                    total += (a[c] - b[c]) ** 2 if squared[part] else abs(a[c] - b[c])
                out[i, j] += shares[part] * total / (1 + total)
    return out
