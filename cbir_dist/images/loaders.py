"""Recognise every format but JPEG by its first bytes, and hand the file to its loader."""

import re
from collections.abc import Iterator
from importlib import import_module

from PIL import Image

from cbir_dist.errors import BadImageError
from cbir_dist.images import pillow
from cbir_dist.images.decoder_errors import blaming_the_file

#: In order of trial. AVIF and HEIF share a container, and AVIF names itself among the brands.
_SIGNATURES = {
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "GIF": rb"GIF8[79]a",
    "WebP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM.{13}\0\0\0",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1(....){1,6}?avi[fs])",
    "HEIF": rb"....ftyp(he[iv][cxms]|m[is]f1)",
}
_ANY_SIGNATURE = re.compile(
    b"|".join(b"(?P<%b>%b)" % (kind.encode(), start) for kind, start in _SIGNATURES.items()),
    re.DOTALL,
)
#: Formats that need more than Pillow's plugin. Each module has `load_frames` and `memory_needed`,
#: and is imported on first use.
_MODULES = {kind: f"cbir_dist.images.{kind.lower()}" for kind in ("WebP", "TIFF", "AVIF", "HEIF")}


def identify(data: bytes) -> str:
    found = _ANY_SIGNATURE.match(data)
    if found is None or found.lastgroup is None:
        raise BadImageError("not an image in a supported format")
    return found.lastgroup


def load(data: bytes, kind: str) -> Image.Image:
    """The first frame, or for HEIF the primary image, at full size."""
    return next(load_frames(data, kind))


def load_frames(data: bytes, kind: str) -> Iterator[Image.Image]:
    """Each frame at full size. An image is valid only until the next one is asked for."""
    if kind in _MODULES:
        images = import_module(_MODULES[kind]).load_frames(data)
    else:
        images = pillow.load_frames(data, kind)
    while True:
        with blaming_the_file(kind):
            image = next(images, None)
        if image is None:
            return
        yield image


def memory_needed(data: bytes) -> int:
    kind = identify(data)
    with blaming_the_file(kind):
        if kind in _MODULES:
            return int(import_module(_MODULES[kind]).memory_needed(data))
        image = pillow.open_image(data, kind)
        return image.width * image.height * pillow.bytes_per_pixel(image.mode) * 9 // 8
