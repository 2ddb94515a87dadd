"""Filter responses, averaged over the cells of a grid.

A plane is held as its phases: `plane[a, b, i]` is the pixel in row a and column b of cell i, and
cells run row by row. A pixel's neighbour is then at one offset for all cells, and averaging over a
cell is adding whole runs, so every loop compiles to SIMD.
"""

import numpy as np
from numpy import float32, uint64

from cbir_dist.arrays import Floats, Pixels
from cbir_dist.jit import kernel


@kernel
def phases(pixels: Pixels, side: int, mixture: Floats) -> Floats:
    """A mixture of red, green and blue, for cells of `side` by `side` pixels."""
    rows, columns = pixels.shape[0] // side, pixels.shape[1] // side
    source, mixed = pixels.reshape(-1), np.empty(pixels.size // 3, float32)
    red, green, blue = mixture[0], mixture[1], mixture[2]
    for i in range(len(mixed)):
        mixed[i] = red * source[3 * i] + green * source[3 * i + 1] + blue * source[3 * i + 2]
    plane = np.empty((side, side, rows * columns), float32)
    for y in range(rows * side):
        for b in range(side):
            run, start = plane[y % side, b], uint64(y // side * columns)
            first = uint64(y * columns * side + b)
            for x in range(uint64(columns)):
                run[start + x] = mixed[first + x * uint64(side)]
    return plane


@kernel(fastmath={"contract", "nnan", "nsz"})
def energies(plane: Floats, columns: int, filters: Floats) -> Floats:
    """The mean magnitude of each filter's response in each cell, shape (filters, cells).

    A filter is nine taps, then the least and the greatest response that count. The outermost
    cells lack neighbours and get no meaningful value.
    """
    side, _, cells = plane.shape
    flat, margin = plane.reshape(-1), columns + 1
    starts, share = np.empty(9, uint64), float32(1 / side**2)
    totals = np.zeros((len(filters), cells), float32)
    for phase in range(side * side):
        for tap in range(9):
            down, a = divmod(phase // side + tap // 3 - 1, side)
            across, b = divmod(phase % side + tap % 3 - 1, side)
            starts[tap] = (a * side + b) * cells + margin + down * columns + across
        s0, s1, s2, s3, s4, s5, s6, s7, s8 = starts
        for index in range(len(filters)):
            t0, t1, t2, t3, t4, t5, t6, t7, t8, low, high = filters[index]
            total = totals[index, margin:]
            for i in range(uint64(cells - 2 * margin)):
                above = t0 * flat[s0 + i] + t1 * flat[s1 + i] + t2 * flat[s2 + i]
                level = t3 * flat[s3 + i] + t4 * flat[s4 + i] + t5 * flat[s5 + i]
                below = t6 * flat[s6 + i] + t7 * flat[s7 + i] + t8 * flat[s8 + i]
                total[i] += share * abs(min(max(above + level + below, low), high))
    return totals
