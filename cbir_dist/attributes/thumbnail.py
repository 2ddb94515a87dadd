"""A small JPEG of an image, as galleries show it and as `--thumbnails` stores it."""

import simplejpeg

from cbir_dist.arrays import Pixels
from cbir_dist.images.resize import resize

#: The version of the column. Raise it when an image starts to get another thumbnail.
VERSION = "1"
#: The longer side in pixels.
SIDE = 280


def working_pixels(side: int = SIDE) -> int:
    """The area to decode to. It fills the longer side of any image up to twice as wide as high."""
    return side * side // 2


def jpeg_of_pixels(pixels: Pixels, side: int = SIDE) -> bytes:
    height, width = pixels.shape[:2]
    scale = min(side / max(height, width), 1)
    small = resize(pixels, max(round(height * scale), 1), max(round(width * scale), 1))
    jpeg: bytes = simplejpeg.encode_jpeg(small, 82, colorsubsampling="420")
    return jpeg
