"""Making a refitted model resemble the last one, so that saved search vectors keep working.

Only changes that keep every distance are made: a rotation for cosine, and a new order of the
columns for any distance that treats them all alike.
"""

from dataclasses import replace

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.descriptors.model import Model
from cbir_dist.metrics import Canberra, Cosine


def aligned(model: Model, previous: Model, sample: Floats) -> Model:
    """A model with the distances of `model`, and vectors as near as can be to `previous`'s."""
    if model.projection is not None and model.projection.ndim == 2:
        can_rotate = isinstance(model.metric, Cosine) and len(sample) > 0
        return _rotated(model, previous, sample) if can_rotate else model
    return _reordered(model, previous) if isinstance(model.metric, Canberra | Cosine) else model


def with_length(vectors: Floats, length: int) -> Floats:
    """An earlier model's vectors, cut or padded with zeros to the length of a later one's."""
    return np.pad(vectors[:, :length], [(0, 0), (0, max(length - vectors.shape[1], 0))])


def _rotated(model: Model, previous: Model, sample: Floats) -> Model:
    """Orthogonal Procrustes: the rotation that best takes the sample's new vectors to its old."""
    new = model.transform(sample).astype(np.float64)
    old = with_length(previous.transform(sample), model.dimensions)
    left, _, right = np.linalg.svd(new.T @ old)
    return replace(model, projection=(model.projection @ (left @ right)).astype(np.float32))


def _reordered(model: Model, previous: Model) -> Model:
    """Columns that both models select keep their places, and the others fill the gaps."""
    positions = {column: position for position, column in enumerate(model.columns.tolist())}
    order = np.full(len(model.columns), -1)
    for place, column in enumerate(previous.columns[: len(order)].tolist()):
        order[place] = positions.pop(column, -1)
    order[order < 0] = np.setdiff1d(np.arange(len(order)), order)

    def take(values: Array | None) -> Array | None:
        return None if values is None else values[order]

    return Model(model.metric, model.columns[order], take(model.centre), take(model.projection))
