"""Open a file with the one Pillow plugin for its format. No other plugin ever sees it."""

from collections.abc import Iterator
from itertools import count
from pkgutil import resolve_name
from typing import IO

from PIL import Image, ImageFile

from cbir_dist.images.formats import check_size, require_feature

#: Each format's class, and the optional part of Pillow that it needs.
_PLUGINS = {
    "PNG": ("PIL.PngImagePlugin:PngImageFile", "zlib"),
    "GIF": ("PIL.GifImagePlugin:GifImageFile", "pil"),
    "WebP": ("PIL.WebPImagePlugin:WebPImageFile", "webp"),
    "TIFF": ("PIL.TiffImagePlugin:TiffImageFile", "libtiff"),
    "BMP": ("PIL.BmpImagePlugin:BmpImageFile", "pil"),
    "AVIF": ("PIL.AvifImagePlugin:AvifImageFile", "avif"),
}


def open_image(file: IO[bytes], kind: str) -> ImageFile.ImageFile:
    """Read the header, and check the size against our limits."""
    plugin, feature = _PLUGINS[kind]
    require_feature(feature)
    image: ImageFile.ImageFile = resolve_name(plugin)(file)
    check_size(*image.size)
    return image


def load_frames(file: IO[bytes], kind: str) -> Iterator[Image.Image]:
    """Each frame, in one image object that the next frame overwrites."""
    image = open_image(file, kind)
    for number in count(1):
        image.load()
        yield image
        if number >= getattr(image, "n_frames", 1):
            return
        image.seek(number)
        check_size(*image.size)


def bytes_per_pixel(mode: str) -> int:
    """Pillow stores every mode of several channels in four bytes."""
    return 1 if mode in ("1", "L", "P") else 2 if mode.startswith("I;16") else 4
