"""Measures of an image's focus and exposure, which `cbir audit` and filters use."""

import numpy as np

from cbir_dist.arrays import Array, Floats, Pixels
from cbir_dist.jit import kernel

#: The version of the column. Raise it when an image starts to get other measures.
VERSION = "0"
MEASURES = ("sharpness", "brightness", "contrast", "shadows", "highlights")


def quality(pixels: Pixels) -> Floats:
    """A float32 for each of `MEASURES`."""
    return _measure(pixels.reshape(len(pixels), -1))


@kernel
def _measure(rows: Array) -> Floats:
    sampled = rows[:: max(len(rows) // 16, 1)]
    bend, slope = 1.0, 1.0
    for row in sampled:
        most_bend = most_slope = 0
        for i in range(len(row) - 6):
            left, middle, right = row[i] + 0, row[i + 3] + 0, row[i + 6] + 0
            most_bend = max(most_bend, abs(left + right - 2 * middle))
            most_slope = max(most_slope, abs(right - left))
        bend, slope = bend + most_bend, slope + most_slope
    low, high = sampled.min() / 255, sampled.max() / 255
    return np.array([bend / slope, sampled.mean() / 255, high - low, low, high], np.float32)
