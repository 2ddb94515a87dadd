"""The modified Canberra distance of AlyanNezhadi et al. (2020), Eq. 12."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cbir_dist.arrays import Floats
from cbir_dist.jit import kernel
from cbir_dist.metrics.base import Metric


@dataclass(frozen=True)
class Canberra(Metric):
    """``Σ |a - b| / (a + mean(a) + b + mean(b))`` of non-negative vectors, with 0/0 = 0."""

    name: ClassVar[str] = "canberra"

    def canonical(self, vectors: Floats) -> Floats:
        return np.maximum(vectors, 0, dtype=np.float32)

    def distances(self, queries: Floats, vectors: Floats) -> Floats:
        return _distances(queries, vectors)


@kernel
def _distances(queries: Floats, vectors: Floats) -> Floats:
    out = np.empty((len(queries), len(vectors)), np.float32)
    for i, a in enumerate(queries):
        mean = a.mean()
        for j, b in enumerate(vectors):
            means, total = mean + b.mean(), 0.0
            if means > 0:
                for c in range(len(a)):
                    total += abs(a[c] - b[c]) / (a[c] + b[c] + means)
            out[i, j] = total
    return out
