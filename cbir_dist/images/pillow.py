"""Pillow under our own limits, with no change to its settings or classes.

A file is opened by a subclass of the one plugin for its format, so no other plugin ever sees it.
Every use of Pillow's internals in reading a file is here, and `test_pillow.py` tests each.
"""

import io
import struct
from collections.abc import Iterator
from functools import cache
from itertools import count
from pkgutil import resolve_name
from types import FunctionType
from typing import Any

from PIL import Image, ImageFile

from cbir_dist.errors import CbirError, UsageError
from cbir_dist.images.formats import MAX_BYTES, MAX_PIXELS, check_size
from cbir_dist.images.geometry import Region

#: Each format's class, and the optional part of Pillow that it needs.
_PLUGINS = {
    "JPEG": ("PIL.JpegImagePlugin:JpegImageFile", "jpg"),
    "PNG": ("PIL.PngImagePlugin:PngImageFile", "zlib"),
    "GIF": ("PIL.GifImagePlugin:GifImageFile", "pil"),
    "WebP": ("PIL.WebPImagePlugin:WebPImageFile", "webp"),
    "TIFF": ("PIL.TiffImagePlugin:TiffImageFile", "libtiff"),
    "BMP": ("PIL.BmpImagePlugin:BmpImageFile", "pil"),
    "AVIF": ("PIL.AvifImagePlugin:AvifImageFile", "avif"),
}
#: The names in `PIL.Image` through which a plugin applies Pillow's size limit.
_LIMIT_NAMES = {"MAX_IMAGE_PIXELS", "_decompression_bomb_check"}


class MemoryFile(io.BytesIO):
    """Pillow finds a file's length with `getbuffer`, for which a `BytesIO` copies all its bytes."""

    def getbuffer(self) -> memoryview:
        return memoryview(self.getvalue())


@cache
def require_feature(name: str) -> None:
    """Raise `CbirError` if Pillow was built without this codec, so that no file is blamed."""
    from PIL import features

    if not features.check(name):
        raise CbirError(
            f"This build of Pillow lacks {name}; "
            "run `pip install --force-reinstall --only-binary :all: pillow`."
        )


def open_image(data: bytes, kind: str) -> ImageFile.ImageFile:
    """Read the header. Raises `BadImageError` for a size that is past our limits."""
    return open_file(MemoryFile(data), kind)


def open_file(file: MemoryFile, kind: str) -> ImageFile.ImageFile:
    """Like `open_image`, for a caller that edits the bytes between one opening and the next."""
    require_feature(_PLUGINS[kind][1])
    return _strict_plugin(kind)(file)


def load_frames(data: bytes, kind: str) -> Iterator[Image.Image]:
    """Each frame, in one image object that the next frame overwrites."""
    image = open_image(data, kind)
    for number in count(1):
        image.load()
        yield image
        if number >= getattr(image, "n_frames", 1):
            return
        image.seek(number)


def crop(image: Image.Image, region: Region) -> Image.Image:
    """Like `Image.crop`, which would apply Pillow's size limit to an image that has passed ours."""
    left, top, right, bottom = region
    size = right - left, bottom - top
    if size[0] * size[1] <= (Image.MAX_IMAGE_PIXELS or 0):
        return image.crop(region)
    return image.resize(size, Image.Resampling.NEAREST, region)


def bytes_per_pixel(mode: str) -> int:
    """Pillow stores every mode of several channels in four bytes."""
    return 1 if mode in ("1", "L", "P") else 2 if mode.startswith("I;16") else 4


def unread_file(image: Image.Image) -> bytes | None:
    """The file of a JPEG, TIFF or AVIF image that is opened but not yet loaded.

    For these formats Pillow's pixels can differ from those of `decode`.
    """
    if not isinstance(image, ImageFile.ImageFile) or not _is_unread(image):
        return None
    if image.fp is None:
        raise UsageError("The image's file was closed before it was read; query while it is open.")
    if image.format not in ("JPEG", "MPO", "TIFF", "AVIF") or image.fp.closed:
        return None
    if image.decoderconfig or image.tell():
        return None  # the caller has reduced it with `draft`, or chosen a later frame
    position = image.fp.tell()
    image.fp.seek(0)
    data = image.fp.read(MAX_BYTES + 1)
    image.fp.seek(position)
    return data


def _is_unread(image: Any) -> bool:
    if image.format != "AVIF":
        return bool(image.tile)
    # An animation lets go of its file when any frame is read, and can still give the others.
    return image._im is None and not (image.is_animated and image.fp is None)


class _ImageWithOurLimits:
    """Stands in for the module `PIL.Image`, in our copies of a plugin's functions."""

    MAX_IMAGE_PIXELS = 2 * MAX_PIXELS  # AVIF's decoder is given half

    def _decompression_bomb_check(self, size: tuple[int, int], **_: object) -> None:
        check_size(*size)

    def __getattr__(self, name: str) -> Any:
        return getattr(Image, name)


def _with_our_settings(function: Any) -> Any:
    """A copy of a plugin's function if it reads a setting that we replace, or else the original."""
    used = function.__code__.co_names if isinstance(function, FunctionType) else ()
    ours: dict[str, object] = {}
    if _LIMIT_NAMES.intersection(used):
        module = _ImageWithOurLimits()
        ours |= {"Image": module, "_decompression_bomb_check": module._decompression_bomb_check}
    if "MARKER" in used:  # JPEG's table of markers, each with its handler
        markers = function.__globals__["MARKER"].items()
        ours["MARKER"] = {code: tuple(map(_with_our_settings, row)) for code, row in markers}
    if "LOADING_STRATEGY" in used:  # GIF's functions must agree on it
        ours["LOADING_STRATEGY"] = function.__globals__["LoadingStrategy"].RGB_AFTER_FIRST
    if not ours:
        return function
    code, defaults, closure = function.__code__, function.__defaults__, function.__closure__
    copy = FunctionType(code, function.__globals__ | ours, None, defaults, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@cache
def _strict_plugin(kind: str) -> type[ImageFile.ImageFile]:
    plugin: Any = resolve_name(_PLUGINS[kind][0])

    class Strict(plugin):  # type: ignore[misc]
        def __setattr__(self, name: str, value: Any) -> None:
            """Plugins set the size before they allocate, which some do while still opening."""
            if name == "_size":
                check_size(*value)
            super().__setattr__(name, value)

        def load_read(self, length: int) -> bytes:
            """Fail at the end of the data, even if a program has set `LOAD_TRUNCATED_IMAGES`."""
            try:
                data: bytes = super().load_read(length) if kind == "PNG" else self.fp.read(length)
            except (IndexError, struct.error):
                data = b""
            if not data:
                raise EOFError
            return data

    for name, member in (vars(plugin) | {"_crop": plugin._crop}).items():  # animations crop frames
        if (ours := _with_our_settings(member)) is not member:
            setattr(Strict, name, ours)
    return Strict
