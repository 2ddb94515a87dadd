"""The four histograms of colour differences between neighbours: Eq. 7 to 11.

Arrays are flat runs of an image's rows, `stride` long, with a margin of `distance` on every side.
"""

import numpy as np
from numpy import float32, uint64

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import kernel

# Pixels per pass: their sums stay in the first-level cache.
_RUN = 512
# Neighbours often share a bin. Taking turns between copies of the histograms lets their
# additions overlap.
_COPIES = 4


@kernel
def label_pixels(
    colour: Array,
    patterns: Array,
    orientation: Array,
    widths: tuple[int, int, int, int],
    stride: int,
    distance: int,
    labels: Array,
) -> None:
    """Fill (4, n) labels with C, Tp, Tq and O as columns of Eq. 11, and with a spare in margins."""
    colours, textures, edge_textures, _ = widths
    c, tp, tq, o = labels[0], labels[1], labels[2], labels[3]
    for i in range(len(c)):
        c[i] = colour[i]
        tp[i] = colours + (np.uint16(patterns[i] * textures) >> 8)
        tq[i] = colours + textures + (np.uint16(patterns[i] * edge_textures) >> 8)
        o[i] = colours + textures + edge_textures + orientation[i]
    spare = sum(widths)
    for plane in labels:
        for i in range(distance * stride):
            plane[i] = plane[len(plane) - 1 - i] = spare
        for start in range(stride, len(plane), stride):
            for i in range(start - distance, start + distance):
                plane[i] = spare


@kernel
def sum_differences(
    points: Floats, labels: Array, stride: int, distance: int, width: int, floor: float
) -> Array:
    """Eq. 11, with `floor` added to the colour histogram for each pixel."""
    totals = np.zeros((_COPIES, width + 1))
    sums = np.empty((4, _RUN), np.float32)
    reach = distance * (stride + 1)
    end = labels.shape[1] - reach
    for start in range(reach, end, _RUN):
        count = min(_RUN, end - start)
        for i in range(_RUN):
            sums[0, i] = floor
            sums[1, i] = sums[2, i] = sums[3, i] = 0
        for step in (1, stride - 1, stride, stride + 1):
            for offset in (step * distance, -step * distance):
                _add_neighbour(points, labels, uint64(start), uint64(start + offset), count, sums)
        for i in range(count):
            copy, pixel = i & (_COPIES - 1), uint64(start + i)
            for part in range(4):
                totals[copy, labels[part, pixel]] += sums[part, i]
    for copy in range(1, _COPIES):
        for column in range(width):
            totals[0, column] += totals[copy, column]
    return totals[0, :width]


@kernel
def _add_neighbour(
    points: Floats, labels: Array, here: uint64, there: uint64, count: int, sums: Floats
) -> None:
    zero = float32(0)
    for i in range(uint64(count)):
        p, q = here + i, there + i
        a, b, c = (
            points[0, p] - points[0, q],
            points[1, p] - points[1, q],
            points[2, p] - points[2, q],
        )
        difference = np.sqrt(a * a + b * b + c * c)
        sums[0, i] += difference if labels[1, p] == labels[1, q] else zero  # Eq. 7: by C, same Tp
        sums[1, i] += difference if labels[0, p] == labels[0, q] else zero  # Eq. 8: by Tp, same C
        sums[2, i] += difference if labels[3, p] == labels[3, q] else zero  # Eq. 9: by Tq, same O
        sums[3, i] += difference if labels[2, p] == labels[2, q] else zero  # Eq. 10: by O, same Tq
