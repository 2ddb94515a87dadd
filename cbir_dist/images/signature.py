"""A tiny thumbnail of each image, kept in the index so that copies are found without rereading.

The bytes are part of the on-disk format: a square grid of luma, then coarser grids of the blue
and red chroma (full-range BT.601, as in JPEG), each row by row. The aspect is not preserved.
"""

import numpy as np

from cbir_dist.arrays import Array, Pixels
from cbir_dist.images.resize import resize
from cbir_dist.jit import kernel

LUMA_SIDE = 24
CHROMA_SIDE = 8
LUMA_BYTES = LUMA_SIDE**2
SIGNATURE_BYTES = LUMA_BYTES + 2 * CHROMA_SIDE**2
_SAMPLED_SIDE = 2 * LUMA_SIDE
_CHROMA_STEP = _SAMPLED_SIDE // CHROMA_SIDE


def signature(pixels: Pixels) -> Array:
    """The uint8 signature, of shape (SIGNATURE_BYTES,), of an image of any size."""
    result = np.empty(SIGNATURE_BYTES, np.uint8)
    _average(resize(pixels, _SAMPLED_SIDE, _SAMPLED_SIDE).reshape(_SAMPLED_SIDE, -1), result)
    return result


@kernel
def _average(rows: Array, result: Array) -> None:
    """Block means in integers, which are the same on every machine."""
    colours = np.zeros((CHROMA_SIDE**2, 3), np.int64)
    for y in range(LUMA_SIDE):
        upper, lower = rows[2 * y], rows[2 * y + 1]
        for x in range(LUMA_SIDE):
            i = 6 * x
            red = np.int64(upper[i]) + upper[i + 3] + lower[i] + lower[i + 3]
            green = np.int64(upper[i + 1]) + upper[i + 4] + lower[i + 1] + lower[i + 4]
            blue = np.int64(upper[i + 2]) + upper[i + 5] + lower[i + 2] + lower[i + 5]
            result[y * LUMA_SIDE + x] = (77 * red + 150 * green + 29 * blue + 512) >> 10
            cell = 2 * y // _CHROMA_STEP * CHROMA_SIDE + 2 * x // _CHROMA_STEP
            colours[cell, 0] += red
            colours[cell, 1] += green
            colours[cell, 2] += blue
    unit = 256 * _CHROMA_STEP**2
    for cell in range(CHROMA_SIDE**2):
        red, green, blue = colours[cell, 0], colours[cell, 1], colours[cell, 2]
        blueness = 128 * blue - 43 * red - 85 * green + unit // 2
        redness = 128 * red - 107 * green - 21 * blue + unit // 2
        result[LUMA_BYTES + cell] = min(128 + blueness // unit, 255)
        result[LUMA_BYTES + CHROMA_SIDE**2 + cell] = min(128 + redness // unit, 255)
