"""The cut of HSV space into layers: Eq. 5 to 9."""

import math
from functools import cache

import numpy as np

from cbir_dist.arrays import Array, Pixels
from cbir_dist.descriptors.cdh.colour import hsv_points
from cbir_dist.jit import kernel

#: By number of layers: the inner edges of hue in degrees, and of saturation and value in percent.
EDGES = {
    72: ((20, 45, 75, 155, 190, 270, 295), (20, 65)),
    256: ((15, 25, 45, 55, 80, 108, 140, 165, 190, 220, 255, 275, 290, 315, 330), (15, 40, 75)),
}
# A uniform grid that has every edge above among its own.
_GRID = (360, 20, 20)


def sample_planes(pixels: Pixels, size: int) -> Array:
    """Red, green and blue at size x size places, shape (3, size²).

    Pixels are picked, not blended: a blend would fill layers with colours that the image lacks.
    """
    rows, columns = ((2 * np.arange(size) + 1) * side // (2 * size) for side in pixels.shape[:2])
    return _pick(np.require(pixels, requirements=["C", "W"]), rows, columns).reshape(3, -1)


def layer_labels(rgb: Array, layers: int) -> Array:
    """Each pixel's layer, from square planes. The map of layer l in Eq. 9 is ``labels == l``."""
    cells = np.empty(rgb.shape[1], np.uint32)
    hsv_points(rgb, _GRID, np.empty(rgb.shape, np.float32), cells)
    labels: Array = _layer_of_cell(layers).take(cells)
    return labels.reshape(math.isqrt(len(labels)), -1)


@kernel
def _pick(pixels: Pixels, rows: Array, columns: Array) -> Array:
    rgb = np.empty((3, len(rows), len(columns)), np.uint8)
    for y in range(len(rows)):
        row = pixels[rows[y]]
        for x in range(len(columns)):
            column = np.uint64(columns[x])
            rgb[0, y, x], rgb[1, y, x], rgb[2, y, x] = (
                row[column, 0],
                row[column, 1],
                row[column, 2],
            )
    return rgb


@cache
def _layer_of_cell(layers: int) -> Array:
    hue_edges, edges = EDGES[layers]
    hue, level = np.digitize(range(360), hue_edges), np.digitize(range(0, 100, 5), edges)
    shape = (len(hue_edges) + 1, len(edges) + 1, len(edges) + 1)
    return np.ravel_multi_index(np.ix_(hue, level, level), shape).astype(np.uint8).ravel()
