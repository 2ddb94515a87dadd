"""A small JPEG of an image, as galleries show it and as `--thumbnails` stores it."""

import io

from PIL import Image

from cbir_dist.arrays import Pixels

#: The version of the column. Raise it when an image starts to get another thumbnail.
VERSION = "1"
#: The longer side in pixels.
SIDE = 280


def working_pixels(side: int = SIDE) -> int:
    """The area to decode to. It fills the longer side of any image up to twice as wide as high."""
    return side * side // 2


def jpeg_of_pixels(pixels: Pixels, side: int = SIDE) -> bytes:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((side, side), Image.Resampling.LANCZOS)
    image.save(buffer, "JPEG", quality=82)
    return buffer.getvalue()
