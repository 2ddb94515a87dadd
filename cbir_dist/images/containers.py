"""Recognise and load every format but JPEG. No other plugin of Pillow's ever sees a file."""

import io
import re
from collections.abc import Iterator
from pkgutil import resolve_name

from PIL import Image

from cbir_dist.errors import BadImageError, CbirError
from cbir_dist.images.formats import check_size, require_feature
from cbir_dist.images.isolation import isolated_pillow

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
#: Each format's class, and the optional part of Pillow that it needs.
_PLUGINS = {
    "PNG": ("PIL.PngImagePlugin:PngImageFile", "zlib"),
    "GIF": ("PIL.GifImagePlugin:GifImageFile", "pil"),
    "WebP": ("PIL.WebPImagePlugin:WebPImageFile", "webp"),
    "TIFF": ("PIL.TiffImagePlugin:TiffImageFile", "libtiff"),
    "BMP": ("PIL.BmpImagePlugin:BmpImageFile", "pil"),
    "AVIF": ("PIL.AvifImagePlugin:AvifImageFile", "avif"),
}
#: An item's type or content type, in each version of HEIF's `infe` box.
_HEIF_ITEM_TYPE = re.compile(
    rb"infe(?<=\0\0..infe)(?:[\0\1].{7}[^\0]*\0([^\0]*)"
    rb"|(?:\x02.{7}|\x03.{9})(?:mime[^\0]*\0([^\0]*)|(....)))",
    re.DOTALL,
)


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
    if kind == "HEIF":
        yield from _load_heif(data)
        return
    plugin, feature = _PLUGINS[kind]
    require_feature(feature)
    if kind == "WebP" and int.from_bytes(data[4:8], "little") + 7 > len(data):
        raise BadImageError("truncated WebP")  # libwebp would not say why it fails
    with isolated_pillow(kind):
        image: Image.Image = resolve_name(plugin)(io.BytesIO(data))
        check_size(*image.size)
        image.load()
    yield image
    with isolated_pillow(kind):
        count = getattr(image, "n_frames", 1)
    for number in range(1, count):
        with isolated_pillow(kind):
            image.seek(number)
            if getattr(image, "tag_v2", {}).get(254, 0) & 0b101:  # a TIFF's preview or mask
                continue
            check_size(*image.size)
            image.load()
        yield image


def _load_heif(data: bytes) -> Iterator[Image.Image]:
    try:
        import pi_heif

        pi_heif.libheif_version()  # the package defers the failure of its compiled part
    except ImportError as error:
        raise CbirError("HEIC files need a decoder; run `pip install pi-heif`.") from error
    # pi-heif 1.4 crashes the process when one of these is not valid UTF-8.
    if not all(b"".join(types).isascii() for types in _HEIF_ITEM_TYPE.findall(data)):
        raise BadImageError("damaged HEIF: an item's type is not text")
    with isolated_pillow("HEIF"):
        file = pi_heif.open_heif(io.BytesIO(data), remove_stride=False)
    for number in sorted(range(len(file)), key=lambda number: number != file.primary_index):
        with isolated_pillow("HEIF"):
            check_size(*file[number].size)
            # libheif turns the image upright, and `to_pillow` resets the EXIF orientation to match.
            image: Image.Image = file[number].to_pillow()
        yield image
