"""An image as a grid of cells, each with measurements of its texture, colour and position.

The measurements are the same for an image and its mirror image, and each is scaled to vary by
about 1 over a photograph.
"""

import numpy as np
from numpy import float32, uint64

from cbir_dist.arrays import Array, Floats, Pixels
from cbir_dist.descriptors.fusion.filters import energies, phases
from cbir_dist.jit import kernel

#: Pixels along a cell's side.
CELL = 4

_LUMA, _RED_GREEN, _YELLOW_BLUE = np.array(
    [[0.299, 0.587, 0.114], [1, -1, 0], [0.5, 0.5, -1]], float32
)


def _filter(taps: Array, low: float = -1e6, high: float = 1e6) -> Floats:
    return np.array([*taps.ravel(), low, high], float32)


_SOBEL = np.outer([1, 2, 1], [-1, 0, 1]) / 4
_CURVATURE = np.outer([0, 1, 0], [1, -2, 1])
_LAPLACIAN = _CURVATURE + _CURVATURE.T

_UPRIGHT_EDGE, _LEVEL_EDGE = _filter(_SOBEL), _filter(_SOBEL.T)
_UPRIGHT_LINE, _LEVEL_LINE = _filter(_CURVATURE), _filter(_CURVATURE.T)
_SLANTED_LINE = _filter(np.outer([1, 0, -1], [1, 0, -1]))
_GRAIN = _filter(np.outer([1, -2, 1], [1, -2, 1]) / 2)
_SPOT = _filter(_LAPLACIAN)
_DARK_SPOT, _LIGHT_SPOT = _filter(_LAPLACIAN, low=0), _filter(_LAPLACIAN, high=0)
_LIGHTER_BELOW = _filter(_SOBEL.T, low=0)
# These two saturate at a few grey levels, so they tell smooth from not smooth at any contrast.
_FAINT_SPOT, _FAINT_EDGE = _filter(9 * _LAPLACIAN, -36, 36), _filter(9 * _SOBEL, -27, 27)

#: The filters for luma at full, half and quarter size; for red-green at half and quarter size; and
#: for yellow-blue at half size.
BANKS = tuple(
    np.stack(filters)
    for filters in (
        [
            *(_UPRIGHT_EDGE, _LEVEL_EDGE, _UPRIGHT_LINE, _LEVEL_LINE),
            *(_GRAIN, _LIGHT_SPOT, _FAINT_SPOT, _FAINT_EDGE),
        ],
        [_UPRIGHT_LINE, _LEVEL_LINE, _SLANTED_LINE, _GRAIN, _DARK_SPOT],
        [_UPRIGHT_EDGE, _LEVEL_EDGE, _SLANTED_LINE, _DARK_SPOT, _LIGHT_SPOT, _LIGHTER_BELOW],
        [_SPOT],
        [_SPOT],
        [_SPOT],
    )
)
_FILTERS = sum(len(bank) for bank in BANKS)
CHANNELS = _FILTERS + 18


def cell_channels(full: Pixels, half: Pixels) -> Floats:
    """Shape (CHANNELS, cells), from an image of whole cells and the same at half the size.

    The outermost cells only serve as neighbours.
    """
    rows, columns = full.shape[0] // CELL, full.shape[1] // CELL
    mixtures = (_LUMA, _RED_GREEN, _YELLOW_BLUE)
    luma, red_green, yellow_blue = halves = [phases(half, CELL // 2, mix) for mix in mixtures]
    means = np.array([(h[0, 0] + h[0, 1] + h[1, 0] + h[1, 1]) / 4 for h in halves])
    quarters = means[:, None, None]
    planes = (phases(full, CELL, _LUMA), luma, quarters[0], red_green, quarters[1], yellow_blue)
    responses = [energies(plane, columns, bank) for plane, bank in zip(planes, BANKS, strict=True)]

    channels = np.empty((CHANNELS, (rows - 2) * (columns - 2)), float32)
    _inner_roots(np.concatenate(responses), columns, channels[:_FILTERS])
    _colour_and_position(means.reshape(3, rows, columns), channels[:2], channels[_FILTERS:])
    return channels


@kernel
def _inner_roots(responses: Floats, columns: int, out: Floats) -> None:
    for channel in range(len(out)):
        for row in range(responses.shape[1] // columns - 2):
            source, target = uint64((row + 1) * columns + 1), uint64(row * (columns - 2))
            for x in range(uint64(columns - 2)):
                out[channel, target + x] = responses[channel, source + x]
        for i in range(out.shape[1]):
            out[channel, i] = np.sqrt(out[channel, i])


@kernel
def _colour_and_position(means: Floats, edges: Floats, out: Floats) -> None:
    """Covariance sees only straight-line relations, so colour comes in several bent forms."""
    rows, columns = means.shape[1] - 2, means.shape[2] - 2
    for row in range(rows):
        row_luma = float32(0)
        for column in range(columns):
            row_luma += means[0, row + 1, column + 1]
        down = (2 * row + 1) / rows - 1
        for column in range(columns):
            i, across = row * columns + column, (2 * column + 1) / columns - 1
            luma = means[0, row + 1, column + 1]
            red, yellow = means[1, row + 1, column + 1], means[2, row + 1, column + 1]
            chroma, dimness = np.sqrt(red * red + yellow * yellow), float32(1) / (luma + 20)
            edge = _root(edges[0, i] ** 2 + edges[1, i] ** 2)
            out[0, i] = _root(luma) / 2
            out[1, i] = abs(luma - 128) * (1 / 30)
            out[2, i] = _root(50 - luma) / 2  # shadow
            out[3, i] = row_luma / (40 * columns)
            out[4, i] = red / 16
            out[5, i] = _root(yellow) / 2
            out[6, i] = _root(red - yellow / 2) / 2  # magenta
            out[7, i] = _root(min(-red, yellow - red / 2)) * (2 / 3)  # green
            out[8, i] = 5 * red * dimness
            out[9, i] = 4 * yellow * dimness
            out[10, i] = 4 * chroma * dimness
            out[11, i] = min(chroma, 16) / 4
            out[12, i] = 8 * edge * _root(dimness)
            out[13, i] = edge * _root(chroma) / 8
            out[14, i] = 2 * down
            out[15, i] = 3 * down**2
            out[16, i] = 3 * across**2
            out[17, i] = 3 * max(down**2, across**2)


@kernel
def _root(value: float) -> float32:
    """The square root of the positive part."""
    root: float32 = np.sqrt(max(float32(value), float32(0)))
    return root
