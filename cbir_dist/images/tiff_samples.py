"""Read a TIFF page of any sample type, band count and layout with tifffile, as an 8-bit image."""

import math

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffPage

from cbir_dist.arrays import Array
from cbir_dist.errors import BadImageError
from cbir_dist.images import levels
from cbir_dist.images.formats import MAX_SAMPLE_BYTES

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_MODES = {
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.PALETTE: "P",
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.YCBCR: "YCbCr",
    PHOTOMETRIC.CIELAB: "LAB",
}


def read(data: bytes, page: TiffPage) -> Image.Image:
    """The page as stored, that is, not yet turned upright."""
    mode, bands = _bands_shown(page)
    samples = _read_bands(data, page, bands)
    count = Image.getmodebands(mode)
    colours = _colours(samples[:, :, :count], page, mode)
    if mode == "P":
        mode = "RGB"
    if len(bands) > count:
        alpha, top = samples[:, :, count], 2**page.bitspersample - 1
        alpha = levels.scale(alpha, 0, top) if _has_white(page) else levels.stretch(alpha)
        colours = np.dstack([colours, alpha])
        mode += "a" if EXTRASAMPLE.ASSOCALPHA in page.extrasamples else "A"
    del samples
    size = page.imagewidth, page.imagelength
    return Image.frombytes(mode, size, np.ascontiguousarray(colours).data)


def memory_needed(page: TiffPage) -> int:
    _, bands = _bands_shown(page)
    area = page.imagewidth * page.imagelength
    held = area * len(bands) * _sample_bytes(page)
    return held + max(area * len(bands) * 3 // 2, segment_bytes(page) * 5 // 4)


def segment_bytes(page: TiffPage) -> int:
    """The size of a strip or tile once it is decompressed."""
    return math.prod(page.chunks) * _sample_bytes(page)


def _sample_bytes(page: TiffPage) -> int:
    return 1 if page.dtype is None else page.dtype.itemsize


def _has_white(page: TiffPage) -> bool:
    """Whether the type's largest value means white, by convention."""
    return page.sampleformat == SAMPLEFORMAT.UINT and page.bitspersample <= 16


def _bands_shown(page: TiffPage) -> tuple[str, list[int]]:
    """Pillow's mode for the colours, and the bands that hold them, followed by any alpha band."""
    if page.dtype is None or page.dtype.kind not in "buif" or page.imagedepth != 1:
        raise BadImageError("unsupported TIFF: its samples are complex, mixed or a volume")
    if (size := max(page.nbytes, segment_bytes(page))) > MAX_SAMPLE_BYTES:
        raise BadImageError(
            f"too large: {size:,} bytes of samples, and the limit is {MAX_SAMPLE_BYTES:,}"
        )
    total = page.samplesperpixel
    extras = enumerate(page.extrasamples, total - len(page.extrasamples))
    alpha = [band for band, meaning in extras if meaning in _ALPHAS and band > 0][:1]
    if page.photometric == PHOTOMETRIC.RGB and total == 4 and not page.extrasamples:
        alpha = [3]  # some writers omit the tag
    others = [band for band in range(total) if band not in alpha]
    if page.photometric in _GREY:
        mode = "RGB" if len(others) >= 3 else "L"  # as mapping software shows several bands
    elif page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG:
        mode = "RGB"  # the JPEG decoder converts
    else:
        mode = _MODES.get(page.photometric, "")  # type: ignore[call-overload]
    if not mode or len(others) < Image.getmodebands(mode):
        raise BadImageError(f"unsupported TIFF: colour space {page.photometric} in {total} bands")
    return mode, others[: Image.getmodebands(mode)] + (alpha if mode in ("L", "P", "RGB") else [])


def _read_bands(data: bytes, page: TiffPage, bands: list[int]) -> Array:
    """Decode a strip or tile at a time, so that the bands that are not shown take no memory."""
    planes, _, height, width, _ = page.shaped
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    if len(segments) < (count := math.prod(page.chunked)):
        raise BadImageError("damaged TIFF: strips or tiles are missing")
    missing = sum(max(offset + length - len(data), 0) for offset, length in segments)
    # Some writers overstate the length of the last uncompressed strip.
    surplus = sum(page.databytecounts) - page.nbytes if page.compression == COMPRESSION.NONE else 0
    if missing > max(surplus, 0):
        raise BadImageError("truncated TIFF")
    samples = np.zeros((height, width, len(bands)), page.dtype)
    for index, (offset, length) in enumerate(segments[:count]):
        plane = index * planes // count
        if not offset or (planes > 1 and plane not in bands):
            continue
        segment, (_, _, top, left, _), _ = page.decode(
            data[offset : offset + length], index, jpegtables=page.jpegtables
        )
        assert segment is not None
        part = segment[0, : height - top, : width - left]
        target = samples[top : top + part.shape[0], left : left + part.shape[1]]
        for channel, band in enumerate(bands):
            if planes == 1 or band == plane:
                target[:, :, channel] = part[:, :, band if planes == 1 else 0]
    return samples


def _colours(samples: Array, page: TiffPage, mode: str) -> Array:
    """Scale as the same samples are scaled when Pillow reads them."""
    bits, inverted = page.bitspersample, page.photometric == PHOTOMETRIC.MINISWHITE
    if mode == "P":
        palette: Array = (np.asarray(page.colormap).T >> 8).astype(np.uint8)
        return palette[samples[:, :, 0].astype(np.uint16)]
    if not _has_white(page):
        return levels.stretch(samples, page.tags.valueof(levels.NO_DATA_TAG), inverted=inverted)
    if mode != "L" and bits >= 8 and not inverted:
        samples >>= bits - 8
        return samples.astype(np.uint8, copy=False)
    top = 2.0**bits - 1
    return levels.scale(samples, top, 0.0) if inverted else levels.scale(samples, 0.0, top)
