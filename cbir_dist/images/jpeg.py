"""JPEG through libjpeg-turbo, which can reduce an image while decoding it."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import simplejpeg

from cbir_dist.arrays import Array
from cbir_dist.errors import BadImageError
from cbir_dist.images import exif, pillow
from cbir_dist.images.decoder_errors import blaming_the_file
from cbir_dist.images.formats import check_size

SIGNATURE = b"\xff\xd8\xff"
MAX_REDUCTION = 8

# Markers, from ITU-T T.81, table B.1.
_APP0, _APP1, _APP2, _APP14, _SCAN = 0xE0, 0xE1, 0xE2, 0xEE, 0xDA
_SEQUENTIAL, _PROGRESSIVE = {0xC0, 0xC1, 0xC9}, {0xC2, 0xCA}
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_TABLES = {0xC4, 0xCC, 0xDB, 0xDD}
#: A marker that has a length, or the end of the image.
_SEGMENT = re.compile(rb"\xff(?:([\xc0-\xcf\xda-\xfe])..|\xd9)", re.DOTALL)
_ICC_PREFIX = b"ICC_PROFILE\0"
_MULTI_PICTURE_PREFIX = b"MPF\0"
_PLAIN_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
#: Encoders write about ten. Each costs a pass over the image, so thousands would stall a worker.
_MAX_SCANS = 256
#: A block of 64 pixels takes at least one bit, so a file this small holds under 17 megapixels.
_SMALL_FILE = 1 << 15
#: libjpeg's messages for missing data, and for faults that Pillow can decode in spite of.
_TRUNCATED = re.compile("premature end", re.IGNORECASE)
_UNTIDY_OR_UNUSUAL = re.compile("extraneous bytes|subsampling|SOS parameters", re.IGNORECASE)


@dataclass(slots=True)
class Header:
    width: int = 0
    height: int = 0
    channels: int = 0
    progressive: bool = False
    exif: bytes = b""
    profile: bytes = b""
    #: Marker, start and end of each segment, up to the header of the first scan.
    segments: list[tuple[int, int, int]] = field(default_factory=list)


def read_header(data: bytes) -> Header:
    header = Header()
    profile_parts = []
    marker, end = 0, 2
    while marker != _SCAN:
        found = _SEGMENT.search(data, end)
        if found is None:
            raise BadImageError("truncated JPEG")
        if found[1] is None:
            raise BadImageError("damaged JPEG: it holds no pixels")
        start, body = found.span()
        marker = data[start + 1]
        end = max(start + 2 + (data[start + 2] << 8 | data[start + 3]), body)
        if end > len(data):
            raise BadImageError("truncated JPEG")
        header.segments.append((marker, start, end))
        if marker == _APP1 and not header.exif and data.startswith(exif.PREFIX, body):
            header.exif = data[body + len(exif.PREFIX) : end]
        elif marker == _APP2 and data.startswith(_ICC_PREFIX, body):
            profile_parts.append(data[body + len(_ICC_PREFIX) : end])  # number, total, bytes
        elif marker in _FRAMES and not header.channels:
            _read_frame(header, marker, data[body:end])
    if not (header.width and header.height and header.channels in (1, 3, 4)):
        raise BadImageError("damaged JPEG: its header gives no usable size")
    check_size(header.width, header.height)
    if header.progressive and data.count(b"\xff\xda\x00", end) > _MAX_SCANS:
        raise BadImageError(f"too large: a JPEG with over {_MAX_SCANS} scans")
    header.profile = b"".join([part[2:] for part in sorted(profile_parts)])
    return header


def pictures(data: bytes) -> Iterator[bytes]:
    """The file, then each further JPEG that it holds, such as the other half of a stereo pair."""
    yield data
    for marker, start, end in read_header(data).segments:
        if marker == _APP2 and data.startswith(_MULTI_PICTURE_PREFIX, start + 4):
            block = start + 4 + len(_MULTI_PICTURE_PREFIX)
            for offset, length in exif.further_pictures(data[block:end]):
                # Editors drop the further pictures and leave their list behind.
                if data.startswith(SIGNATURE, block + offset):
                    yield data[block + offset : block + offset + length]
            return


def memory_needed(data: bytes) -> int:
    """A JPEG of several scans keeps two bytes for each sample until the last scan is read."""
    if len(data) < _SMALL_FILE:
        return 64 * len(data)  # a guess: reading the header would slow thumbnails by 4%
    header = read_header(data)
    area = header.width * header.height
    reduced = min(area, max(area // MAX_REDUCTION**2, 1 << 18))
    return 12 * reduced + (0 if _has_one_scan(data, header) else 2 * header.channels * area)


def read_pixels(data: bytes, header: Header, reduction: int) -> Array:
    """RGB, or CMYK if the file has four channels, with sides divided by 1, 2, 4 or 8."""
    try:
        return _read_strictly(data, header, reduction)
    except ValueError:
        pass
    # libjpeg reports only its first complaint, so a harmless one could hide a truncation.
    # Remove the harmless faults from the header, and try again.
    only_scan = _has_one_scan(data, header)
    data = _tidied(data, header)
    try:
        # A file that lacks only its end marker passes here. One that lacks pixels does not.
        return _read_strictly(data + b"\xff\xd9" if only_scan else data, header, reduction)
    except ValueError as error:
        complaint = str(error)
    if "memory" in complaint.lower():
        raise MemoryError(complaint)
    if _TRUNCATED.search(complaint):
        raise BadImageError("truncated JPEG")
    if not _UNTIDY_OR_UNUSUAL.search(complaint):
        raise BadImageError(f"damaged JPEG: {complaint}")
    return _read_leniently(data, header, reduction)


def _has_one_scan(data: bytes, header: Header) -> bool:
    _, scan, _ = header.segments[-1]
    return not header.progressive and data.startswith(bytes([header.channels]), scan + 4)


def _read_frame(header: Header, marker: int, body: bytes) -> None:
    if len(body) < 6:
        raise BadImageError("damaged JPEG: its frame header is too short")
    bits, header.height, header.width, header.channels = struct.unpack_from(">BHHB", body)
    header.progressive = marker in _PROGRESSIVE
    if bits != 8 or not (header.progressive or marker in _SEQUENTIAL):
        raise BadImageError("unsupported JPEG: lossless, hierarchical or not 8-bit")


def _read_strictly(data: bytes, header: Header, reduction: int) -> Array:
    height, width = -(-header.height // reduction), -(-header.width // reduction)
    pixels: Array = simplejpeg.decode_jpeg(
        data, "CMYK" if header.channels == 4 else "RGB", min_height=height, min_width=width
    )
    return np.invert(pixels) if header.channels == 4 else pixels  # Adobe stores ink inverted


def _read_leniently(data: bytes, header: Header, reduction: int) -> Array:
    """Decode with Pillow, which accepts stray bytes and any chroma layout, but no missing scan."""
    with blaming_the_file("JPEG"):
        image = pillow.open_image(data, "JPEG")
        size = max(header.width // reduction, 1), max(header.height // reduction, 1)
        drafted = image.draft(None, size)  # the mode, and the exact box of the reduced image
        image.load()
        # `draft` reduces by less than was asked if a side is shorter than the reduction.
        remaining = round(reduction * drafted[1][2] / header.width) if drafted else reduction
        return np.array(image.reduce(remaining).convert("CMYK" if header.channels == 4 else "RGB"))


def _tidied(data: bytes, header: Header) -> bytes:
    """The file without its metadata, and with common, harmless faults of the header corrected."""
    parts = [data[:2]]
    for marker, start, end in header.segments:
        segment = data[start:end]
        if marker == _APP0 and segment.startswith(b"JFIF\0", 4):
            parts.append(_PLAIN_JFIF)
        elif marker == _APP14 and segment.startswith(b"Adobe", 4):
            # An unknown colour transform means the usual one: YCbCr, or YCCK.
            usual = b"\2" if header.channels == 4 else b"\1"
            parts.append(segment[:15] + usual + segment[16:] if any(segment[15:16]) else segment)
        elif marker == _SCAN and not header.progressive:
            parts.append(segment[:-3] + b"\x00\x3f\x00")  # unused fields, which some phones zero
        elif marker in _FRAMES or marker in _TABLES or marker == _SCAN:
            parts.append(segment)
    return b"".join([*parts, data[header.segments[-1][2] :]])
