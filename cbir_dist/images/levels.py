"""Samples of any depth and type, scaled to 8 bits."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from cbir_dist.arrays import Array

#: GDAL_NODATA, the TIFF tag that names the value of samples with no data.
NO_DATA_TAG = 42113
#: Working on this many samples at a time avoids full-size temporary arrays.
_BLOCK_SAMPLES = 1 << 20
#: Numbers that maps and instruments write for "no data", often without declaring so.
_USUAL_NO_DATA = (-999, -9999, -32767, -32768, -99999, -999999, -(2**31) + 1, -(2**31))
#: Floats this large, such as the type's own extremes, are such markers too.
_HUGE = 1e30


def scale(values: Array, black: float, white: float) -> Array:
    """Map black..white to 0..255. Values beyond are clipped, and NaN becomes 0."""
    factor = 255 / (white - black)
    result = np.empty(values.shape, np.uint8)
    with np.errstate(invalid="ignore", over="ignore"):
        for rows in _blocks(values):
            levels = values[rows].astype(np.float32) * factor + (0.5 - black * factor)
            result[rows] = np.fmin(np.fmax(levels, 0), 255)
    return result


def stretch(values: Array, no_data: str | None = None, *, inverted: bool = False) -> Array:
    """Scale samples whose type fixes no white: 0..1 is widened to hold every measurement.

    `no_data` is the text of a TIFF's GDAL_NODATA tag. Samples with no data become black.
    """
    markers = []
    with suppress(TypeError, ValueError, OverflowError), np.errstate(over="ignore"):
        markers.append(values.dtype.type(float(str(no_data).replace(",", "."))))
    low, high = _extremes(values, markers)
    if low in _USUAL_NO_DATA:
        with_lowest = [*markers, values.dtype.type(low)]
        next_low, _ = _extremes(values, with_lowest)
        if 0 < high - next_low < next_low - low:  # so far below the others, it means "no data"
            low, markers = next_low, with_lowest
    black, white = min(low, 0.0), max(high, 1.0)
    result = scale(values, white, black) if inverted else scale(values, black, white)
    for rows in _blocks(values):
        block = values[rows]
        result[rows][~_measured(block, markers) & ~np.isinf(block)] = 0
    return result


def _extremes(values: Array, markers: list[np.generic]) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for rows in _blocks(values):
        measured = values[rows][_measured(values[rows], markers)]
        if measured.size:
            low, high = min(low, float(measured.min())), max(high, float(measured.max()))
    return low, high


def _measured(values: Array, markers: list[np.generic]) -> Array:
    with np.errstate(invalid="ignore"):
        measured: Array = np.abs(values) < np.float32(_HUGE)
        for marker in markers:
            measured &= values != marker
    return measured


def _blocks(values: Array) -> Iterator[slice]:
    rows = max(_BLOCK_SAMPLES // values[0].size, 1)
    return (slice(start, start + rows) for start in range(0, len(values), rows))
