"""A tiny thumbnail of each image, kept in the index so that copies are found without rereading.

The bytes are part of the on-disk format: a square grid of luma, then coarser grids of the blue
and red chroma (full-range BT.601, as in JPEG), each row by row. The aspect is not preserved.
"""

import numpy as np

from cbir_dist.arrays import Array, Pixels
from cbir_dist.images.resize import resize
from cbir_dist.jit import kernel

#: The version of the column. Raise it when an image starts to get another signature.
VERSION = "1"
LUMA_SIDE = 24
CHROMA_SIDE = 8
LUMA_BYTES = LUMA_SIDE**2
CHROMA_BYTES = CHROMA_SIDE**2
SIGNATURE_BYTES = LUMA_BYTES + 2 * CHROMA_BYTES
_SAMPLED = 2 * LUMA_SIDE


def signature(pixels: Pixels) -> Array:
    """The uint8 signature, of shape (SIGNATURE_BYTES,), of an image of any size."""
    # Going by one fixed size gives every image the same blur, whatever size it arrives at.
    return _reduce(resize(pixels, _SAMPLED, _SAMPLED).reshape(_SAMPLED, -1))


@kernel
def _reduce(rows: Array) -> Array:
    """Triangle filters, as box averages alias too much to survive a crop. Edges repeat.

    Two more calls of `resize` would take half as long again, and round twice more.
    """
    result = np.empty(SIGNATURE_BYTES, np.uint8)
    line, luma = np.empty(3 * _SAMPLED, np.int32), np.empty(_SAMPLED + 2, np.int32)
    for y in range(LUMA_SIDE):
        _mix_rows(rows, y, 2, line)
        for x in range(_SAMPLED):
            luma[x + 1] = 77 * line[3 * x] + 150 * line[3 * x + 1] + 29 * line[3 * x + 2]
        luma[0], luma[_SAMPLED + 1] = luma[1], luma[_SAMPLED]
        for x in range(LUMA_SIDE):
            total = luma[2 * x] + 3 * (luma[2 * x + 1] + luma[2 * x + 2]) + luma[2 * x + 3]
            result[y * LUMA_SIDE + x] = (total + 2**13) >> 14
    step = _SAMPLED // CHROMA_SIDE
    unit = 256 * (2 * step**2) ** 2
    for y in range(CHROMA_SIDE):
        _mix_rows(rows, y, step, line)
        for x in range(CHROMA_SIDE):
            red = green = blue = 0
            for tap in range(2 * step):
                column, weight = _tap(x, step, tap)
                red += weight * line[3 * column]
                green += weight * line[3 * column + 1]
                blue += weight * line[3 * column + 2]
            cell, half = LUMA_BYTES + y * CHROMA_SIDE + x, 128 * unit + unit // 2 - 1
            result[cell] = (128 * blue - 43 * red - 85 * green + half) // unit
            result[cell + CHROMA_BYTES] = (128 * red - 107 * green - 21 * blue + half) // unit
    return result


@kernel(inline="always")
def _mix_rows(rows: Array, y: int, step: int, line: Array) -> None:
    for i in range(3 * _SAMPLED):
        line[i] = 0
    for tap in range(2 * step):
        row, weight = _tap(y, step, tap)
        for i in range(3 * _SAMPLED):
            line[i] += weight * rows[row, i]


@kernel(inline="always")
def _tap(cell: int, step: int, tap: int) -> tuple[int, int]:
    """The source of a tap, and its weight: 1, 3, 5 ... 5, 3, 1."""
    source = min(max(cell * step - step // 2 + tap, 0), _SAMPLED - 1)
    return source, 2 * min(tap, 2 * step - 1 - tap) + 1
