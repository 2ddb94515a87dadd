"""One minus a weighted mean of the similarities of runs of columns."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.errors import UsageError
from cbir_dist.jit import inline
from cbir_dist.metrics.base import Metric
from cbir_dist.metrics.cosine import squared_distance
from cbir_dist.metrics.lanes import Lanes, magnitude
from cbir_dist.metrics.scan import kernels, summed

_NORMS = ("l1", "sqeuclidean")


@inline
def _absolute_difference(a: Lanes, b: Lanes, _: Any) -> Lanes:
    return magnitude(a - b)


_l1_distance = summed(_absolute_difference)


@inline
def _distance(a: Floats, b: Floats, parameters: Any, cutoff: Any) -> Any:
    edges, shares, squared = parameters
    distance = np.float32(0)
    for part in range(len(shares)):
        if squared[part]:
            apart = squared_distance(a, b, edges[part], edges[part + 1], 0)
        else:
            apart = _l1_distance(a, b, edges[part], edges[part + 1], 0)
        apart = min(apart, np.float32(1e30))  # it may have overflowed
        # 1 - 1 / (1 + d) would lose the digits of a small d.
        distance += shares[part] * (apart / (np.float32(1) + apart))
        if distance > cutoff:  # the later parts can only add to it
            break
    return distance


@inline
def _shortlist(
    probes: Any, query: int, codes: Array, tile: int, is_new: bool, rows: int, radius: float
) -> int:
    return rows


@dataclass(frozen=True)
class WeightedParts(Metric):
    """``1 - Σ w / (1 + d) / Σ w``, where d is a part's "l1" or "sqeuclidean" distance."""

    name: ClassVar[str] = "parts"
    _kernels = kernels(_distance, _shortlist)

    widths: tuple[int, ...]
    weights: tuple[float, ...]
    norms: tuple[str, ...]

    def __post_init__(self) -> None:
        if not len(self.widths) == len(self.weights) == len(self.norms):
            raise UsageError(f"{self} is uneven; give each part a width, a weight and a norm")
        if not 0 < sum(self.weights) < math.inf or min(self.weights) < 0:
            raise UsageError(f"bad weights {self.weights}; give finite ones >= 0, not all 0")
        if min(self.widths) < 0 or not set(self.norms) <= set(_NORMS):
            raise UsageError(f"{self} has a bad part; give widths >= 0 and norms from {_NORMS}")

    def _parameters(self, columns: int) -> tuple[Array, Floats, Array]:
        if columns != sum(self.widths):
            raise UsageError(f"the vectors have {columns} columns; give {sum(self.widths)}")
        shares = (np.array(self.weights) / math.fsum(self.weights)).astype(np.float32)
        return np.cumsum((0, *self.widths)), shares, np.array(self.norms) == "sqeuclidean"
