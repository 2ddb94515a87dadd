"""Which files decode to other pixels than in revision 1, so that an update describes only those.

Revision 2 reads more TIFF layouts rightly, crops AVIF, and lays pale art on black.
"""

import io

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from cbir_dist.arrays import Array
from cbir_dist.errors import BadImageError
from cbir_dist.images import avif, jpeg, levels, loaders, pillow
from cbir_dist.images.decoder_errors import blaming_the_file
from cbir_dist.images.flatten import MAX_DARKNESS, PALE, flatten, is_pale_art, white_is_zero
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
    """Whether `decode` gives other pixels for this file than it did in revision 1.

    Pixels are read only where there is transparency, or a TIFF layout that Pillow no longer reads.
    Bytes of a known format that cannot be decoded count as changed, so that `decode` judges them.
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
                return _tiff_changed(data)
        if kind not in ("HEIF", "WebP"):
            header = pillow.open_image(io.BytesIO(data), kind)
            if kind == "AVIF" and avif.crop(data, *header.size):
                return True
            if not header.has_transparency_data:
                return False
        return is_pale_art(loaders.load(data, kind))


def _tiff_changed(data: bytes) -> bool:
    """Revision 1 gave the first directory to Pillow, and took every finite value for data."""
    new = loaders.load(data, "TIFF")
    old = next(pillow.load_frames(io.BytesIO(data), "TIFF"))
    if old.size != new.size or is_pale_art(new):
        return True
    if old.mode in ("I", "F"):
        values = np.asarray(old)
        finite = values[np.isfinite(values)]
        ends = [float(finite.min(initial=0)), float(finite.max(initial=1))]
        old = Image.fromarray(levels.scale(values, *sorted(ends, reverse=white_is_zero(old))))
    before, after = (flatten(image, (0, 0, *new.size), 1).convert("RGB") for image in (old, new))
    return before.tobytes() != after.tobytes()


def _has_extension(paths: pa.Array | pa.ChunkedArray, pattern: str) -> Array:
    """In a URL, a query may follow the extension."""
    found = pc.match_substring_regex(paths, rf"\.({pattern})($|\?)", ignore_case=True)
    return np.array(found.fill_null(False), dtype=bool)
