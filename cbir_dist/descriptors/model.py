"""The map from raw features to search vectors that a reduction produces."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import kernel
from cbir_dist.metrics.base import Metric

#: Rows transformed at a time, so that the intermediate arrays stay in the cache.
_BLOCK_ROWS = 64
_STEP = 8


@dataclass(frozen=True, eq=False)
class Model:
    """``metric.canonical((features[:, columns] - centre) @ projection)``, as plain data."""

    metric: Metric
    columns: Array
    centre: Floats | None = None
    #: Shape (len(columns), dimensions); or (len(columns),) to scale each column.
    projection: Floats | None = None

    @property
    def dimensions(self) -> int:
        return len(self.columns) if self.projection is None else int(self.projection.shape[-1])

    def transform(self, features: Array) -> Floats:
        """Search vectors. A row's bits do not depend on the rows that come with it."""
        vectors = np.empty((len(features), self.dimensions), np.float32)
        # Writable copies, since read-only arrays would compile the kernels again.
        columns = np.require(self.columns, np.intp, ["C", "W"])
        projection = self.projection
        if projection is not None:
            projection = np.require(projection, np.float32, ["C", "W"])
        for start in range(0, len(features), _BLOCK_ROWS):
            block = _take(features[start : start + _BLOCK_ROWS], columns)
            if self.centre is not None:
                block -= self.centre
            if projection is not None and projection.ndim == 1:
                block *= projection
            elif projection is not None:
                block = _multiply_in_order(block, projection)
            vectors[start : start + _BLOCK_ROWS] = block
        return self.metric.canonical(vectors)


def _take(features: Array, columns: Array) -> Floats:
    taken = np.take(features, columns, axis=1)
    if taken.dtype == np.float16:  # NumPy widens these one at a time
        return _look_up(_widened_halves(), taken.view(np.uint16))
    return taken.astype(np.float32, copy=False)


@cache
def _widened_halves() -> Floats:
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


@kernel
def _look_up(table: Floats, keys: Array) -> Floats:
    values = np.empty(keys.shape, np.float32)
    for row in range(keys.shape[0]):
        for column in range(keys.shape[1]):
            values[row, column] = table[keys[row, column]]
    return values


@kernel
def _multiply_in_order(left: Floats, right: Floats) -> Floats:
    """``left @ right``. BLAS would change the low bits with the number of rows."""
    product = np.zeros((left.shape[0], right.shape[1]), np.float32)
    whole = len(right) - len(right) % _STEP
    # A few rows of `right` stay in the cache for all of `left`, and a sum in a register for them.
    for first in range(0, whole, _STEP):
        for row in range(len(left)):
            a, b, c, d, e, f, g, h = left[row, first : first + _STEP]
            for column in range(right.shape[1]):
                total = product[row, column]
                for step, value in enumerate((a, b, c, d, e, f, g, h)):
                    total += value * right[np.uint64(first + step), column]
                product[row, column] = total
    for inner in range(whole, len(right)):
        for row in range(len(left)):
            value = left[row, inner]
            for column in range(right.shape[1]):
                product[row, column] += value * right[inner, column]
    return product
