"""A decoded file: all its frames, and what their pixels do not say of how it was saved."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import xxhash
from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.JpegImagePlugin import get_sampling
from tifffile import EXTRASAMPLE, TiffFile

from cbir_dist.analysis.duplicates.comparison import difference
from cbir_dist.analysis.duplicates.reasons import Reason
from cbir_dist.arrays import Array
from cbir_dist.images import jpeg, loaders, pillow
from cbir_dist.images.decode import frames

_SIDE = 64
THUMBNAIL_BYTES = _SIDE**2 + 2 * (_SIDE // 2) ** 2
#: Frames that take more than this are decoded again whenever they are needed.
_HELD_BYTES = 100 << 20
_PNG_DEPTH = 24
_JPEG_SIDE = 65_500
_HEADER_BYTES = 1 << 18
_EXIF = re.compile(rb"Exif\0\0(II\*\0|MM\0\*)")
#: The box that gives an AVIF or HEIC image's channels, with 9 to 16 bits for the first.
_DEEP_HEIF = re.compile(rb"pixi\0\0\0\0[\1-\4][\x09-\x10]")
#: The start of the MP4 file that a phone puts into a motion photo.
_VIDEO = re.compile(rb"ftyp(mp4|iso|qt  )")
#: The TIFF tag in which Photoshop keeps layers.
_LAYERS = 37724


class Picture:
    """Raises `BadImageError` if any frame is damaged."""

    def __init__(self, data: bytes) -> None:
        self._data, self._held = data, list[Image.Image]()
        kind = "JPEG" if data.startswith(jpeg.SIGNATURE) else loaders.identify(data)
        self._lossless = kind in ("PNG", "TIFF", "BMP") or data.startswith(b"WEBPVP8L", 8)
        self._jpeg_options = _jpeg_options(data) if kind == "JPEG" else None
        #: What it holds that its frames, in 8-bit RGB and alpha, do not show.
        self.unseen = _beyond_frames(data, kind)
        self._second_fraction = _second_fraction(data)
        self.frame_count = 0
        #: The sum of the frames' thumbnails, modulo 256: only differences of them are used.
        self.thumbnail = np.zeros(THUMBNAIL_BYTES, np.uint8)
        digest, held, size = xxhash.xxh3_128(), list[Image.Image](), 0
        for frame in self._frames():
            if not self.frame_count:
                self.size = frame.size
            self.frame_count += 1
            self.thumbnail += _thumbnail(frame)
            digest.update(f"{frame.mode} {frame.size}".encode())
            digest.update(frame.tobytes())
            size += 4 * frame.width * frame.height
            held = [*held, frame] if size <= _HELD_BYTES else []
        #: Equal for files with equal pixels.
        self.digest = digest.digest()
        self.aspect = self.size[0] / self.size[1]
        #: Equal for files that were resized and compressed alike.
        self.style = hash((kind, str(self._jpeg_options), self.size, self.frame_count))
        self._held, self.memory = held, len(data) + (size if held else 0)

    def lacks(self, other: "Picture") -> Reason | None:
        """Why this picture cannot stand in for one with other pixels, if it cannot."""
        if self.frame_count != other.frame_count:
            return Reason.FRAMES
        fractions = {self._second_fraction, other._second_fraction} - {None}
        if len(fractions) > 1:  # a burst takes many shots a second
            return Reason.TIME
        for number, (mine, theirs) in enumerate(zip(self._frames(), other._frames(), strict=True)):
            reason = difference(mine, theirs, other._jpeg_options)
            # Neither resizing nor compression explains a difference here, however slight.
            exact = self._lossless and other._lossless and mine.size == theirs.size
            if not reason and exact and mine.tobytes() != theirs.tobytes():
                reason = Reason.CONTENT
            if reason:
                return Reason.FRAMES if number else reason
        return None

    def _frames(self) -> Iterator[Image.Image]:
        return iter(self._held) if self._held else map(_visible, frames(self._data))


def _visible(frame: Image.Image) -> Image.Image:
    """Colours are multiplied by any alpha, which drops those that cannot be seen."""
    if frame.mode == "RGB":
        return frame
    return frame.convert("RGB" if frame.getchannel("A").getextrema() == (255, 255) else "RGBa")


def _thumbnail(frame: Image.Image) -> Array:
    # Without `reducing_gap`, whose boxes would alias text differently at each size.
    bands = frame.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR).split()
    luma, blue, red = Image.merge("RGB", bands[:3]).convert("YCbCr").split()
    cells = np.asarray(luma) // 2 + np.asarray(bands[3]) // 2 if bands[3:] else np.asarray(luma)
    return np.concatenate([cells, np.asarray(blue.reduce(2)), np.asarray(red.reduce(2))], axis=None)


def _jpeg_options(data: bytes) -> dict[str, Any] | None:
    """The options with which Pillow would compress an image as this file was compressed."""
    with suppress(Exception):  # Pillow parses fewer files than `frames` reads
        header: Any = pillow.open_image(data, "JPEG")
        tables = list(header.quantization.values())
        if tables and max(header.size) <= _JPEG_SIDE:
            return {"qtables": tables, "subsampling": get_sampling(header)}
    return None


def _beyond_frames(data: bytes, kind: str) -> Reason | None:
    if kind == "TIFF":
        return _beyond_pages(data)
    if kind == "PNG":
        return Reason.DEPTH if data[_PNG_DEPTH : _PNG_DEPTH + 1] == b"\x10" else None
    if kind in ("AVIF", "HEIF") and _DEEP_HEIF.search(data, 0, _HEADER_BYTES):
        return Reason.DEPTH
    # The search starts past the box with which a HEIF file itself begins.
    return Reason.EXTRAS if _VIDEO.search(data, 8) else None


def _beyond_pages(data: bytes) -> Reason | None:
    with suppress(Exception):  # what cannot be parsed is not an ordinary 8-bit TIFF
        for first in TiffFile(io.BytesIO(data)).pages:
            for page in first, *(first.pages or ()):
                page = page.aspage()
                if np.max(page.bitspersample) > 8:
                    return Reason.DEPTH
                if EXTRASAMPLE.UNSPECIFIED in page.extrasamples or _LAYERS in page.tags:
                    return Reason.EXTRAS
                if page.samplesperpixel > 4:
                    return Reason.EXTRAS
        return None
    return Reason.DEPTH


def _second_fraction(data: bytes) -> float | None:
    """The capture time's fraction of a second. One pattern finds EXIF in both JPEG and HEIF."""
    with suppress(Exception):  # a damaged block has no time
        if found := _EXIF.search(data, 0, _HEADER_BYTES):
            exif = Image.Exif()
            exif.load(data[found.start() : found.start() + (1 << 16)])
            return float("0." + exif.get_ifd(IFD.Exif)[Base.SubsecTimeOriginal].strip(" \0"))
    return None
