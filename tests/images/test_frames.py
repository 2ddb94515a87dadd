import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from cbir_dist.errors import BadImageError
from cbir_dist.images.decode import decode, frames
from tests.images import pictures
from tests.images.pictures import FORMATS, FULL_SIZE, difference, exif, picture, sample_file, saved

COLOURS = [Image.new("RGB", (16, 16), colour) for colour in ("red", "blue", "green")]


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "AVIF", "MPO"])
def test_every_frame_is_given_and_stays_valid(format):
    data = saved(COLOURS[0], format, save_all=True, append_images=COLOURS[1:])
    for frame, expected in zip(list(frames(data)), COLOURS, strict=True):
        assert frame.mode in ("RGB", "RGBA")
        assert difference(np.array(frame.convert("RGB")), np.array(expected)) < 3


@pytest.mark.parametrize("format", FORMATS)
def test_a_still_image_is_one_frame_with_the_pixels_of_decode(format):
    tags = {"exif": exif(6), "icc_profile": pictures.red_green_swapped_profile()}
    data = pictures.HEIC if format == "HEIC" else saved(picture(), format, **tags)
    (frame,) = frames(data)
    assert np.array_equal(frame.convert("RGB"), decode(data, FULL_SIZE).pixels)
    assert not frame.info


@pytest.mark.parametrize(("format", "mode"), [("PNG", "RGBA"), ("PNG", "LA"), ("TIFF", "RGBA")])
def test_transparency_is_kept(format, mode):
    image = Image.fromarray(np.dstack([picture(), picture()[:, :, 0]])).convert(mode)
    (frame,) = frames(saved(image, format))
    assert np.array_equal(frame, image.convert("RGBA"))


def test_a_preview_in_a_tiff_is_not_a_page():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(picture())
        writer.write(picture(12, 20), subfiletype=1)
        writer.write(picture(30, 30))
    assert [frame.size for frame in frames(file.getvalue())] == [(80, 48), (30, 30)]


@pytest.mark.parametrize("format", FORMATS)
def test_bad_bytes_are_refused(format):
    for data in (b"", b"<html>", sample_file(format)[:-100]):
        with pytest.raises(BadImageError):
            list(frames(data))
