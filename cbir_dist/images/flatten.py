"""From any of Pillow's modes, or an array, to a small opaque image of 8 bits a channel."""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from cbir_dist.arrays import Array
from cbir_dist.errors import UsageError
from cbir_dist.images import levels, pillow
from cbir_dist.images.geometry import Region

#: A colour with no channel below this is hard to see on white.
PALE = 220
#: Laid on white, pale art falls below `PALE` by at most this many levels on average.
MAX_DARKNESS = 3
#: Pale art may have darker details, of up to this share of its area.
_MAX_DETAIL = 0.1
#: Converting in bands of about this area avoids further full-size copies of a large image.
_BAND_PIXELS = 1 << 20
#: Pillow's fixed-point averages drift when a box is much wider than this.
_MAX_STEP = 64
_GREY_MODES = ("1", "L", "LA", "La")
#: Resampling and arithmetic leave floats slightly outside 0..1.
_FLOAT_SLACK = 0.01


def flatten(image: Image.Image, region: Region, factor: int) -> Image.Image:
    """The region as L, RGB or CMYK, averaged over boxes of `factor` pixels a side.

    Transparency shows white, or black if the picture would vanish on white.
    """
    image = _eight_bit(image)
    step = min(factor, _MAX_STEP)
    if image.mode in ("L", "RGB", "RGBX", "CMYK") and not image.has_transparency_data:
        flat = image.reduce(step, region)
        if flat.mode == "RGBX":
            flat = flat.convert("RGB")
    else:
        background = "black" if is_pale_art(image) else "white"
        bands = [_opaque(band, background).reduce(step) for band in _bands(image, region, step)]
        flat = Image.new(bands[0].mode, (bands[0].width, sum(band.height for band in bands)))
        for number, band in enumerate(bands):
            flat.paste(band, (0, number * bands[0].height))
    return flat if step == factor else flatten(flat, (0, 0, *flat.size), factor // step)


def split_alpha(image: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    """The colours as L, RGB or CMYK, and the alpha channel if there is one."""
    if not image.has_transparency_data:
        return flatten(image, (0, 0, *image.size), 1), None
    image = _with_alpha(_eight_bit(image))
    return image.convert(image.mode[:-1]), image.getchannel("A")


def is_pale_art(image: Image.Image) -> bool:
    """Whether the image is white or nearly so, with a shape that only its transparency shows."""
    if not image.has_transparency_data:
        return False
    image = _eight_bit(image)
    sample = image.resize((32, 32), Image.Resampling.NEAREST)
    if _darkness(sample) > 4 * MAX_DARKNESS * 32 * 32:
        return False  # a quick answer for most images
    darkness_left = MAX_DARKNESS * image.width * image.height
    # How many pixels have each alpha: among all, and among those of a pale colour.
    every, pale = np.zeros(256), np.zeros(256)
    for band in _bands(image, (0, 0, *image.size), 1):
        darkness_left -= _darkness(band)
        if darkness_left < 0:
            return False
        *colours, alpha = _with_alpha(band).split()
        is_pale = np.logical_and.reduce([np.asarray(colour) >= PALE for colour in colours])
        every += alpha.histogram()
        pale += alpha.histogram(Image.fromarray(is_pale))
    opacity = np.arange(256) / 255
    art, clear = pale @ opacity, every @ (1 - opacity)
    detail = (every - pale) @ opacity**2  # squared, to discount the fringe of a soft edge
    return bool(every[:128].any() and detail < _MAX_DETAIL * min(art, clear))


def image_from_array(array: Array) -> Image.Image:
    """Refuses an array whose layout or range would have to be guessed."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or array.size == 0:
        raise UsageError(
            f"An array of shape {array.shape} is not an image; give (height, width) or "
            "(height, width, channels) with 1, 3 (RGB) or 4 (RGBA) channels."
        )
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind == "f":
        if not (array.min() >= -_FLOAT_SLACK and array.max() <= 1 + _FLOAT_SLACK):
            raise UsageError(
                f"A float image must lie within 0..1, not {array.min():g}..{array.max():g}; "
                "rescale it, or convert it to uint8."
            )
        array = levels.scale(array, 0, 1)
    elif kind == "b":
        array = array * np.uint8(255)
    elif kind == "u" and size == 2:
        array = (array >> 8).astype(np.uint8)
    elif array.dtype != np.uint8:
        raise UsageError(
            f"White is undefined in an image of type {array.dtype}; convert it to uint8 (0..255), "
            "uint16 (0..65535) or float (0..1)."
        )
    return Image.fromarray(array)


def _bands(image: Image.Image, region: Region, step: int) -> Iterator[Image.Image]:
    left, top, right, bottom = region
    rows = max(_BAND_PIXELS // (right - left) // step, 1) * step
    for start in range(top, bottom, rows):
        yield pillow.crop(image, (left, start, right, min(start + rows, bottom)))


def _darkness(image: Image.Image) -> int:
    """By how many levels the pixels fall below `PALE` when laid on white, in sum."""
    counts = _opaque(image, "white").convert("L").histogram()
    return int(np.dot(counts[:PALE], np.arange(PALE, 0, -1)))


def _with_alpha(image: Image.Image) -> Image.Image:
    mode = "LA" if image.mode in _GREY_MODES else "RGBA"
    return image if image.mode == mode else image.convert(mode)


def _opaque(image: Image.Image, background: str) -> Image.Image:
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if not image.has_transparency_data:
        return image.convert(mode)
    image = _with_alpha(image)
    opaque = Image.new(mode, image.size, background)
    opaque.paste(image, mask=image)
    return opaque


def _eight_bit(image: Image.Image) -> Image.Image:
    """Grey that is deeper than 8 bits as L or LA. Pillow's own conversion would clip it."""
    if image.mode[0] not in "IF":
        return image
    tags = getattr(image, "tag_v2", {})
    inverted = tags.get(Base.PhotometricInterpretation) == 0  # a TIFF in which white is zero
    if image.mode.startswith("I;16"):
        top = 2.0 ** tags.get(Base.BitsPerSample, (16,))[0] - 1
        black, white = (top, 0.0) if inverted else (0.0, top)
        bands = _bands(image, (0, 0, *image.size), 1)
        grey = np.concatenate([levels.scale(np.asarray(band), black, white) for band in bands])
    else:
        grey = levels.stretch(np.asarray(image), tags.get(levels.NO_DATA_TAG), inverted=inverted)
    if "transparency" in image.info:
        grey = np.dstack([grey, (np.asarray(image) != image.info["transparency"]) * np.uint8(255)])
    return Image.fromarray(grey)
