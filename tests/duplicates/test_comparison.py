"""Whether one file stands in for another, on the files' own bytes."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from cbir_dist.analysis.duplicates.picture import Picture
from cbir_dist.analysis.duplicates.reasons import Reason
from tests.duplicates.samples import (
    COPIES,
    cropped,
    file_of,
    form,
    recompressed,
    scaled,
    scene,
    shirt,
)


def lacks(kept, other):
    return Picture(kept).lacks(Picture(other))


def jpeg(image, quality=85):
    return file_of(image, "JPEG", quality=quality)


def changed(image, box, levels):
    pixels = np.array(image).astype(int)
    pixels[box] += levels
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize("copy", COPIES)
def test_a_resaved_or_resized_copy_shows_nothing_more(copy):
    for image in scene(0), scene(1, (301, 203)), form(138, (400, 500)):
        assert lacks(file_of(image), COPIES[copy](image)) is None


@pytest.mark.parametrize("copy", ["JPEG 90", "JPEG 30", "WebP 75", "half", "three quarters"])
@pytest.mark.parametrize("total", ["138", "168", "108"])
def test_one_changed_digit_shows_through_any_copy(copy, total):
    kept, other = (form(number, (400, 500)) for number in (188, total))
    assert lacks(file_of(kept), COPIES[copy](other)) == Reason.CONTENT


def test_one_small_digit_shows_on_a_large_noisy_scan():
    noise = np.random.default_rng(0).normal(-15, 3, (2400, 1700, 1)).astype(int)
    kept, other = (changed(form(n, (1700, 2400), 12), ..., noise) for n in (188, 168))
    assert lacks(jpeg(kept), jpeg(other, 70)) == Reason.CONTENT
    assert lacks(jpeg(kept), jpeg(kept, 70)) is None


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (ImageOps.mirror, Reason.CONTENT),
        (lambda image: image.rotate(180), Reason.CONTENT),
        (lambda image: image.rotate(90, expand=True), Reason.SHAPE),
        (lambda image: image.resize((192, 100)), Reason.SHAPE),
        (lambda image: cropped(image, 0.02, 0.02, 0.02, 0.02), Reason.CONTENT),
        (lambda image: ImageEnhance.Brightness(image).enhance(1.05), Reason.CONTENT),
        (lambda image: image.convert("L"), Reason.COLOUR),
        (lambda image: changed(image, np.s_[60:70, 60:70], [30, -15, 0]), Reason.COLOUR),
        (lambda image: changed(image, ..., [4, -1, -6]), Reason.COLOUR),
        (lambda image: changed(image, np.s_[40:64, 40:64], 8), Reason.CONTENT),
    ],
)
def test_an_edit_is_another_picture(edit, reason):
    assert lacks(jpeg(scene(0), 95), jpeg(edit(scene(0)))) == reason


def test_colour_alone_tells_pictures_apart():
    red, green = (form(1, (400, 500), total_ink=ink) for ink in ((200, 0, 0), (0, 102, 0)))
    assert lacks(jpeg(red), jpeg(green)) is not None
    assert lacks(jpeg(shirt((200, 30, 30))), jpeg(shirt((200, 30, 45)))) == Reason.COLOUR


def test_dark_pictures_and_label_masks_are_held_to_their_own_range():
    dark = Image.eval(scene(0), lambda level: level // 24)
    assert lacks(jpeg(dark, 95), jpeg(changed(dark, np.s_[50:60, 50:60], 2), 95)) is not None
    lit = changed(dark, np.s_[:9, :9], 200)
    assert lacks(jpeg(lit, 95), jpeg(changed(lit, ..., 3), 95)) is not None
    mask = ImageOps.expand(Image.new("L", (60, 60), 1), 4, 255)
    assert lacks(file_of(mask), file_of(changed(mask, np.s_[9:30, 9:30], 1))) == Reason.CONTENT


def test_transparency_counts_and_colours_hidden_by_it_do_not():
    def icon(hidden, opacity=255):
        image = Image.new("RGBA", (96, 96), (*hidden, 0))
        ImageDraw.Draw(image).ellipse((9, 9, 80, 80), (255, 255, 255, opacity))
        return image

    white = file_of(icon((255, 255, 255)))
    assert Picture(white).digest == Picture(file_of(icon((9, 0, 0)))).digest
    assert lacks(white, file_of(scaled(icon((0, 0, 0)), 0.5))) is None
    assert lacks(white, file_of(scaled(icon((0, 0, 0), 200), 0.5))) == Reason.TRANSPARENCY
    assert lacks(jpeg(Image.new("RGB", (96, 96), "white")), white) == Reason.TRANSPARENCY


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP", "MPO"])
def test_every_frame_counts(kind):
    def clip(*seeds, factor=1):
        first, *rest = (scaled(scene(seed).convert("L"), factor) for seed in seeds)
        return file_of(first, kind, save_all=True, append_images=rest)

    assert lacks(clip(0, 1, 2), clip(0, 1, 2, factor=0.5)) is None
    for other in clip(0), clip(0, 1), clip(0, 3, 2), clip(0, 2, 1):
        assert lacks(clip(0, 1, 2), other) == Reason.FRAMES


@pytest.mark.parametrize("factor", [1.25, 2, 3])
def test_a_larger_file_is_a_copy_only_if_it_is_an_enlargement(factor):
    large = scene(0, (384, 256))
    small = scaled(large, 1 / factor)
    assert lacks(jpeg(small), jpeg(large)) == Reason.DETAIL
    assert lacks(jpeg(small), jpeg(small.resize(large.size), 60)) is None


def test_a_blurred_file_does_not_stand_in_for_a_sharp_one():
    sharp = form(1, (400, 500))
    assert lacks(file_of(sharp.filter(ImageFilter.GaussianBlur(1.5))), jpeg(sharp)) is not None


@pytest.mark.parametrize("size", [(384, 256), (1500, 1000)])
def test_a_copy_that_ranks_higher_does_not_stand_in_for_its_original(size):
    photo = Image.blend(scene(0, size), Image.new("RGB", size, "grey"), 0.6)
    original, half = jpeg(photo, 95), scaled(photo, 0.5)
    assert lacks(jpeg(half.resize(size), 100), original) == Reason.DETAIL
    assert lacks(jpeg(half.resize(size), 95), jpeg(half, 95)) == Reason.ORIGINAL
    assert lacks(jpeg(recompressed(photo, 45), 100), original) == Reason.ORIGINAL
    assert lacks(original, jpeg(half)) is None


def test_shots_of_one_second_differ():
    def shot(fraction, quality):
        exif = Image.Exif()
        exif.get_ifd(0x8769).update({0x9003: "2024:05:04 12:00:00", 0x9291: fraction})
        return file_of(scene(0), "JPEG", exif=exif, quality=quality)

    assert lacks(shot("10", 95), shot("35", 90)) == Reason.TIME
    assert lacks(shot("10", 95), shot("100", 90)) is None


@pytest.mark.parametrize("size", [(1, 1), (1, 300), (300, 2), (7, 9)])
def test_tiny_and_thin_pictures_are_compared(size):
    black, white = (Image.new("RGB", size, colour) for colour in ("black", "white"))
    assert lacks(file_of(scaled(white, 2)), jpeg(white)) is None
    assert lacks(jpeg(white), file_of(scaled(white, 2))) is None
    assert lacks(file_of(black), jpeg(white)) == Reason.CONTENT
