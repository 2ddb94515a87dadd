"""TIFF: find the directories that hold the pages, and give each to the reader that suits it.

Pillow reads the usual layouts of scans and photos. It garbles or refuses many that scientific
and mapping software writes, and those go to `tiff_samples`.
"""

import io
import struct
from collections.abc import Iterator
from itertools import chain

from PIL import Image, ImageFile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, SAMPLEFORMAT, TiffFile, TiffPage

from cbir_dist.errors import BadImageError
from cbir_dist.images import geometry, pillow, tiff_samples
from cbir_dist.images.formats import check_size

_ORIENTATION, _PROFILE = 274, 34675
_PREVIEW_OR_MASK = 0b101  # bits of the NewSubfileType tag
_CAMERA_RAW = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
#: In Pillow's wheels: none, fax, LZW, JPEG, Deflate, PackBits, ThunderScan, LZMA and Zstandard.
_PILLOW_COMPRESSIONS = {*range(1, 9), 32771, 32773, 32809, 32946, 34925, 50000}
_PILLOW_MAX_BANDS = 6
#: tifffile would otherwise guess pages from what microscope software wrote about the first.
_PLAIN = {"is_lsm": False, "is_ndpi": False, "is_scanimage": False}


def load_frames(data: bytes) -> Iterator[Image.Image]:
    """Each page, upright."""
    first = _first_directory(data)
    if first is None:
        yield from pillow.load_frames(data, "TIFF")
        return
    file = pillow.MemoryFile(data)
    for number, page in enumerate(_pages(first)):
        _check(page)
        # A preview in front of the picture may hold the tags for both.
        shared = first.tags if number == 0 else page.tags
        orientation = page.tags.valueof(_ORIENTATION, shared.valueof(_ORIENTATION))
        image: Image.Image | None = _open_with_pillow(file, page)
        if image is None:
            image = geometry.upright_image(tiff_samples.read(data, page), orientation)
        else:
            image.load()  # which applies the page's own orientation
            if _ORIENTATION not in page.tags:
                image = geometry.upright_image(image, orientation)
        if profile := page.tags.valueof(_PROFILE, shared.valueof(_PROFILE)):
            image.info.setdefault("icc_profile", profile)
        yield image


def memory_needed(data: bytes) -> int:
    first = _first_directory(data)
    if first is None:
        return 0
    page = next(_pages(first))
    _check(page)
    image = _open_with_pillow(pillow.MemoryFile(data), page)
    if image is None:
        return tiff_samples.memory_needed(page)
    copies = 1 if first.tags.valueof(_ORIENTATION, 1) == 1 else 2
    buffer = 0 if page.compression == COMPRESSION.NONE else tiff_samples.segment_bytes(page)
    return copies * _area(page) * pillow.bytes_per_pixel(image.mode) * 9 // 8 + buffer


def is_ordinary(data: bytes) -> bool:
    """Whether the picture is in the first directory, in a layout that Pillow reads."""
    first = _first_directory(data)
    if first is None:
        return True
    return (
        next(_pages(first)) is first
        and _open_with_pillow(pillow.MemoryFile(data), first) is not None
    )


def _first_directory(data: bytes) -> TiffPage | None:
    """None if tifffile cannot parse it. Pillow forgives other faults, and may yet succeed."""
    try:
        first = TiffFile(io.BytesIO(data), **_PLAIN).pages.first  # type: ignore[arg-type]
    except MemoryError:
        raise
    except Exception:
        return None
    return first if first.dataoffsets else None


def _pages(first: TiffPage) -> Iterator[TiffPage]:
    """The directories that are no preview or mask. If all are, the largest stands in."""
    previews: list[TiffPage] = []
    found = False
    for directory in chain([first], _later_directories(first)):
        family = [directory, *_subdirectories(directory)]
        pages = [page for page in family if not page.subfiletype & _PREVIEW_OR_MASK]
        pages.sort(key=_area, reverse=True)
        if not pages and not found:
            previews = [max([*previews, *family], key=_area)]
        for page in pages:
            # A directory with a larger picture under it is a preview, whatever its tags say.
            if page is not directory or page is pages[0]:
                found = True
                yield page
    if not found:
        yield from previews


def _later_directories(page: TiffPage) -> Iterator[TiffPage]:
    """Follow the chain of directories. tifffile would take a broken chain for a complete one."""
    file, layout, seen = page.parent.filehandle, page.parent.tiff, {0, page.offset}
    while True:
        file.seek(page.offset)
        (tags,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
        file.seek(tags * layout.tagsize, io.SEEK_CUR)
        link = file.read(layout.offsetsize).ljust(layout.offsetsize, b"\0")
        (offset,) = struct.unpack(layout.offsetformat, link)
        if offset in seen:
            return
        seen.add(offset)
        yield (page := _directory_at(page.parent, offset))


def _subdirectories(page: TiffPage) -> Iterator[TiffPage]:
    for offset in dict.fromkeys(page.subifds or ()):
        try:
            child = _directory_at(page.parent, offset)
        except (BadImageError, ValueError):
            if page.subfiletype & _PREVIEW_OR_MASK:
                raise  # the picture itself is lost
        else:
            if child.dataoffsets and child.offset != page.offset:
                yield child


def _directory_at(file: TiffFile, offset: int) -> TiffPage:
    if offset >= file.filehandle.size:
        raise BadImageError("truncated TIFF")
    file.filehandle.seek(offset)
    return TiffPage(file, index=1)


def _area(page: TiffPage) -> int:
    return page.imagewidth * page.imagelength


def _check(page: TiffPage) -> None:
    check_size(page.imagewidth, page.imagelength)
    if min(page.imagewidth, page.imagelength) < 1:
        raise BadImageError("damaged TIFF: its header gives no usable size")
    if page.photometric in _CAMERA_RAW:
        raise BadImageError("unsupported TIFF: it holds a camera's raw data")


def _open_with_pillow(file: pillow.MemoryFile, page: TiffPage) -> ImageFile.ImageFile | None:
    """None for a layout that Pillow would refuse, or read wrongly without a word."""
    layout = page.parent.tiff
    is_jpeg = page.compression in (COMPRESSION.OJPEG, COMPRESSION.JPEG)
    libtiff_knows_best = is_jpeg or (page.photometric == PHOTOMETRIC.YCBCR and page.compression > 1)
    if (
        page.sampleformat != SAMPLEFORMAT.UINT
        or page.bitspersample == 32
        or page.samplesperpixel > _PILLOW_MAX_BANDS
        or page.compression not in _PILLOW_COMPRESSIONS
        or (page.planarconfig == PLANARCONFIG.SEPARATE and not libtiff_knows_best)
        or (layout.is_bigtiff and layout.byteorder == ">")
        or 0 in page.dataoffsets  # a sparse file omits its empty tiles
    ):
        return None
    # Pillow starts at the directory that the header names, so make it name this one.
    link, position = struct.pack(layout.offsetformat, page.offset), layout.offsetsize
    file.seek(position)
    if file.read(len(link)) != link:
        file.seek(position)
        file.write(link)
    file.seek(0)
    try:
        return pillow.open_file(file, "TIFF")
    except SyntaxError:
        return None
