"""Orientation and capture time from EXIF, and the list of pictures in a multi-picture JPEG.

This runs for every file, so it reads only these tags, where Pillow's reader would parse them all.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

PREFIX = b"Exif\0\0"

_ORIENTATION, _EXIF_DIRECTORY, _TAKEN, _DIGITISED = 0x0112, 0x8769, 0x9003, 0x9004
#: Tags of the Multi-Picture Format (CIPA DC-007), and its class of pictures that are previews.
_PICTURE_COUNT, _PICTURE_LIST, _PREVIEW_CLASS = 0xB001, 0xB002, 1
_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_SHORT = 3
_TIME = re.compile(rb"(\d{4})\D(\d\d)\D(\d\d)\D(\d\d)\D(\d\d)\D(\d\d)")


class Exif(NamedTuple):
    #: 1 to 8: how the stored pixels are turned and mirrored for display.
    orientation: int = 1
    taken: datetime | None = None


def read_exif(block: bytes) -> Exif:
    """Read an EXIF block or a whole TIFF file. What is damaged counts as absent."""
    while block.startswith(PREFIX):  # some writers repeat it
        block = block[len(PREFIX) :]
    order, main = _first_directory(block)
    if not main:
        return Exif()
    orientation = main.get(_ORIENTATION, 1)
    details = _directory(block, order, main[_EXIF_DIRECTORY]) if _EXIF_DIRECTORY in main else main
    return Exif(
        orientation if 1 <= orientation <= 8 else 1,
        _time(block, details.get(_TAKEN)) or _time(block, details.get(_DIGITISED)),
    )


def further_pictures(block: bytes) -> Iterator[tuple[int, int]]:
    """Offset from this Multi-Picture block, and length, of each later picture but previews."""
    order, tags = _first_directory(block)
    entries = block[tags.get(_PICTURE_LIST, len(block)) :]
    for number in range(1, min(tags.get(_PICTURE_COUNT, 0), len(entries) // 16)):
        attributes, length, offset = struct.unpack_from(order + "3I", entries, 16 * number)
        if (attributes >> 16) & 0xFF != _PREVIEW_CLASS:
            yield offset, length


def _first_directory(block: bytes) -> tuple[str, dict[int, int]]:
    """The block's byte order, and its tags: none if it does not start as a TIFF file does."""
    order = _BYTE_ORDERS.get(block[:4])
    if order is None or len(block) < 8:
        return "", {}
    return order, _directory(block, order, struct.unpack_from(order + "I", block, 4)[0])


def _directory(block: bytes, order: str, offset: int) -> dict[int, int]:
    """Each tag's value if it is one number, else the value's offset."""
    if offset + 2 > len(block):
        return {}
    (count,) = struct.unpack_from(order + "H", block, offset)
    count = min(count, (len(block) - offset - 2) // 12)
    entries = struct.iter_unpack(order + "HH4xI", block[offset + 2 : offset + 2 + 12 * count])
    shift = 16 if order == ">" else 0  # a short fills the first half of its field
    return {
        tag: (value >> shift) & 0xFFFF if kind == _SHORT else value for tag, kind, value in entries
    }


def _time(block: bytes, offset: int | None) -> datetime | None:
    if offset is not None and (match := _TIME.match(block, offset)):
        year, month, day, hour, minute, second = map(int, match.groups())
        with suppress(ValueError):  # a camera whose clock was never set writes zeros
            return datetime(year, month, day, hour, minute, second)
    return None
