"""HEIC, through libheif, which applies the file's crop, rotation and mirroring itself."""

import io
from collections.abc import Iterator
from typing import Any

from PIL import Image

from cbir_dist.errors import CbirError
from cbir_dist.images.formats import check_size


def load_frames(data: bytes) -> Iterator[Image.Image]:
    """The primary image, then the others. Thumbnails and depth maps are not among them."""
    images = _open(data)
    while images:  # an image keeps its pixels, so free each one
        check_size(*images[0].size)
        yield images.pop(0).to_pillow()  # which resets the EXIF orientation


def memory_needed(data: bytes) -> int:
    primary = _open(data)[0]
    width, height = primary.size
    check_size(width, height)
    return int(width * height * (10 if primary.info["bit_depth"] == 8 else 16))


def _open(data: bytes) -> list[Any]:
    try:
        import pillow_heif

        pillow_heif.libheif_version()  # the package defers the failure of its compiled part
    except ImportError as error:
        raise CbirError("HEIC files need a decoder; run `pip install pillow-heif`.") from error
    images = list(file := pillow_heif.open_heif(io.BytesIO(data), remove_stride=False))
    return [images.pop(file.primary_index), *images]
