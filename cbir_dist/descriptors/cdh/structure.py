"""Each pixel's texture and edge orientation, read from its 3x3 window.

Arrays are flat runs of rows that are `stride` long. A window's corner is at index i, and its result
goes to index i of an array that the caller has shifted to the window's centre.
"""

import numpy as np
from numpy import float32, int32

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import kernel

# Far below any gradient of 8-bit pixels: with it, rounding noise has orientation 0.
_FLAT = float32(1e-10)
_RUN = 1024


@kernel
def local_binary_patterns(grey: Array, stride: int) -> Array:
    """Section 3.1: a bit for each neighbour that is at least as bright, clockwise from top left."""
    top, middle, bottom = grey, grey[stride:], grey[2 * stride :]
    patterns = np.empty(len(bottom) - 2, np.uint8)
    for i in range(len(patterns)):
        centre = middle[i + 1]
        patterns[i] = (
            (top[i] >= centre) << 7
            | (top[i + 1] >= centre) << 6
            | (top[i + 2] >= centre) << 5
            | (middle[i + 2] >= centre) << 4
            | (bottom[i + 2] >= centre) << 3
            | (bottom[i + 1] >= centre) << 2
            | (bottom[i] >= centre) << 1
            | (middle[i] >= centre)
        )
    return patterns


@kernel
def textures(patterns: Array, levels: int, texture: Array) -> None:
    """Cut the patterns' range of 256 into equal levels."""
    for i in range(len(patterns)):
        texture[i] = np.uint16(patterns[i] * np.uint16(levels)) >> 8


@kernel
def orientations(points: Floats, stride: int, levels: int, orientation: Array) -> None:
    """Eq. 1 to 6: the direction in which colour changes fastest, in levels centred on 0°."""
    a, b, c = points[0], points[1], points[2]
    steps, row = float32(levels), np.uint64(stride)
    # Two short loops over a cached run are faster than one long one.
    sine, cosine = np.empty(_RUN, float32), np.empty(_RUN, float32)
    windows = len(a) - 2 * stride - 2
    for start in range(0, windows, _RUN):
        first, count = np.uint64(start), np.uint64(min(_RUN, windows - start))
        for i in range(count):
            ax, ay = _sobel(a, first + i, row)
            bx, by = _sobel(b, first + i, row)
            cx, cy = _sobel(c, first + i, row)
            gxx = ax * ax + bx * bx + cx * cx
            gyy = ay * ay + by * by + cy * cy
            gxy = ax * ay + bx * by + cx * cy
            sine[i], cosine[i] = gxy + gxy, gxx - gyy + _FLAT
        for i in range(count):
            level = _turns(sine[i], cosine[i]) * steps + float32(0.5)
            orientation[first + i] = int32(level if level < steps else float32(0))


@kernel(inline="always")
def _sobel(plane: Floats, top: np.uint64, row: np.uint64) -> tuple[float32, float32]:
    one, two = np.uint64(1), np.uint64(2)
    middle, bottom = top + row, top + row + row
    falling = plane[bottom + two] - plane[top]
    rising = plane[top + two] - plane[bottom]
    across = plane[middle + two] - plane[middle]
    down = plane[bottom + one] - plane[top + one]
    return falling + rising + (across + across), falling - rising + (down + down)


@kernel
def _turns(y: float32, x: float32) -> float32:
    """The angle of (x, y) from 0 to 1, within 2e-6. Abramowitz and Stegun, 4.4.47."""
    ratio = min(abs(x), abs(y)) / max(abs(x), abs(y), float32(1e-30))
    rr = ratio * ratio
    series = float32(0.1801410) + rr * (float32(-0.0851330) + rr * float32(0.0208351))
    series = float32(0.9998660) + rr * (float32(-0.3302995) + rr * series)
    angle = ratio * series * float32(0.5 / np.pi)
    angle = float32(0.25) - angle if abs(y) > abs(x) else angle
    angle = float32(0.5) - angle if x < float32(0) else angle
    return float32(1) - angle if y < float32(0) else angle
