"""The map from raw features to search vectors that a reduction produces."""

from dataclasses import dataclass

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import kernel
from cbir_dist.metrics.base import Metric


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
        vectors = np.take(features, self.columns, axis=1).astype(np.float32, copy=False)
        if self.centre is not None:
            vectors -= self.centre
        if self.projection is not None and self.projection.ndim == 1:
            vectors *= self.projection
        elif self.projection is not None:
            vectors = _multiply_in_order(vectors, self.projection)
        return self.metric.canonical(vectors)


@kernel
def _multiply_in_order(left: Floats, right: Floats) -> Floats:
    """``left @ right``. BLAS would change the low bits with the number of rows."""
    product = np.zeros((left.shape[0], right.shape[1]), np.float32)
    for row in range(left.shape[0]):
        for inner in range(left.shape[1]):
            value = left[row, inner]
            for column in range(right.shape[1]):
                product[row, column] += value * right[inner, column]
    return product
