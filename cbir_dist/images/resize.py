"""Antialiased resizing with a triangle filter, as Pillow's BILINEAR, in 8-bit fixed point."""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cbir_dist.arrays import Array, Pixels
from cbir_dist.jit import kernel

#: An image whose area is off by less than this share is not worth blurring.
_AREA_TOLERANCE = 0.04
#: Weights are in 256ths, too coarse for a larger reduction in one step.
_MAX_STEP = 12


def resize(pixels: Pixels, height: int, width: int) -> Pixels:
    """The image at this size. One that has the size already may be returned as is."""
    if height < 1 or width < 1 or pixels.size == 0 or pixels.shape[2:] != (3,):
        raise ValueError(f"Cannot resize an array of shape {pixels.shape} to {height}x{width}.")
    if not (pixels.flags.c_contiguous and pixels.flags.writeable):
        pixels = pixels.copy()  # other layouts would compile the kernel again
    while pixels.shape[:2] != (height, width):
        rows = max(height, pixels.shape[0] // _MAX_STEP)
        columns = max(width, pixels.shape[1] // _MAX_STEP)
        resized = np.empty((rows, columns, 3), np.uint8)
        _resample(pixels.reshape(len(pixels), -1), resized.reshape(rows, -1))
        pixels = resized
    return pixels


def resize_to_area(pixels: Pixels, area: int) -> Pixels:
    """The image with about `area` pixels and the same aspect, whether larger or smaller."""
    height, width = pixels.shape[:2]
    if abs(height * width - area) <= _AREA_TOLERANCE * area:
        return resize(pixels, height, width)
    return resize(pixels, *shape_with_area(height, width, area))


def shape_with_area(height: float, width: float, area: int) -> tuple[int, int]:
    """Height and width scaled to about `area` pixels. A strip stays at least one pixel thick."""
    scale = math.sqrt(area / (height * width))
    return min(max(round(height * scale), 1), area), min(max(round(width * scale), 1), area)


@kernel
def _filter(size: int, new_size: int) -> tuple[Array, Array]:
    """For each new pixel, its first source pixel and the weights from there, which sum to 256."""
    scale = size / new_size
    radius = max(scale, 1.0)
    taps = min(math.ceil(2 * radius), size)
    firsts = np.empty(new_size, np.uint64)
    weights = np.empty((new_size, taps), np.uint16)
    for new in range(new_size):
        centre = (new + 0.5) * scale - 0.5
        first = min(max(math.floor(centre - radius) + 1, 0), size - taps)
        total = 0.0
        for tap in range(taps):
            total += max(radius - abs(first + tap - centre), 0.0)
        # Rounding the running sum makes the total exact, so a flat image keeps its colour.
        running, given, unit = 0.0, 0, 256 / total
        for tap in range(taps):
            running += max(radius - abs(first + tap - centre), 0.0)
            weights[new, tap] = int(running * unit + 0.5) - given
            given += weights[new, tap]
        firsts[new] = first
    return firsts, weights


@kernel
def _resample(source: Array, target: Array) -> None:
    """Both arrays have shape (height, 3 * width)."""
    length = source.shape[1]
    first_rows, row_weights = _filter(source.shape[0], target.shape[0])
    first_columns, column_weights = _filter(length // 3, target.shape[1] // 3)
    words = np.zeros(length // 4 + 2, np.uint64)
    line = words.view(np.uint16)
    # A pixel's channels are 16-bit lanes of one word, so one multiplication weighs all three.
    packed = as_strided(words, (length // 3,), (6,))
    for y in range(target.shape[0]):
        for i in range(length):
            line[i] = 128
        for tap in range(row_weights.shape[1]):
            weight, row = row_weights[y, tap], source[np.int64(first_rows[y]) + tap]
            for i in range(length):
                line[i] += weight * row[i]
        for i in range(length):
            line[i] >>= 8
        out = target[y]
        for x in range(len(first_columns)):
            total = np.uint64(0x0080_0080_0080)
            for tap in range(column_weights.shape[1]):
                total += column_weights[x, tap] * packed[first_columns[x] + np.uint64(tap)]
            out[3 * x] = total >> np.uint64(8)
            out[3 * x + 1] = total >> np.uint64(24)
            out[3 * x + 2] = total >> np.uint64(40)
