from datetime import datetime

import numpy as np
import pytest
from PIL import Image, ImageOps

from cbir_dist.errors import UsageError
from cbir_dist.images.decode import decode
from cbir_dist.images.formats import EXTENSIONS
from tests.images import pictures
from tests.images.pictures import (
    FORMATS,
    FULL_SIZE,
    difference,
    exif,
    picture,
    sample_file,
    saved,
    tiff,
)

WITH_EXIF = ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"]


def pixels_of(data):
    return decode(data, FULL_SIZE).pixels


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_picture(format):
    image = decode(sample_file(format), FULL_SIZE)
    assert (image.width, image.height) == (80, 48)
    assert difference(image.pixels, picture()) < 6
    assert image.pixels.dtype == np.uint8
    assert image.pixels.flags.c_contiguous and image.pixels.flags.writeable


@pytest.mark.parametrize("format", WITH_EXIF)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_applies_to_pixels_size_and_region(format, orientation):
    stored = Image.fromarray(picture())
    data = saved(stored, format, exif=exif(orientation))
    stored.info["exif"] = exif(orientation)
    shown = np.array(ImageOps.exif_transpose(stored))
    whole, part = decode(data, FULL_SIZE), decode(data, FULL_SIZE, (3, 10, 20, 45))
    assert difference(whole.pixels, shown) < 4
    assert (whole.height, whole.width) == (part.height, part.width) == shown.shape[:2]
    assert np.array_equal(part.pixels, whole.pixels[10:45, 3:20])
    assert part.pixels.flags.c_contiguous and part.pixels.flags.writeable


@pytest.mark.parametrize("format", WITH_EXIF)
@pytest.mark.parametrize("order", "<>")
def test_time_taken(format, order):
    data = saved(picture(), format, exif=exif(6, "2011:02:03 04:05:06", order))
    image = decode(data, 100)
    assert (image.taken, image.width) == (datetime(2011, 2, 3, 4, 5, 6), 48)


def test_time_taken_of_heic():
    assert decode(pictures.HEIC, 100).taken == datetime(2020, 5, 4, 18, 39, 11)


@pytest.mark.parametrize(
    "block", [exif(0, "0000:00:00 00:00:00"), exif(9, "soon"), exif(6)[:17], b"Exif\0\0junk"]
)
def test_nonsense_in_exif_is_ignored(block):
    image = decode(saved(picture(), "JPEG", exif=block), 100)
    assert (image.taken, image.width) == (None, 80)


@pytest.mark.parametrize(
    ("height", "width", "area"),
    [(256, 384, 24_000), (255, 383, 1_000), (600, 801, 300), (1, 9_001, 100), (700, 1, 50)],
)
def test_formats_are_reduced_alike(height, width, area):
    original = picture(height, width)
    jpeg = decode(saved(original, "JPEG", quality=95, subsampling=0), area).pixels
    png = decode(saved(original, "PNG", compress_level=1), area).pixels
    assert area <= png.size // 3 < 4 * area
    assert difference(jpeg, png) < 1.5


@pytest.mark.parametrize("format", FORMATS[:-1])
def test_one_pixel(format):
    pixels = decode(saved(Image.new("RGB", (1, 1), (200, 100, 50)), format), 24_000).pixels
    assert difference(pixels, np.array([[[200, 100, 50]]])) < 3


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_region_keeps_enough_resolution(format):
    original = picture(600, 800)
    pixels = decode(saved(original, format), 1_000, (400, 200, 560, 320)).pixels
    assert difference(pixels, np.array(Image.fromarray(original[200:320, 400:560]).reduce(4))) < 3


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize(
    "region",
    [(0, 0, 81, 48), (-1, 0, 9, 9), (5, 5, 5, 9), (0, 0, 9), "0099", 7, (0, 0, 9, float("nan"))],
)
def test_a_wrong_region_is_the_callers_fault(format, region):
    with pytest.raises(UsageError, match="region"):
        decode(sample_file(format), 100, region)


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *[("JPEG", mode) for mode in ("L", "CMYK")],
        *[("PNG", mode) for mode in ("1", "L", "P", "LA", "RGBA")],
        *[("TIFF", mode) for mode in ("1", "L", "P", "CMYK", "LAB")],
        *[("BMP", mode) for mode in ("1", "L", "P")],
    ],
)
def test_colour_modes(format, mode):
    image = Image.fromarray(picture()).convert(mode)
    assert difference(pixels_of(saved(image, format)), np.array(image.convert("RGB"))) < 2


def test_deep_images_are_scaled_not_clipped():
    grey = np.arange(256, dtype=np.uint8).reshape(16, 16)
    deep = grey.astype(np.uint16) * 257
    for data in [
        saved(deep, "PNG"),
        tiff(deep),
        tiff(deep, byteorder=">"),
        tiff(65535 - deep, photometric="miniswhite"),
        tiff(np.dstack([deep] * 3)),
        tiff(deep.astype(np.int32)),
        tiff((deep.astype(int) - 32768).astype(np.int16)),
        tiff(grey / np.float32(255)),
        tiff(grey.astype(np.float32)),
    ]:
        assert np.array_equal(pixels_of(data), np.dstack([grey] * 3))


def test_floats_keep_their_level_beside_missing_values():
    values = np.array([[0.2, np.nan, np.inf, -np.inf]], np.float32)
    assert pixels_of(tiff(values))[0, :, 0].tolist() == [51, 0, 255, 0]


@pytest.mark.parametrize("format", ["PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize(("alpha", "shown"), [(0, (255, 255, 255)), (128, (227, 127, 127))])
def test_transparency_lies_on_white(format, alpha, shown):
    pixels = pixels_of(saved(Image.new("RGBA", (8, 8), (200, 0, 0, alpha)), format))
    assert difference(pixels[4, 4], np.array(shown)) < 2


@pytest.mark.parametrize(
    ("format", "mode", "key"),
    [("GIF", "P", 0), *[("PNG", m, 0) for m in ("P", "L", "I;16")], ("PNG", "RGB", (0, 0, 0))],
)
def test_a_transparent_colour_is_white(format, mode, key):
    assert (pixels_of(saved(Image.new(mode, (4, 4)), format, transparency=key)) == 255).all()


def test_bands_join_without_a_seam():
    noise = np.random.default_rng(0).integers(0, 256, (1301, 1001, 3), np.uint8)
    opaque = Image.fromarray(noise).convert("RGBA")
    for area in (20_000, 20):
        banded, whole = decode(saved(opaque, "TIFF"), area), decode(saved(noise, "TIFF"), area)
        assert np.array_equal(banded.pixels, whole.pixels)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "AVIF", "MPO"])
def test_the_first_frame_stands_for_an_animation(format):
    red, blue = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    data = saved(red, format, save_all=True, append_images=[blue])
    assert difference(pixels_of(data), np.array(red)) < 3


@pytest.mark.parametrize("format", WITH_EXIF)
def test_a_profile_is_applied(format):
    data = saved(picture(), format, icc_profile=pictures.red_green_swapped_profile())
    assert difference(pixels_of(data), picture()[:, :, [1, 0, 2]]) < 4


def test_a_profile_split_over_jpeg_segments():
    profile = pictures.red_green_swapped_profile() + bytes(150_000)
    data = saved(picture(), "JPEG", icc_profile=profile)
    assert difference(pixels_of(data), picture()[:, :, [1, 0, 2]]) < 4


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_grey_and_cmyk_profiles(format):
    grey = saved(Image.new("L", (8, 8), 55), format, icc_profile=pictures.linear_grey_profile())
    assert difference(pixels_of(grey), np.full((8, 8, 3), 128)) <= 1
    cyan = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    assert pixels_of(saved(cyan, format))[0, 0].tolist() == [0, 255, 255]
    assert pixels_of(saved(cyan, format, icc_profile=pictures.colourless_ink_profile())).min() > 250


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize(
    "profile",
    [pictures.srgb_profile(), pictures.srgb_profile()[:200], pictures.linear_grey_profile(), b"?"],
    ids=["sRGB", "cut", "unfit", "junk"],
)
def test_srgb_and_unusable_profiles_change_nothing(format, profile):
    tagged = saved(picture(), format, icc_profile=profile)
    assert np.array_equal(pixels_of(tagged), pixels_of(sample_file(format)))


def test_every_real_sample_decodes(data):
    paths = [*data.glob("formats/*/*"), *data.glob("camera/*")]
    paths = [path for path in paths if path.name != "LICENSE"]
    assert len(paths) > 50
    for path in paths:
        assert path.suffix.lower() in EXTENSIONS
        image = decode(path.read_bytes(), 24_000)
        assert min(24_000, image.width * image.height) <= image.pixels.size // 3 < 96_000


@pytest.mark.parametrize(
    "pattern",
    [
        "orientation/*.jpg",
        "avif/kimono*",
        "pillow/hopper*.webp",
        "pillow/hopper.*",
        "pillow/iss634.*",
        "pillow/transparent.*",
        "pillow/*cmyk*",
    ],
)
def test_real_copies_of_one_picture_agree(data, pattern):
    first, *others = (
        decode(p.read_bytes(), 150_000).pixels for p in data.glob(f"formats/{pattern}")
    )
    assert max(difference(first, other) for other in others) < 5
