"""Convert pixels, sizes and regions between an image as stored and as displayed (upright)."""

import math
from numbers import Real
from typing import TypeAlias

import numpy as np
from PIL import Image

from cbir_dist.arrays import Pixels
from cbir_dist.errors import UsageError

#: Left, top, right and bottom in pixels. The last two are exclusive.
Region: TypeAlias = tuple[int, int, int, int]

# Each EXIF orientation mirrors the stored image on some axes, and then may transpose it.
_MIRRORS_X = (2, 3, 7, 8)
_MIRRORS_Y = (3, 4, 6, 7)
_TRANSPOSES = (5, 6, 7, 8)
_PILLOW_METHODS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def displayed_size(width: int, height: int, orientation: int) -> tuple[int, int]:
    return (height, width) if orientation in _TRANSPOSES else (width, height)


def upright(pixels: Pixels, orientation: int) -> Pixels:
    if orientation == 1:
        return pixels
    step_y = -1 if orientation in _MIRRORS_Y else 1
    step_x = -1 if orientation in _MIRRORS_X else 1
    pixels = pixels[::step_y, ::step_x]
    return np.array(pixels.swapaxes(0, 1) if orientation in _TRANSPOSES else pixels, order="C")


def upright_image(image: Image.Image, orientation: int | None) -> Image.Image:
    method = _PILLOW_METHODS.get(orientation or 1)
    return image if method is None else image.transpose(Image.Transpose[method])


def stored_region(region: Region | None, width: int, height: int, orientation: int) -> Region:
    """Where a region of the displayed image lies in the stored one, whose size is given."""
    if region is None:
        return 0, 0, width, height
    left, top, right, bottom = _checked(region, *displayed_size(width, height, orientation))
    if orientation in _TRANSPOSES:
        left, top, right, bottom = top, left, bottom, right
    if orientation in _MIRRORS_X:
        left, right = width - right, width - left
    if orientation in _MIRRORS_Y:
        top, bottom = height - bottom, height - top
    return left, top, right, bottom


def reduction(region: Region, working_pixels: int) -> int:
    """The largest power of two by which the sides can be divided and leave `working_pixels`.

    JPEG offers such factors cheaply. Every format uses them, so that a picture gives nearly
    the same pixels however it was saved.
    """
    left, top, right, bottom = region
    width, height, factor = right - left, bottom - top, 1
    while width * height > 1:
        width, height = (width + 1) // 2, (height + 1) // 2
        if width * height < working_pixels:
            break
        factor *= 2
    return factor


def reduced_region(region: Region, factor: int) -> Region:
    """The pixels that a region touches once the image is reduced."""
    left, top, right, bottom = region
    return left // factor, top // factor, -(-right // factor), -(-bottom // factor)


def _checked(region: Region, width: int, height: int) -> Region:
    try:
        left, top, right, bottom = region
    except (TypeError, ValueError):
        numeric = False
    else:
        numeric = all(isinstance(edge, Real) for edge in region)
    if not numeric:
        raise UsageError(f"A region is four numbers (left, top, right, bottom), not {region!r}.")
    if not (0 <= left < right <= width and 0 <= top < bottom <= height):
        raise UsageError(
            f"The region {left},{top},{right},{bottom} is empty or not inside the {width}x{height} "
            "image; give left, top, right and bottom in its pixels."
        )
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)
