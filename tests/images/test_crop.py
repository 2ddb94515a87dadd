import io

import numpy as np
import pytest
from PIL import Image

from cbir_dist.images.decode import decode, decode_object, frames
from tests.images.pictures import (
    FULL_SIZE,
    crop_property,
    difference,
    picture,
    saved,
    with_properties,
)

STORED = picture(64, 96)
FILES = {format: saved(STORED, format, quality=95) for format in ("AVIF", "HEIC")}
CROP = crop_property(40, 24, 12, -10)


def cropped(pixels):
    top, left = len(pixels) // 2 - 10 - 12, pixels.shape[1] // 2 + 12 - 20
    return pixels[top : top + 24, left : left + 40]


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("crop_first", [True, False])
def test_crop_rotation_and_mirror_apply_in_the_files_order(format, turns, axis, crop_first):
    steps = [((b"irot", bytes([turns])), lambda pixels: np.rot90(pixels, turns))]
    if axis is not None:
        steps.append(((b"imir", bytes([axis])), lambda pixels: np.flip(pixels, axis)))
    steps.insert(0 if crop_first else 2, (CROP, cropped))
    shown = STORED
    for _, step in steps:
        shown = step(shown)
    data = with_properties(FILES[format], *[box for box, _ in steps])
    image = decode(data, FULL_SIZE)
    assert difference(image.pixels, shown) < 3
    assert (image.height, image.width) == shown.shape[:2]
    assert np.array_equal(next(frames(data)), image.pixels)
    assert np.array_equal(decode(data, FULL_SIZE, (1, 2, 9, 20)).pixels, image.pixels[2:20, 1:9])


def test_a_crop_between_pixels_is_rounded():
    data = with_properties(FILES["AVIF"], crop_property(41, 24, 0, 0))
    whole = decode(FILES["AVIF"], FULL_SIZE).pixels
    assert np.array_equal(decode(data, FULL_SIZE).pixels, whole[20:44, 28:69])


@pytest.mark.parametrize("crop", [crop_property(40, 24, 90, 0), (b"clap", bytes(32))])
def test_an_invalid_crop_is_ignored(crop):
    assert decode(with_properties(FILES["AVIF"], crop), 100).width == 96


def test_a_file_opened_with_pillow_is_cropped_too():
    opened = Image.open(io.BytesIO(with_properties(FILES["AVIF"], CROP)))
    assert difference(decode_object(opened, FULL_SIZE).pixels, cropped(STORED)) < 3
