"""Which files decode to other pixels than in revision 1, so that an update describes only those.

Revision 2 reads more TIFF layouts rightly, crops AVIF, and lays pale art on black.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Array
from cbir_dist.errors import BadImageError
from cbir_dist.images import avif, jpeg, loaders, pillow
from cbir_dist.images.decoder_errors import blaming_the_file
from cbir_dist.images.flatten import MAX_DARKNESS, PALE, is_pale_art
from cbir_dist.images.memory import telling_shortage_from_damage

#: A colour profile and rounding make a signature a little darker than the stored pixels.
_PALE_IN_SIGNATURE = PALE - 10
_BLOCK_ROWS = 1 << 13


def may_have_changed(paths: pa.Array | pa.ChunkedArray, lumas: Array) -> Array:
    """Which rows of revision 1 are worth reading again, given the luma of their signatures.

    These are TIFF and AVIF files, and images that are nearly white and so may be pale art.
    A file named as a JPEG is picked only if it is pale all over, since it may be a misnamed PNG.
    """
    named_jpeg = _has_extension(paths, "jpe?g|jpe|jfif|mpo")
    picked = _has_extension(paths, "tiff?|avif")
    for start in range(0, len(picked), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        luma = lumas[rows]
        picked[rows] |= luma.min(axis=1) >= _PALE_IN_SIGNATURE
        others = np.flatnonzero(~named_jpeg[rows])
        shortfall = _PALE_IN_SIGNATURE - np.minimum(luma[others], _PALE_IN_SIGNATURE)
        darkness = shortfall.sum(axis=1, dtype=np.uint32)
        picked[start + others] |= darkness <= (MAX_DARKNESS + 1) * lumas.shape[1]
    return picked


def decoding_changed(data: bytes) -> bool:
    """Whether `decode` may give other pixels for this file than it did in revision 1.

    Pixels are read only where there is transparency. Bytes of a known format that cannot be decoded
    count as changed, so that `decode` judges them.
    """
    data = bytes(data)
    if data.startswith(jpeg.SIGNATURE):
        return False
    try:
        kind = loaders.identify(data)
    except BadImageError:
        return False
    try:
        return telling_shortage_from_damage(data, lambda: _changed(data, kind))
    except BadImageError:
        return True


def _changed(data: bytes, kind: str) -> bool:
    with blaming_the_file(kind):
        if kind == "TIFF":
            from cbir_dist.images import tiff

            if not tiff.is_ordinary(data):
                return True  # revision 1 used Pillow, and some of its releases got these wrong
        if kind not in ("HEIF", "WebP"):
            header = pillow.open_image(data, kind)
            if kind == "AVIF" and avif.crop(data, *header.size):
                return True
            if not header.has_transparency_data:
                return False
        return is_pale_art(loaders.load(data, kind))


def _has_extension(paths: pa.Array | pa.ChunkedArray, pattern: str) -> Array:
    """In a URL, a query may follow the extension."""
    found = pc.match_substring_regex(paths, rf"\.({pattern})($|\?)", ignore_case=True)
    return np.array(found.fill_null(False), dtype=bool)
