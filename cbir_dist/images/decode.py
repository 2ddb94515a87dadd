"""File bytes, PIL images and arrays to the sRGB pixels that a person would see."""

import io
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from PIL import Image, ImageOps

from cbir_dist.arrays import Array, Pixels
from cbir_dist.errors import BadImageError, UsageError
from cbir_dist.images.resize import resize_to_area, shape_with_area

Region = tuple[int, int, int, int]


@dataclass(frozen=True, eq=False)
class DecodedImage:
    pixels: Pixels
    #: The original's size as displayed, that is, after EXIF rotation.
    width: int
    height: int
    taken: datetime | None


def decode(data: bytes, working_pixels: int, region: Region | None = None) -> DecodedImage:
    """Decode a file, reduced towards `working_pixels`."""
    if not data:
        raise BadImageError("empty file")
    try:
        image = Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"])
        width, height = image.size
        if region is None:
            image.draft(None, shape_with_area(height, width, working_pixels)[::-1])
        image.load()
    except Image.UnidentifiedImageError:
        raise BadImageError("not an image") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise BadImageError(str(error)) from None
    if image.getexif().get(0x0112, 1) in (5, 6, 7, 8):
        width, height = height, width
    return DecodedImage(decode_object(image, working_pixels, region).pixels, width, height, None)


def decode_object(
    image: Image.Image | Array, working_pixels: int, region: Region | None = None
) -> DecodedImage:
    """Like `decode`, for an image that is already in memory."""
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    pixels = np.array(ImageOps.exif_transpose(image).convert("RGB"))
    height, width = pixels.shape[:2]
    if region is not None:
        left, top, right, bottom = region
        if not (0 <= left < right <= width and 0 <= top < bottom <= height):
            raise UsageError(f"The region {region} is outside the {width}x{height} image.")
        pixels = pixels[top:bottom, left:right].copy()
    if pixels.size > 12 * working_pixels:
        pixels = resize_to_area(pixels, 2 * working_pixels)
    return DecodedImage(pixels, width, height, None)
