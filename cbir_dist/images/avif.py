"""AVIF, through Pillow, which reports the file's rotation and mirroring but not its crop."""

import math
import struct
from collections.abc import Iterator
from fractions import Fraction

from PIL import Image

from cbir_dist.images import geometry, pillow
from cbir_dist.images.geometry import Region

#: The EXIF orientation that equals each value of a rotation or mirror property.
_ORIENTATIONS = {b"irot": (1, 8, 3, 6), b"imir": (4, 2)}


def load_frames(data: bytes) -> Iterator[Image.Image]:
    for image in pillow.load_frames(data, "AVIF"):
        region = crop(data, *image.size)
        yield image if region is None else pillow.crop(image, region)


def memory_needed(data: bytes) -> int:
    image = pillow.open_image(data, "AVIF")
    return image.width * image.height * (15 if image.has_transparency_data else 12)


def crop(data: bytes, width: int, height: int) -> Region | None:
    """The part of the stored image to show, or None for all. An invalid crop is ignored."""
    turns: list[tuple[int, int, int]] = []
    try:
        for name, body in _primary_properties(memoryview(data)):
            if name == b"clap":
                region = _clean_aperture(body, width, height)
                for turn in reversed(turns):
                    region = region and geometry.stored_region(region, *turn)
                return region
            if choices := _ORIENTATIONS.get(name):
                orientation = choices[body[0] % len(choices)]
                turns.append((width, height, orientation))
                width, height = geometry.displayed_size(width, height, orientation)
    except (LookupError, struct.error, ZeroDivisionError):
        pass
    return None


def _clean_aperture(body: memoryview, width: int, height: int) -> Region | None:
    """The box holds four fractions: the crop's size, and its offset from the image's centre."""
    numbers = struct.unpack_from(">4IiIiI", body)
    new_width, new_height, x, y = map(Fraction, numbers[::2], numbers[1::2])
    left = math.floor(x + (width - new_width + 1) / 2)  # half a pixel is rounded up
    top = math.floor(y + (height - new_height + 1) / 2)
    region = left, top, left + round(new_width), top + round(new_height)
    inside = 0 <= left < region[2] <= width and 0 <= top < region[3] <= height
    return region if inside and region != (0, 0, width, height) else None


def _primary_properties(file: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """The properties of the primary item, in the order in which they apply (ISO/IEC 23008-12)."""
    box = next((body for name, body in _boxes(file) if name == b"meta"), file[:0])
    meta = dict(_boxes(box[4:]))
    primary = int.from_bytes(meta[b"pitm"][4:])
    properties = list(_boxes(dict(_boxes(meta[b"iprp"]))[b"ipco"]))
    for name, table in _boxes(meta[b"iprp"]):
        if name != b"ipma":
            continue
        id_bytes, index_bytes = 4 if table[0] else 2, 2 if table[3] & 1 else 1
        start = 8
        while start < len(table):
            first = start + id_bytes + 1
            end = first + table[first - 1] * index_bytes
            if int.from_bytes(table[start : first - 1]) == primary:
                for at in range(first, end, index_bytes):
                    # The top bit marks a property as essential. The rest counts from 1.
                    entry = int.from_bytes(table[at : at + index_bytes])
                    if index := entry % 2 ** (8 * index_bytes - 1):
                        yield properties[index - 1]
            start = end


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= 8:
        length, name = struct.unpack_from(">I4s", data)
        header = 16 if length == 1 else 8
        length = int.from_bytes(data[8:16]) if length == 1 else length or len(data)
        if length < header:
            return
        yield name, data[header:length]
        data = data[length:]
