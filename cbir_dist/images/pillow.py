"""Pillow under our own limits, with no change to its settings or classes.

A file is opened by a subclass of the one plugin for its format, so no other plugin ever sees it.
Every use of Pillow's internals in reading a file is here, and `test_pillow.py` tests each.
"""

import struct
from collections.abc import Iterator
from functools import cache
from itertools import count
from pkgutil import resolve_name
from typing import IO, Any

from PIL import Image, ImageFile

from cbir_dist.errors import CbirError, UsageError
from cbir_dist.images.formats import MAX_BYTES, check_size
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
_TIFF_WIDTH, _TIFF_HEIGHT = 256, 257


@cache
def require_feature(name: str) -> None:
    """Raise `CbirError` if Pillow was built without this codec, so that no file is blamed."""
    from PIL import features

    if not features.check(name):
        raise CbirError(
            f"This build of Pillow lacks {name}; "
            "run `pip install --force-reinstall --only-binary :all: pillow`."
        )


def open_image(file: IO[bytes], kind: str) -> ImageFile.ImageFile:
    """Read the header. Raises `BadImageError` for a size that is past our limits."""
    require_feature(_PLUGINS[kind][1])
    return _strict_plugin(kind)(file)


def load_frames(file: IO[bytes], kind: str) -> Iterator[Image.Image]:
    """Each frame, in one image object that the next frame overwrites."""
    image = open_image(file, kind)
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
    if not isinstance(image, ImageFile.ImageFile) or not image.tile:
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


@cache
def _strict_plugin(kind: str) -> type[ImageFile.ImageFile]:
    plugin: Any = resolve_name(_PLUGINS[kind][0])

    class Strict(plugin):  # type: ignore[misc]
        def __setattr__(self, name: str, value: Any) -> None:
            """Plugins set the size before they allocate, which some do while still opening."""
            if name == "_size":
                check_size(*value)
            super().__setattr__(name, value)

        def load_prepare(self) -> None:
            """Allocate a TIFF's pixels here, as its plugin would apply Pillow's size limit."""
            if kind == "TIFF" and self._im is None:
                stored = self.tag_v2[_TIFF_WIDTH], self.tag_v2[_TIFF_HEIGHT]
                self.im = Image.new(self.mode, stored).im
            super().load_prepare()

        def load_read(self, length: int) -> bytes:
            """Fail at the end of the data, even if a program has set `LOAD_TRUNCATED_IMAGES`."""
            try:
                data: bytes = super().load_read(length) if kind == "PNG" else self.fp.read(length)
            except (IndexError, struct.error):
                data = b""
            if not data:
                raise EOFError
            return data

    return Strict
