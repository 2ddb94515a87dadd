"""File bytes, PIL images and arrays to the sRGB pixels that a person would see."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import count, islice

import numpy as np
from PIL import Image

from cbir_dist.arrays import Array, Pixels
from cbir_dist.errors import BadImageError, UsageError
from cbir_dist.images import geometry, jpeg, loaders, pillow
from cbir_dist.images.colour_profiles import changes_colours, to_srgb
from cbir_dist.images.decoder_errors import blaming_the_file
from cbir_dist.images.exif import Exif, read_exif
from cbir_dist.images.flatten import flatten, image_from_array, split_alpha
from cbir_dist.images.formats import MAX_BYTES, MAX_PIXELS
from cbir_dist.images.geometry import Region as Region
from cbir_dist.images.memory import memory_needed as memory_needed
from cbir_dist.images.memory import telling_shortage_from_damage


@dataclass(frozen=True, eq=False)
class DecodedImage:
    #: A new, writable array.
    pixels: Pixels
    #: The whole original's size as displayed, that is, after EXIF rotation.
    width: int
    height: int
    #: By the camera's clock, which has no time zone.
    taken: datetime | None


def decode(data: bytes, working_pixels: int, region: Region | None = None) -> DecodedImage:
    """Decode a file of any supported format, whatever its name.

    The image is halved for as long as `working_pixels` remain, so the result has up to four
    times that area. `region` is (left, top, right, bottom) in the displayed original's pixels.
    Raises `BadImageError` when the bytes are at fault, and `MemoryError` when memory is short.
    """
    return decode_sizes(data, [working_pixels], region)[working_pixels]


def decode_sizes(
    data: bytes, areas: Collection[int], region: Region | None = None
) -> dict[int, DecodedImage]:
    """What `decode` gives for each of several `working_pixels`, from one decode.

    Only a JPEG is decoded again, where two areas have it scaled differently as it is decoded.
    """
    data = _checked(data)
    return telling_shortage_from_damage(data, lambda: _decode(data, areas, region))


def _decode(data: bytes, areas: Collection[int], region: Region | None) -> dict[int, DecodedImage]:
    if data.startswith(jpeg.SIGNATURE):
        header, scaled = jpeg.read_header(data), dict[int, Pixels]()
        return {area: _decode_jpeg(data, header, area, region, scaled) for area in areas}
    kind = loaders.identify(data)
    image = loaders.load(data, kind)
    # A TIFF file is its own EXIF block, and its loader has already turned it upright.
    exif = Exif(taken=read_exif(data).taken) if kind == "TIFF" else _exif_of(image)
    return {area: _decode_loaded(image, kind, exif, area, region) for area in areas}


def decode_object(
    image: Image.Image | Array, working_pixels: int, region: Region | None = None
) -> DecodedImage:
    """Like `decode`, for a PIL image or an array, which is left as it is.

    Arrays are grey, RGB or RGBA with channels last, of type bool, uint8, uint16 or float in 0..1.
    """
    if isinstance(image, np.ndarray):
        image = image_from_array(np.asarray(image))
    if not isinstance(image, Image.Image):
        raise UsageError(f"A {type(image).__name__} is not an image; give a PIL image or an array.")
    if 0 in image.size:
        raise UsageError("The image has no pixels; give one of at least 1x1.")
    if (data := pillow.unread_file(image)) is not None:
        return decode(data, working_pixels, region)
    kind = image.format or "image"
    with blaming_the_file(kind):
        image.load()
    return _decode_loaded(image, kind, _exif_of(image), working_pixels, region)


def frames(data: bytes) -> Iterator[Image.Image]:
    """Every frame or page of a file, one at a time: upright, full size, in sRGB as RGB or RGBA.

    The first is the one that `decode` reads. Previews inside the file are left out.
    Raises `BadImageError` on reaching a frame whose bytes are at fault.
    """
    data = _checked(data)
    remaining = _frames(data)

    def advance(done: int) -> Image.Image | None:
        nonlocal remaining
        try:
            return next(remaining, None)
        except Exception:
            # An error ends a generator, so a second try needs a new one at the same frame.
            remaining = islice(_frames(data), done, None)
            raise

    for done in count():
        if (frame := telling_shortage_from_damage(data, partial(advance, done))) is None:
            return
        yield frame


def _frames(data: bytes) -> Iterator[Image.Image]:
    if data.startswith(jpeg.SIGNATURE):
        for picture in jpeg.pictures(data):
            yield Image.fromarray(_decode(picture, [MAX_PIXELS], None)[MAX_PIXELS].pixels)
        return
    kind = loaders.identify(data)
    for image in loaders.load_frames(data, kind):
        with blaming_the_file(kind):
            colours, alpha = split_alpha(image)
        frame = to_srgb(colours, _metadata(image, "icc_profile"))
        if alpha is not None:
            frame.putalpha(alpha)
        frame = geometry.upright_image(frame, _exif_of(image).orientation)
        frame.info = {}  # the profile and the orientation must not be applied again
        yield frame


def _checked(data: bytes) -> bytes:
    if not data:
        raise BadImageError("empty file")
    if len(data) > MAX_BYTES:
        raise BadImageError(f"too large: {len(data):,} bytes, and the limit is {MAX_BYTES:,}")
    return bytes(data)


def _decode_jpeg(
    data: bytes,
    header: jpeg.Header,
    working_pixels: int,
    region: Region | None,
    scaled: dict[int, Pixels],
) -> DecodedImage:
    """`scaled` keeps the file's pixels at each scale, for the next call."""
    orientation, taken = read_exif(header.exif)
    stored = geometry.stored_region(region, header.width, header.height, orientation)
    factor = geometry.reduction(stored, working_pixels)
    while_decoding = min(factor, jpeg.MAX_REDUCTION)
    if while_decoding in scaled:
        pixels = scaled[while_decoding].copy()
    else:
        pixels = scaled[while_decoding] = jpeg.read_pixels(data, header, while_decoding)
    if region is not None:
        left, top, right, bottom = geometry.reduced_region(stored, while_decoding)
        pixels = pixels[top:bottom, left:right].copy()
    if factor > while_decoding or header.channels == 4 or changes_colours(header.profile):
        size = pixels.shape[1], pixels.shape[0]
        image = Image.frombytes("CMYK" if header.channels == 4 else "RGB", size, pixels.data)
        image = flatten(image, (0, 0, *size), factor // while_decoding)
        if header.channels == 1:
            image = image.convert("L")
        pixels = np.array(to_srgb(image, header.profile))
    width, height = geometry.displayed_size(header.width, header.height, orientation)
    return DecodedImage(geometry.upright(pixels, orientation), width, height, taken)


def _decode_loaded(
    image: Image.Image, kind: str, exif: Exif, working_pixels: int, region: Region | None
) -> DecodedImage:
    stored = geometry.stored_region(region, *image.size, exif.orientation)
    factor = geometry.reduction(stored, working_pixels)
    with blaming_the_file(kind):
        flat = flatten(image, stored, factor)
    pixels = np.array(to_srgb(flat, _metadata(image, "icc_profile")))
    width, height = geometry.displayed_size(*image.size, exif.orientation)
    return DecodedImage(geometry.upright(pixels, exif.orientation), width, height, exif.taken)


def _exif_of(image: Image.Image) -> Exif:
    return read_exif(_metadata(image, "exif"))


def _metadata(image: Image.Image, key: str) -> bytes:
    value = image.info.get(key)
    return value if isinstance(value, bytes) else b""
