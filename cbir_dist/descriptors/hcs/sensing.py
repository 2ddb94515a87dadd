"""Two-dimensional compressive sensing, ``Y = Φ1 · X · Φ2ᵀ``: Eq. 3, 10, 17 and 29.

`phi` holds the transposes of Φ1 and Φ2, shape (2, N, M), so that a pixel's row and column each
pick a contiguous vector. The loops add in a fixed order, which BLAS would not.
"""

import numpy as np
from numpy import float32, uint64

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import kernel


def gaussian_matrices(size: int, measurements: int) -> Floats:
    """A `phi` of Gaussian matrices with unit columns (Section 5.1)."""
    phi = np.random.default_rng(2016).standard_normal((2, size, measurements))
    return np.asarray(phi / np.linalg.norm(phi, axis=2, keepdims=True), np.float32)


@kernel
def measure(signal: Floats, phi: Floats) -> Floats:
    """Y of an N x N signal. Zeros cost nothing."""
    size, width = phi.shape[1:]
    rows, right = np.empty(size, np.int64), np.zeros((size, width), float32)
    used = 0
    for y in range(size):
        occupied = False
        for x in range(size):
            value = signal[y, x]
            if value != 0:
                occupied = True
                for m in range(width):
                    right[used, m] += value * phi[1, x, m]
        rows[used] = y
        used += occupied
    return _multiply_left(phi[0], rows[:used], right)


@kernel
def layer_norms(labels: Array, layers: int, phi: Floats) -> Floats:
    """``‖Y‖`` of each layer of N x N labels.

    The layers are disjoint, so one pass over the pixels multiplies them all by Φ2ᵀ, and Φ1 then
    meets only the rows in which a layer occurs.
    """
    size, width = phi.shape[1:]
    # A layer's occupied rows take consecutive slots.
    rows, counts = np.empty((layers, size), np.int64), np.zeros(layers, np.int64)
    last_row = np.full(layers, -1)
    for y in range(size):
        for x in range(size):
            last_row[labels[y, x]] = y
        for layer in range(layers):
            rows[layer, counts[layer]] = y
            counts[layer] += last_row[layer] == y
    starts = np.cumsum(counts) - counts
    right, slots = np.zeros((counts.sum(), width), float32), starts.copy()
    last_row[:] = -1
    for y in range(size):
        for x in range(size):
            layer = labels[y, x]
            last_row[layer] = y
            slot = uint64(slots[layer])
            for m in range(width):
                right[slot, m] += phi[1, x, m]
        for layer in range(layers):
            slots[layer] += last_row[layer] == y

    norms = np.zeros(layers, float32)
    for layer in range(layers):
        if counts[layer]:
            measured = _multiply_left(phi[0], rows[layer, : counts[layer]], right[starts[layer] :])
            norms[layer] = np.sqrt((measured * measured).sum())
    return norms


@kernel
def _multiply_left(left: Floats, rows: Array, right: Floats) -> Floats:
    """``left[rows].T @ right[:len(rows)]``, four rows at a time to save on loads and stores."""
    width = left.shape[1]
    product = np.zeros((width, width), float32)
    whole = len(rows) - len(rows) % 4
    for k in range(0, whole, 4):
        r0, r1, r2, r3 = right[k], right[k + 1], right[k + 2], right[k + 3]
        l0, l1, l2, l3 = left[rows[k]], left[rows[k + 1]], left[rows[k + 2]], left[rows[k + 3]]
        for i in range(width):
            a, b, c, d = l0[i], l1[i], l2[i], l3[i]
            for j in range(width):
                product[i, j] += (a * r0[j] + b * r1[j]) + (c * r2[j] + d * r3[j])
    for k in range(whole, len(rows)):
        r0, l0 = right[k], left[rows[k]]
        for i in range(width):
            for j in range(width):
                product[i, j] += l0[i] * r0[j]
    return product
