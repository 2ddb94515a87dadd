import io

import numpy as np
import pytest
import tifffile

from cbir_dist.errors import BadImageError
from cbir_dist.images import tiff_samples
from cbir_dist.images.decode import decode, frames
from tests.images import pictures
from tests.images.pictures import FULL_SIZE, difference, picture, tiff, tiff_with_preview

RGB = picture(40, 56)
RED = RGB[:, :, :1]  # which spans 0..255, so that stretching leaves it as it is
ALPHA = np.where(RED > 128, 255, 100).astype(np.uint8)
OPACITY = ALPHA / 255
ON_WHITE = RGB * OPACITY + 255 - ALPHA
#: Samples, photometric interpretation, extra samples, and what they show.
BANDS = {
    "grey": ([RED], "minisblack", [], RED.repeat(3, 2)),
    "negative": ([255 - RED], "miniswhite", [], RED.repeat(3, 2)),
    "grey and alpha": ([RED, ALPHA], "minisblack", [2], ON_WHITE[:, :, [0, 0, 0]]),
    "two bands": ([RED, ALPHA], "minisblack", [0], RED.repeat(3, 2)),
    "nine bands": ([RGB, 255 - RGB, RGB // 2], "minisblack", [0] * 8, RGB),
    "RGB": ([RGB], "rgb", [], RGB),
    "RGB and infrared": ([RGB, ALPHA], "rgb", [0], RGB),
    "RGBA": ([RGB, ALPHA], "rgb", [2], ON_WHITE),
    "premultiplied": ([np.uint8(RGB * OPACITY), ALPHA], "rgb", [1], ON_WHITE),
    "CMYK": ([255 - RGB, 0 * RED], "separated", [], RGB),
}
WHITES = {"u1": 255, "u2": 65535, "u4": 2**32 - 1, "i2": 32767, "f2": 1, "f4": 1, "f8": 1}
LAYOUTS = [
    {},
    {"planarconfig": 2, "rowsperstrip": 7},
    {"planarconfig": 2, "compression": "lzw", "predictor": True, "tile": (16, 32)},
    {"byteorder": ">", "compression": "zlib"},
    {"byteorder": ">", "bigtiff": True, "tile": (32, 16)},
    {"bigtiff": True, "compression": "zstd", "predictor": True},
]


def pixels_of(data):
    return decode(data, FULL_SIZE).pixels


@pytest.mark.parametrize("name", BANDS)
def test_every_sample_type_and_layout_shows_the_picture(name):
    parts, photometric, extras, shown = BANDS[name]
    for dtype, white in WHITES.items():
        samples = (np.dstack(parts) / 255 * white + 0.4 * (white > 1)).astype(dtype)
        for layout in LAYOUTS:
            options = {"planarconfig": 1, "photometric": photometric, **layout}
            array = np.moveaxis(samples, 2, 0) if options["planarconfig"] == 2 else samples
            if samples.shape[2] == 1:
                array, options["planarconfig"] = samples[:, :, 0], None
            data = tiff(array, extrasamples=extras, **options)
            assert difference(pixels_of(data), shown) < 1, (dtype, layout)


@pytest.mark.parametrize("compression", ["webp", "jpeg2000", "jpegxl", "lerc", "png", "jpeg"])
def test_compressions(compression):
    data = tiff(RGB, compression=compression, tile=(32, 32), bigtiff=True, byteorder=">")
    assert difference(pixels_of(data), RGB) < 3


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (RED[:, :, 0] > 99, {"photometric": "miniswhite"}),
        (RED[:, :, 0] >> 4, {"bitspersample": 4}),
        (RED[:, :, 0], {"colormap": np.uint16(picture(2, 256)[0].T) * 257}),
        (RGB, {"photometric": "cielab"}),
        (RGB.astype(np.uint16) * 251, {}),
        *[(RGB, {"extratags": [(274, 3, 1, orientation)]}) for orientation in range(2, 9)],
        (RGB, {"iccprofile": pictures.red_green_swapped_profile()}),
    ],
)
def test_both_readers_give_the_same_pixels(array, options):
    unusual = tiff(array, bigtiff=True, byteorder=">", **options)
    assert np.array_equal(pixels_of(unusual), pixels_of(tiff(array, **options)))


@pytest.mark.parametrize(
    ("dtype", "marker", "declared"),
    [
        ("f4", -3.4028235e38, "-3.4028235e+38"),
        ("f8", -1.7976931348623157e308, "-1.7976931348623157e+308"),
        ("f4", -1234.5, "-1234,5"),
        ("f4", np.nan, "nan"),
        ("i2", 32767, "32767"),
        ("u4", 2**32 - 1, "4294967295"),
        ("f4", 9.96921e36, None),
        ("f4", -9999, None),
        ("i2", -32768, None),
    ],
)
def test_no_data_is_black_and_leaves_the_range_alone(dtype, marker, declared):
    values, shown = RED[:, :, 0].astype(dtype), RED.repeat(3, 2)
    values[:9, 20:], shown[:9, 20:] = marker, 0
    data = tiff(values, extratags=[(42113, "s", 0, declared)] if declared else [])
    assert np.array_equal(pixels_of(data), shown)


def test_an_overstated_strip_is_not_truncation():
    file = io.BytesIO(tiff(RED[:, :, 0] / 255))
    with tifffile.TiffFile(file) as opened:
        opened.pages.first.tags["StripByteCounts"].overwrite(50_000)
    assert np.array_equal(pixels_of(file.getvalue()), RED.repeat(3, 2))
    with pytest.raises(BadImageError, match="truncated"):
        pixels_of(file.getvalue()[:-1])


def test_an_image_with_no_data_at_all_is_black():
    assert not pixels_of(tiff(np.full((4, 4), np.nan))).any()


def test_the_omitted_tiles_of_a_sparse_file_are_black():
    tiles = iter([RGB[:16, :16], None])
    data = tiff(tiles, shape=(16, 32, 3), dtype="u1", tile=(16, 16), compression="zlib")
    assert np.array_equal(pixels_of(data), np.hstack([RGB[:16, :16], 0 * RGB[:16, :16]]))


@pytest.mark.parametrize("where", [{}, {"subifd": False}, {"flagged": False}, {"bigtiff": True}])
@pytest.mark.parametrize("array", [RGB, RGB / 255], ids=["Pillow", "tifffile"])
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_the_picture_behind_a_preview_is_read(where, array, compression):
    turned = [(274, 3, 1, 6)]
    data = tiff_with_preview(
        array, tags=turned, compression=compression, photometric="rgb", **where
    )
    (frame,) = frames(data)
    assert np.array_equal(pixels_of(data), np.rot90(RGB, -1))
    assert np.array_equal(frame, np.rot90(RGB, -1))


def test_the_levels_of_a_pyramid_and_masks_are_not_pages():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for page in (RGB[:20], RGB / 255):
            writer.write(page, subifds=1, photometric="rgb")
            writer.write(page[::2, ::2], subfiletype=1, photometric="rgb")
            writer.write(page[:, :, 0] > 0, subfiletype=4, photometric="mask")
    assert [frame.size for frame in frames(file.getvalue())] == [(56, 20), (56, 40)]


def test_a_file_of_previews_alone_is_read():
    assert np.array_equal(pixels_of(tiff(RGB, subfiletype=1)), RGB)


def test_a_lost_page_is_noticed_when_it_is_reached():
    data = pictures.saved(RGB, "TIFF", save_all=True, append_images=[next(frames(tiff(RGB)))])
    cut = data[: len(data) // 2]
    assert np.array_equal(pixels_of(cut), RGB)
    with pytest.raises(BadImageError, match="truncated"):
        list(frames(cut))


def test_a_preview_does_not_stand_for_raw_sensor_data():
    with pytest.raises(BadImageError, match="raw"):
        decode(tiff_with_preview(RED[:, :, 0], photometric="cfa"), 100)


def test_the_samples_have_a_limit(monkeypatch):
    monkeypatch.setattr(tiff_samples, "MAX_SAMPLE_BYTES", 1000)
    with pytest.raises(BadImageError, match="too large"):
        decode(tiff(RED[:, :, 0] / 255), 100)
