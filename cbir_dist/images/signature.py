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
CHROMA_BYTES = CHROMA_SIDE**2
SIGNATURE_BYTES = LUMA_BYTES + 2 * CHROMA_BYTES


def signature(pixels: Pixels) -> Array:
    """The uint8 signature, of shape (SIGNATURE_BYTES,), of an image of any size."""
    # Going by one fixed size gives every image the same blur, whatever size it arrives at.
    fine = resize(resize(pixels, 2 * LUMA_SIDE, 2 * LUMA_SIDE), LUMA_SIDE, LUMA_SIDE)
    coarse = resize(fine, CHROMA_SIDE, CHROMA_SIDE)
    return _planes(fine.reshape(-1, 3), coarse.reshape(-1, 3))


@kernel
def _planes(fine: Array, coarse: Array) -> Array:
    """In integers, which are the same on every machine."""
    result = np.empty(SIGNATURE_BYTES, np.uint8)
    for i in range(LUMA_BYTES):
        result[i] = (77 * fine[i, 0] + 150 * fine[i, 1] + 29 * fine[i, 2] + 128) >> 8
    for i in range(CHROMA_BYTES):
        red, green, blue = np.int64(coarse[i, 0]), np.int64(coarse[i, 1]), np.int64(coarse[i, 2])
        blueness, redness = 128 * blue - 43 * red - 85 * green, 128 * red - 107 * green - 21 * blue
        result[LUMA_BYTES + i] = 128 + ((blueness + 127) >> 8)
        result[LUMA_BYTES + CHROMA_BYTES + i] = 128 + ((redness + 127) >> 8)
    return result
