"""The cosine distance."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cbir_dist.arrays import Floats
from cbir_dist.jit import kernel
from cbir_dist.metrics.base import Metric


@dataclass(frozen=True)
class Cosine(Metric):
    """``1 - cos``, as half the squared difference of unit vectors, so that a copy is at 0."""

    name: ClassVar[str] = "cosine"

    def canonical(self, vectors: Floats) -> Floats:
        return _normalise(np.ascontiguousarray(vectors, np.float32))

    def distances(self, queries: Floats, vectors: Floats) -> Floats:
        return _distances(queries, vectors)


@kernel
def _normalise(vectors: Floats) -> Floats:
    units = np.zeros(vectors.shape, np.float32)
    for row in range(len(vectors)):
        squares = 0.0
        for value in vectors[row]:
            squares += np.float64(value) ** 2
        if squares > 0:
            for column in range(vectors.shape[1]):
                units[row, column] = vectors[row, column] / np.sqrt(squares)
    return units


@kernel
def _distances(queries: Floats, vectors: Floats) -> Floats:
    out = np.empty((len(queries), len(vectors)), np.float32)
    for i, a in enumerate(queries):
        for j, b in enumerate(vectors):
            total = 0.0
            for c in range(len(a)):
                total += (a[c] - b[c]) ** 2
            out[i, j] = total / 2
    return out
