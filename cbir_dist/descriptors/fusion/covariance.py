"""How an image's channels vary together.

Covariance as a descriptor is from Tuzel, Porikli and Meer (2006). Such matrices compare well as
vectors only after a logarithm has evened out their eigenvalues.
"""

import numpy as np
from numpy import float32, uint64

from cbir_dist.arrays import Floats
from cbir_dist.jit import kernel

# log x is a constant less the integral of t / (x + t) over log t. Two points of that integral rank
# as well as the logarithm, need no eigenvectors, and stay finite for a flat image.
SHIFTS = (0.25, 2.0)


@kernel
def statistics(channels: Floats) -> Floats:
    """For (c, cells) channels, which are overwritten: c means, c logarithms of standard deviations,
    and the upper triangle of the covariance's evened-out form, row by row.
    """
    count = len(channels)
    out = np.zeros(2 * count + count * (count + 1) // 2, float32)
    for a in range(count):
        out[a] = _centre(channels[a])
    covariance, scales = _products(channels), np.empty(count, float32)
    for a in range(count):
        deviation = np.sqrt(covariance[a, a])
        out[count + a] = np.log(deviation + 0.1)
        scales[a] = 1 / np.sqrt(deviation + 0.03)  # halfway from covariance to correlation

    matrix = np.empty((count, count), float32)
    for shift in SHIFTS:
        for a in range(count):
            for b in range(a, count):
                matrix[a, b] = matrix[b, a] = covariance[a, b] * scales[a] * scales[b]
            matrix[a, a] += shift
        _invert(matrix)
        column = 2 * count
        for a in range(count):
            for b in range(a, count):
                out[column] -= shift * matrix[a, b]
                column += 1
    return out


@kernel(fastmath={"reassoc"})
def _centre(values: Floats) -> float32:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    mean = float32(total / len(values))
    for i in range(len(values)):
        values[i] -= mean
    return mean


@kernel(fastmath={"reassoc", "contract"})
def _products(rows: Floats) -> Floats:
    """The upper triangle of ``rows @ rows.T / cells``, two by two so that loads are shared."""
    count, cells = rows.shape
    products = np.zeros((count, count), float32)
    for a in range(0, count, 2):
        for c in range(a, count, 2):
            b, d = min(a + 1, count - 1), min(c + 1, count - 1)
            first, second, third, fourth = rows[a], rows[b], rows[c], rows[d]
            ac = ad = bc = bd = float32(0)
            for i in range(cells):
                ac += first[i] * third[i]
                ad += first[i] * fourth[i]
                bc += second[i] * third[i]
                bd += second[i] * fourth[i]
            products[a, c], products[a, d] = ac / cells, ad / cells
            products[b, c], products[b, d] = bc / cells, bd / cells
    return products


@kernel(fastmath={"contract"})
def _invert(matrix: Floats) -> None:
    """Gauss-Jordan elimination in place. A positive definite matrix needs no row exchanges."""
    size = uint64(len(matrix))
    lead = np.empty(size, float32)
    for pivot in range(size):
        reciprocal = float32(1) / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1
        for column in range(size):
            lead[column] = matrix[pivot, column] * reciprocal
        for row in range(size):
            factor = matrix[row, pivot]
            for column in range(size):
                matrix[row, column] -= factor * lead[column]
            matrix[row, pivot] = -factor * reciprocal
        for column in range(size):
            matrix[pivot, column] = lead[column]
