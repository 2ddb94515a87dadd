import io

import numpy as np
import pytest
from PIL import Image

from cbir_dist.images.decode import decode, decode_object
from tests.images.pictures import FULL_SIZE, difference, glyph, picture, saved, tiff


def laid_on(background, rgba):
    image = Image.fromarray(rgba)
    base = Image.new("RGBA", image.size, background)
    return np.array(Image.alpha_composite(base, image).convert("RGB"))


def changed(rgba, where, value):
    rgba = rgba.copy()
    rgba[where] = value
    return rgba


@pytest.mark.parametrize("colour", [(255, 255, 255), (232, 232, 232)])
@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *[("PNG", mode) for mode in ("RGBA", "LA", "P")],
        *[(format, "RGBA") for format in ("GIF", "WEBP", "AVIF", "HEIC", "TIFF")],
    ],
)
def test_pale_art_lies_on_black_in_every_format(format, mode, colour):
    data = saved(Image.fromarray(glyph(colour)).convert(mode), format)
    pixels = decode(data, FULL_SIZE).pixels
    assert difference(pixels, laid_on("black", glyph(colour))) < 12
    if format != "HEIC":
        opened = Image.open(io.BytesIO(data))
        assert np.array_equal(decode_object(opened.copy(), FULL_SIZE).pixels, pixels)


def test_pale_art_in_deep_files_and_arrays():
    art, solid = glyph(), glyph()[:, :, 3] > 127
    for image in [
        decode_object(art, FULL_SIZE),
        decode_object(art / 255, FULL_SIZE),
        decode(tiff(art / 255, photometric="rgb", extrasamples=[2]), FULL_SIZE),
        decode(saved(solid * np.uint16(65535), "PNG", transparency=0), FULL_SIZE),
    ]:
        assert difference(image.pixels, laid_on("black", art)) < 4


WHITE = glyph()
PAGE = changed(np.full((64, 64, 4), 255, np.uint8), np.s_[:2, :2], 0)
BACKGROUNDS = {
    "cream": (glyph((255, 250, 225)), "black"),
    "faint watermark": (changed(WHITE, np.s_[:, :, 3], WHITE[:, :, 3] // 4), "black"),
    "dark fringe": (WHITE[:, :, [3, 3, 3, 3]], "black"),
    "small red dot": (changed(WHITE, np.s_[30:34, 30:34], (255, 0, 0, 255)), "black"),
    "black": (glyph((0, 0, 0)), "white"),
    "yellow": (glyph((255, 255, 0)), "white"),
    "light grey": (glyph((205, 205, 205)), "white"),
    "faint shadow": (glyph((0, 0, 0)) // 12, "white"),
    "half black": (changed(WHITE, np.s_[:32, :, :3], 0), "white"),
    "photo with a hole": (np.dstack([picture(64, 64), 255 - WHITE[:, :, 3]]), "white"),
    "page with a word": (changed(PAGE, np.s_[30, 9:29, :3], 0), "white"),
    "nothing": (WHITE * np.uint8([1, 1, 1, 0]), "white"),
}


@pytest.mark.parametrize("name", BACKGROUNDS)
def test_only_what_would_vanish_on_white_lies_on_black(name):
    rgba, background = BACKGROUNDS[name]
    whole = decode_object(rgba, FULL_SIZE).pixels
    assert np.abs(whole.astype(int) - laid_on(background, rgba)).max() <= 1
    assert np.array_equal(decode_object(rgba, FULL_SIZE, (0, 40, 30, 64)).pixels, whole[40:, :30])
