import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from cbir_dist.errors import BadImageError, UsageError
from cbir_dist.images.decode import decode, decode_object
from tests.images.pictures import (
    FULL_SIZE,
    difference,
    exif,
    picture,
    red_green_swapped_profile,
    saved,
)

RGB = picture()
GREY = np.dstack([RGB[:, :, 0]] * 3)


@pytest.mark.parametrize(
    ("array", "shown"),
    [
        (RGB, RGB),
        (np.asfortranarray(RGB)[::-1], RGB[::-1]),
        (RGB / 255, RGB),
        ((RGB / 255).astype(np.float16), RGB),
        (RGB.astype(np.uint16) * 257, RGB),
        ((RGB.astype(np.uint16) << 8).astype(">u2"), RGB),
        (RGB[:, :, 0], GREY),
        (RGB[:, :, :1] / 255, GREY),
        (RGB[:, :, 0] > 99, (GREY > 99) * 255),
        (np.dstack([RGB / 255, np.ones((48, 80))]), RGB),
        (np.zeros((2, 2, 4), np.uint8), np.full((2, 2, 3), 255)),
    ],
)
def test_arrays(array, shown):
    image = decode_object(array, FULL_SIZE)
    assert np.array_equal(image.pixels, shown)
    assert (image.height, image.width, image.taken) == (*shown.shape[:2], None)
    assert not np.shares_memory(image.pixels, array)


@pytest.mark.parametrize(
    ("thing", "message"),
    [
        (RGB.astype(float), "0..1"),
        (RGB / 128 - 1, "0..1"),
        (np.full((4, 4), np.nan), "0..1"),
        (RGB.astype(np.int64), "uint8"),
        (RGB.transpose(2, 0, 1), "channels"),
        (RGB[None], "shape"),
        (RGB[:0], "shape"),
        (RGB.ravel(), "shape"),
        (Image.new("RGB", (0, 4)), "no pixels"),
        ({}, "dict"),
    ],
)
def test_what_is_ambiguous_is_refused(thing, message):
    with pytest.raises(UsageError, match=message):
        decode_object(thing, 100)


@pytest.mark.parametrize("mode", Image.MODES)
def test_every_pillow_mode(mode):
    assert decode_object(Image.new(mode, (8, 6)), 12).pixels.shape == (3, 4, 3)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_an_opened_file_equals_its_bytes_and_is_left_alone(format):
    data = saved(RGB, format, exif=exif(6), icc_profile=red_green_swapped_profile())
    expected, opened = decode(data, 900), Image.open(io.BytesIO(data))
    assert np.array_equal(decode_object(opened, 900).pixels, expected.pixels)
    assert np.array_equal(opened, Image.open(io.BytesIO(data)))
    for loaded in (opened, opened.copy(), ImageOps.exif_transpose(opened)):
        image = decode_object(loaded, 900)
        assert difference(image.pixels, expected.pixels) < 1.5
        assert (image.width, image.height) == (48, 80)


def test_the_chosen_frame_is_used():
    red, blue = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    for format in ("GIF", "MPO"):
        opened = Image.open(io.BytesIO(saved(red, format, save_all=True, append_images=[blue])))
        opened.seek(1)
        assert difference(decode_object(opened, 256).pixels, np.array(blue)) < 2


def test_a_region_of_an_array():
    assert np.array_equal(decode_object(RGB, FULL_SIZE, (2, 3, 9, 30)).pixels, RGB[3:30, 2:9])


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_closed_or_truncated_file(tmp_path, format):
    path = tmp_path / "cut"
    path.write_bytes(saved(RGB, format)[:-100])
    with Image.open(path) as opened, pytest.raises(BadImageError, match="truncated"):
        decode_object(opened, 100)
    with pytest.raises(UsageError, match="closed"):
        decode_object(opened, 100)
