"""Lay two thumbnails over each other, when one may be turned, mirrored or slightly cropped.

A crop is four insets (top, bottom, left, right) as shares of the side. A positive inset is cut
from the first image and a negative one from the second, so the two are treated alike.
"""

import math

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.attributes.signature import LUMA_SIDE
from cbir_dist.jit import kernel

ORIENTATIONS = 8
_MAX_INSET = 0.11
#: The outermost cells average a lopsided patch, so comparisons stay this far inside.
_MARGIN = 2 / LUMA_SIDE
#: The correlation that a pair needs at each Gauss-Newton step. Most drop out in the first two.
_LEAST_CORRELATION = (0.3, 0.75, 0.85, 0.85, 0.85, 0.85)
#: The search has converged once no inset moves farther than this.
_CONVERGED = 0.0015


def _pull() -> Floats:
    """How far each inset moves each cell, scaled to turn the sums in `align` into slopes."""
    y, x = np.indices((LUMA_SIDE, LUMA_SIDE))
    last = LUMA_SIDE - 1
    inside = (y % last != 0) & (x % last != 0)
    pull = np.stack([last - y, -y, last - x, -x]) * inside / (4 * (1 - 2 * _MARGIN))
    return np.asarray(pull, np.float32).reshape(4, -1)


_PULL = _pull()


@kernel
def oriented(cells: Array, side: int, orientation: int) -> Floats:
    """A flat grid as a square. Bit 0 mirrors it, bit 1 flips it, then bit 2 transposes it."""
    result = np.empty((side, side), np.float32)
    for y in range(side):
        for x in range(side):
            row, column = (x, y) if orientation & 4 else (y, x)
            row = side - 1 - row if orientation & 2 else row
            column = side - 1 - column if orientation & 1 else column
            result[y, x] = cells[row * side + column]
    return result


@kernel
def _stretch_and_transpose(grid: Floats, start: float, end: float) -> Floats:
    """The rows between two insets, resampled to the same count by cubic B-splines.

    These blur by the same amount at any offset, which hides the aliasing that a crop moves.
    """
    side = len(grid)
    first = (_MARGIN + max(start, 0.0)) * side - 0.5
    last = (1 - _MARGIN - max(end, 0.0)) * side - 0.5
    result = np.empty((side, side), np.float32)
    for new in range(side):
        position = first + (last - first) * new / (side - 1)
        y = math.floor(position)
        t = position - y
        w0, w1 = np.float32((1 - t) ** 3 / 6), np.float32(2 / 3 + t * t * (t / 2 - 1))
        w3 = np.float32(t**3 / 6)
        w2 = np.float32(1) - w0 - w1 - w3
        y0, y1 = np.uint64(max(y - 1, 0)), np.uint64(max(y, 0))
        y2, y3 = np.uint64(min(y + 1, side - 1)), np.uint64(min(y + 2, side - 1))
        for x in range(side):
            result[x, new] = (
                w0 * grid[y0, x] + w1 * grid[y1, x] + w2 * grid[y2, x] + w3 * grid[y3, x]
            )
    return result


@kernel
def window(grid: Floats, insets: Array, sign: float) -> Floats:
    """The shared part of the first (`sign` 1) or second (-1) image, on a grid of the same size."""
    turned = _stretch_and_transpose(grid, sign * insets[0], sign * insets[1])
    return _stretch_and_transpose(turned, sign * insets[2], sign * insets[3])


@kernel
def least_squares(terms: Floats, target: Floats) -> Array:
    """The weights of a few rows that best add up to `target`. A row with no signal gets none."""
    count = len(terms)
    system = np.empty((count, count + 1))
    for i in range(count):
        for j in range(i + 1):
            system[i, j] = system[j, i] = _dot(terms[i], terms[j])
        system[i, i] += 1e-4 * system[i, i] + 1e-6
        system[i, count] = _dot(terms[i], target)
    for pivot in range(count):
        for i in range(count):
            factor = system[i, pivot] / system[pivot, pivot] if i != pivot else 0.0
            for j in range(count + 1):
                system[i, j] -= factor * system[pivot, j]
    weights = np.empty(count)
    for i in range(count):
        weights[i] = system[i, count] / system[i, i]
    return weights


@kernel(fastmath={"reassoc"})
def _dot(a: Floats, b: Floats) -> np.float32:
    total = np.float32(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel(fastmath={"reassoc"})
def _standardise(cells: Floats) -> None:
    total = np.float32(0)
    for i in range(len(cells)):
        total += cells[i]
    mean = total / np.float32(len(cells))
    for i in range(len(cells)):
        cells[i] -= mean
    scale = np.float32(1 / math.sqrt(_dot(cells, cells) + 1e-6))
    for i in range(len(cells)):
        cells[i] *= scale


@kernel
def align(first: Floats, second: Floats) -> tuple[Array, bool]:
    """The insets that best match two luma grids, and whether the grids then look at all alike.

    Gauss-Newton on the mean of both gradients (Lucas and Kanade), blind to gain and offset.
    """
    side = LUMA_SIDE
    insets = np.zeros(4)
    slopes = np.zeros((4, side * side), np.float32)
    error = np.zeros(side * side, np.float32)
    for step in range(len(_LEAST_CORRELATION)):
        a, b = window(first, insets, 1.0).ravel(), window(second, insets, -1.0).ravel()
        _standardise(a)
        _standardise(b)
        if _dot(a, b) < _LEAST_CORRELATION[step]:
            return insets, False
        for i in range(side * side - 2 * side):
            cell = i + side
            down = a[i + 2 * side] - a[i] + b[i + 2 * side] - b[i]
            across = a[i + side + 1] - a[i + side - 1] + b[i + side + 1] - b[i + side - 1]
            slopes[0, cell], slopes[1, cell] = down * _PULL[0, cell], down * _PULL[1, cell]
            slopes[2, cell], slopes[3, cell] = across * _PULL[2, cell], across * _PULL[3, cell]
            error[cell] = b[cell] - a[cell]
        change = least_squares(slopes, error)
        largest = 0.0
        for edge in range(4):
            moved = min(max(insets[edge] + change[edge], -_MAX_INSET), _MAX_INSET)
            largest, insets[edge] = max(largest, abs(moved - insets[edge])), moved
        if largest < _CONVERGED:
            break
    return insets, True
