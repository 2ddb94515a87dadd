import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from cbir_dist.attributes.signature import LUMA_BYTES, signature
from cbir_dist.images.formats import REVISION, decoder_version
from cbir_dist.images.revisions import decoding_changed, may_have_changed
from tests.images import pictures
from tests.images.pictures import FORMATS, glyph, picture, sample_file, saved, tiff
from tests.images.test_transparency import BACKGROUNDS, laid_on

GREY = np.float32(picture()[:, :, 0])
PLANES = np.moveaxis(picture(), 2, 0).astype(np.uint16) * 257
PLANAR = {"photometric": "rgb", "planarconfig": 2}
WITH_ALPHA = ["PNG", "GIF", "WEBP", "AVIF", "HEIC", "TIFF"]


def no_data(text):
    return [(42113, "s", 0, text)]


def cropped_avif(*crop):
    return pictures.with_properties(sample_file("AVIF"), pictures.crop_property(*crop))


CHANGED = {
    "preview first": pictures.tiff_with_preview(picture()),
    "planar": tiff(PLANES, **PLANAR),
    "big-endian": tiff(GREY, byteorder=">", compression="zlib"),
    "no data": tiff(np.where(GREY > 200, -5000, GREY), extratags=no_data("-5000")),
    "compressed planar": tiff(PLANES, compression="zlib", **PLANAR),
    "float": tiff(GREY, compression="zlib", extratags=[(274, 3, 1, 6)]),
    "float negative": tiff(GREY, photometric="miniswhite"),
    "no data declared but absent": tiff(GREY, extratags=no_data("-9999")),
    "no data that was black": tiff(np.int16(GREY), extratags=no_data("0")),
    "once refused": tiff(np.float64(GREY)),
    "crop": cropped_avif(40, 24, 0, 0),
    **{f"white {format}": saved(glyph(), format) for format in WITH_ALPHA},
}
UNCHANGED = {
    **{format: sample_file(format) for format in FORMATS},
    "16 bits": tiff(np.moveaxis(PLANES, 0, 2), compression="zlib"),
    "crop of everything": cropped_avif(80, 48, 0, 0),
    "blank": saved(Image.new("RGBA", (8, 8), "white"), "PNG"),
    "text": b"<html>",
    **{f"black {format}": saved(glyph((0, 0, 0)), format) for format in WITH_ALPHA},
}


@pytest.mark.parametrize("name", CHANGED | UNCHANGED)
def test_which_files_changed(name):
    assert decoding_changed((CHANGED | UNCHANGED)[name]) is (name in CHANGED)


def test_rows_are_picked_by_name_and_signature():
    photo, blank = signature(picture()), signature(np.full((8, 8, 3), 255, np.uint8))
    rows = [
        *[(name, photo, True) for name in (b"/a.tif", b"/\xff.TIFF", b"https://h/a.avif?v=2")],
        *[(name, photo, False) for name in (b"/a.jpg", b"/a.png", b"/a.tif/b.webp", b"/motif")],
        *[(name, blank, True) for name in (b"/a.png", b"/a.GIF", b"/misnamed.jpg", b"/a")],
        (b"/on-white.png", signature(laid_on("white", glyph((90, 0, 0)))), False),
    ]
    paths, signatures, expected = zip(*rows * 1000, strict=True)
    lumas = np.stack(signatures)[:, :LUMA_BYTES]
    assert may_have_changed(pa.array(paths), lumas).tolist() == list(expected)


@pytest.mark.parametrize("name", [name for name in BACKGROUNDS if BACKGROUNDS[name][1] == "black"])
def test_no_pale_art_is_missed(name):
    before = signature(laid_on("white", BACKGROUNDS[name][0]))
    assert may_have_changed(pa.array([b"/a.png"]), before[None, :LUMA_BYTES]).all()


def test_no_rows():
    nothing = np.empty((0, LUMA_BYTES), np.uint8)
    assert may_have_changed(pa.array([], pa.binary()), nothing).shape == (0,)


def test_skipped_files_are_tried_again():
    revision = decoder_version().split()[0]
    assert revision.startswith(f"{REVISION}.") and revision not in ("1", "2")  # the released ones
