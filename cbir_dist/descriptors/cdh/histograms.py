"""The four histograms of colour differences between neighbours: Eq. 7 to 11.

Arrays are flat runs of an image's rows, `stride` long, with a margin of `distance` on every side.
The rows of `labels` are the paper's C, Tp, Tq and O.
"""

import numpy as np
from numpy import float32, uint16, uint64

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import kernel

#: Differences are whole numbers of 1 / UNIT, a twelfth of a grey step. Eight of the largest (2.6,
#: from green to blue in L*a*b*) fit in 16 bits, which halves the work and makes sums exact.
UNIT = 12 * 255
# For each histogram, the label that two pixels must share. Eq. 7 sums by C where Tp is the same,
# Eq. 8 by Tp where C is, Eq. 9 by Tq where O is, and Eq. 10 by O where Tq is.
_SHARED = (1, 0, 3, 2)


@kernel
def mark_margins(labels: Array, stride: int, distance: int, spare: int) -> None:
    """Give the margins a label that no pixel has, so that they are nobody's neighbours."""
    size = labels.shape[1]
    for row in range(len(labels)):
        for i in range(distance * stride):
            labels[row, i] = labels[row, size - 1 - i] = spare
        for start in range(stride, size, stride):
            for i in range(start - distance, start + distance):
                labels[row, i] = spare


@kernel
def colour_differences(points: Floats, step: int, differences: Array) -> None:
    """The distance from each point to the one `step` further on."""
    for p in range(uint64(points.shape[1] - step)):
        q = p + uint64(step)
        a = points[0, p] - points[0, q]
        b = points[1, p] - points[1, q]
        c = points[2, p] - points[2, q]
        differences[p] = np.int32(np.sqrt(a * a + b * b + c * c) * float32(UNIT) + float32(0.5))


@kernel
def sum_differences(
    differences: Array, labels: Array, steps: tuple[int, int, int, int], floor: int, totals: Array
) -> None:
    """Add each pixel's differences from like neighbours to its bin in each row of `totals`.

    `steps` lead to the four neighbours that follow a pixel, in ascending order. Each pixel also
    adds `floor` to the first histogram.
    """
    reach = steps[3]
    sums = np.empty((4, labels.shape[1] - 2 * reach), uint16)
    for part in range(4):
        _sum_like_neighbours(differences, labels[_SHARED[part]], steps, sums[part])
    for i in range(uint64(sums.shape[1])):
        p = i + uint64(reach)
        # Neighbours often share a bin; four histograms at once hide the wait for its last sum.
        totals[0, labels[0, p]] += sums[0, i] + floor
        totals[1, labels[1, p]] += sums[1, i]
        totals[2, labels[2, p]] += sums[2, i]
        totals[3, labels[3, p]] += sums[3, i]


@kernel
def _sum_like_neighbours(
    differences: Array, label: Array, steps: tuple[int, int, int, int], sums: Array
) -> None:
    for i in range(uint64(len(sums))):
        p, total = i + uint64(steps[3]), uint16(0)
        for direction in range(4):
            before, after = p - uint64(steps[direction]), p + uint64(steps[direction])
            earlier, later = differences[direction, before], differences[direction, p]
            total = uint16(total + (earlier if label[before] == label[p] else uint16(0)))
            total = uint16(total + (later if label[after] == label[p] else uint16(0)))
        sums[i] = total
