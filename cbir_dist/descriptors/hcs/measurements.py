"""Whole measurements of layers, which the index does not keep: for study, not for search."""

import numpy as np

from cbir_dist.arrays import Array, Floats, Mask, Pixels
from cbir_dist.descriptors.hcs.layers import layer_labels, sample_planes
from cbir_dist.descriptors.hcs.sensing import measure


def layer_maps(pixels: Pixels, layers: int) -> Mask:
    """Eq. 9: the binary map of each of 72 or 256 layers, shape (layers, N, N) with N = layers."""
    labels = layer_labels(sample_planes(pixels, layers), layers)
    maps: Mask = np.equal.outer(np.arange(layers, dtype=np.uint8), labels)
    return maps


def layer_measurements(pixels: Pixels, phi: Floats) -> Floats:
    """Eq. 10: Y of each layer, shape (layers, M, M). `phi` is a descriptor's asset."""
    maps = layer_maps(pixels, phi.shape[1])
    return np.stack([measure(layer.astype(np.float32), phi) for layer in maps])


def literal_similarities(queries: Floats, images: Floats) -> Array:
    """Eq. 27 as written, ``1 / (1 + Σ ‖ΔY‖²)``, for stacks of measurements: shape (q, n)."""
    a, b = (side.reshape(len(side), -1) for side in (queries, images))
    distances = np.zeros((len(a), len(b)))
    # In float64, for the subtraction cancels digits; in bands, for each image may take 4 MB.
    for start in range(0, a.shape[1], 4096):
        left, right = (side[:, start : start + 4096].astype(np.float64) for side in (a, b))
        distances += (left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1) - 2 * left @ right.T
    return np.asarray(1 / (1 + np.maximum(distances, 0)))
