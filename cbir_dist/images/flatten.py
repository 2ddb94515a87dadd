"""From any of Pillow's modes, or an array, to a small opaque image of 8 bits a channel."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from PIL import Image

from cbir_dist.arrays import Array
from cbir_dist.errors import UsageError
from cbir_dist.images.geometry import Region

#: Converting in bands of about this area avoids further full-size copies of a large image.
_BAND_PIXELS = 1 << 20
#: Pillow's fixed-point averages drift when a box is much wider than this.
_MAX_STEP = 64
_GREY_MODES = ("1", "L", "LA", "La")
_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0
#: Resampling and arithmetic leave floats slightly outside 0..1.
_FLOAT_SLACK = 0.01


def flatten(image: Image.Image, region: Region, factor: int) -> Image.Image:
    """The region as L, RGB or CMYK on white, averaged over boxes of `factor` pixels a side."""
    step = min(factor, _MAX_STEP)
    if image.mode in ("L", "RGB", "CMYK") and not image.has_transparency_data:
        flat = image.reduce(step, region)
    else:
        convert = _grey_scaler(image) if image.mode[0] in "IF" else _on_white
        bands = [convert(band).reduce(step) for band in _bands(image, region, step)]
        flat = Image.new(bands[0].mode, (bands[0].width, sum(band.height for band in bands)))
        for number, band in enumerate(bands):
            flat.paste(band, (0, number * bands[0].height))
    return flat if step == factor else flatten(flat, (0, 0, *flat.size), factor // step)


def split_alpha(image: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    """The colours as L, RGB or CMYK, and the alpha channel if there is one."""
    if image.mode[0] in "IF" or not image.has_transparency_data:
        return flatten(image, (0, 0, *image.size), 1), None
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    image = image.convert(mode + "A")
    return image.convert(mode), image.getchannel("A")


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
        array = _to_bytes(array, 0, 1)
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
        yield image.crop((left, start, right, min(start + rows, bottom)))


def _on_white(image: Image.Image) -> Image.Image:
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if not image.has_transparency_data:
        return image.convert(mode)
    image = image.convert(mode + "A")
    white = Image.new(mode, image.size, "white")
    white.paste(image, mask=image)
    return white


def _grey_scaler(image: Image.Image) -> Callable[[Image.Image], Image.Image]:
    """For grey deeper than 8 bits, which Pillow's own conversion would clip."""
    tags = getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16"):
        black, white = 0.0, 2.0 ** tags.get(_BITS_PER_SAMPLE, (16,))[0] - 1
    else:
        black, white = _range_shown(image)
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        black, white = white, black
    return partial(_scaled_grey, black=black, white=white)


def _range_shown(image: Image.Image) -> tuple[float, float]:
    """Floats and 32-bit integers fix no white: show 0..1, widened to hold every value."""
    black, white = 0.0, 1.0
    for band in _bands(image, (0, 0, *image.size), 1):
        values = np.asarray(band)
        values = values[np.isfinite(values)]
        black = min(black, float(values.min(initial=0)))
        white = max(white, float(values.max(initial=0)))
    return black, white


def _scaled_grey(image: Image.Image, black: float, white: float) -> Image.Image:
    values = np.asarray(image)
    grey = _to_bytes(values, black, white)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _to_bytes(values: Array, black: float, white: float) -> Array:
    scale = 255 / (white - black)
    with np.errstate(invalid="ignore"):
        levels = values.astype(np.float32) * scale + (0.5 - black * scale)
    result: Array = np.fmin(np.fmax(levels, 0), 255).astype(np.uint8)  # NaN becomes black
    return result
