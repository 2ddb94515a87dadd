"""WebP. A still image goes straight to libwebp, as Pillow would hold four copies of it."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from PIL import Image

from cbir_dist.errors import BadImageError
from cbir_dist.images import pillow
from cbir_dist.images.formats import check_size

_ANIMATION, _EXIF, _ALPHA, _PROFILE = 0x02, 0x08, 0x10, 0x20  # flags in the VP8X chunk
_METADATA = {b"ICCP": (_PROFILE, "icc_profile"), b"EXIF": (_EXIF, "exif")}


class Header(NamedTuple):
    width: int
    height: int
    flags: int


def load_frames(data: bytes) -> Iterator[Image.Image]:
    width, height, flags = _read_header(data)
    if flags & _ANIMATION:
        yield from pillow.load_frames(data, "WebP")
        return
    import imagecodecs

    pixels = imagecodecs.webp_decode(data, hasalpha=True)
    mode = "RGBA" if flags & _ALPHA or pixels[:, :, 3].min() < 255 else "RGBX"
    image = Image.frombuffer(mode, (width, height), pixels, "raw", mode, 0, 1)
    for name, body in _chunks(data):
        flag, key = _METADATA.get(name, (0, ""))
        if flags & flag:
            image.info.setdefault(key, data[body])
    yield image


def memory_needed(data: bytes) -> int:
    width, height, flags = _read_header(data)
    if flags & _ANIMATION:
        return width * height * 17
    lossless = any(name in (b"VP8L", b"ALPH") for name, _ in _chunks(data))
    return width * height * (9 if lossless else 5)


def _read_header(data: bytes) -> Header:
    """See RFC 9649, section 2."""
    if int.from_bytes(data[4:8], "little") + 7 > len(data):
        raise BadImageError("truncated WebP")  # libwebp would not say why it fails
    if data[12:16] == b"VP8X":
        width, height = (int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
        flags = data[20]
    elif data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        width, height, flags = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1, 0
    elif data[12:16] == b"VP8 ":
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
        flags = 0
    else:
        raise BadImageError("damaged WebP: it has no header")
    check_size(width, height)
    return Header(width, height, flags)


def _chunks(data: bytes) -> Iterator[tuple[bytes, slice]]:
    start = 12
    while start + 8 <= len(data):
        name, length = struct.unpack_from("<4sI", data, start)
        yield name, slice(start + 8, start + 8 + length)
        start += 8 + length + length % 2
