"""Antialiased resizing with a triangle filter, as Pillow's BILINEAR, in 8-bit fixed point."""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cbir_dist.arrays import Array, Pixels
from cbir_dist.jit import kernel

#: Resizing blurs, so an image whose area is within this share of the target keeps its size.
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
        resized = _resample(pixels.reshape(-1), len(pixels), pixels.shape[1], rows, columns)
        pixels = resized[:-1].reshape(rows, columns, 3)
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
def _resample(source: Array, height: int, width: int, new_height: int, new_width: int) -> Array:
    """Resize the height, transpose, and repeat, as only blending whole rows compiles to SIMD.

    Images are 1-D arrays here. Each result has one spare byte at its end for `_transpose`.
    """
    turned = _transpose(_blend_rows(source, height, 3 * width, new_height), new_height, width)
    return _transpose(_blend_rows(turned, width, 3 * new_height, new_width), new_width, new_height)


@kernel
def _blend_rows(source: Array, rows: int, length: int, new_rows: int) -> Array:
    firsts, weights = _filter(rows, new_rows)
    target = np.empty(new_rows * length + 1, np.uint8)
    sums = np.empty(length, np.uint16)
    n = np.uint64(length)
    for y in range(new_rows):
        for i in range(n):
            sums[i] = 128
        for tap in range(weights.shape[1]):
            weight, start = weights[y, tap], (firsts[y] + np.uint64(tap)) * n
            if weight:
                for i in range(n):
                    sums[i] += weight * source[start + i]
        start = np.uint64(y) * n
        for i in range(n):
            target[start + i] = sums[i] >> 8
    return target


@kernel
def _transpose(source: Array, height: int, width: int) -> Array:
    """Copy each 3-byte pixel as one 32-bit word. The next pixel overwrites the extra byte."""
    target = np.empty(height * width * 3 + 1, np.uint8)
    old = as_strided(source[:4].view(np.uint32), (height, width), (3 * width, 3))
    new = as_strided(target[:4].view(np.uint32), (width, height), (3 * height, 3))
    for x in range(width):
        for y in range(height):
            new[x, y] = old[y, x]
    return target
