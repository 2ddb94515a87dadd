"""The measures and the faults that they show, on pictures that have been saved and decoded."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageDraw, ImageFilter

from cbir_dist.analysis.audit.faults import pixel_faults, size_faults
from cbir_dist.attributes.quality import MEASURES, quality
from cbir_dist.images.decode import decode
from tests.audit.pictures import FAULTS, SOUND, scene
from tests.support import encoded

#: What `fusion`, `hybrid` and `dinov2` decode to.
AREAS = (12_288, 20_000, 65_536)


def faults_of(image, area=20_000):
    pixels = decode(encoded(image, quality=85), area).pixels
    return {name for name, score in pixel_faults(quality(pixels)[None]).items() if score[0] > 0}


@pytest.mark.parametrize(("issue", "how"), list(FAULTS)[:6])
def test_a_planted_fault_is_found_and_no_other(issue, how):
    for seed in range(4):
        assert faults_of(scene(seed)) == set()
        assert faults_of(FAULTS[issue, how](scene(seed), np.random.default_rng(seed))) == {issue}


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_picture_has_no_fault(kind):
    for seed, area in enumerate(AREAS):
        picture = SOUND[kind](scene(seed, (480, 320)), np.random.default_rng(seed))
        assert faults_of(picture, area) == set()


def test_a_large_photograph_is_judged_as_it_looks_whole():
    large = scene(0, (600, 400)).resize((2400, 1600), Image.BICUBIC)  # soft, pixel by pixel
    blurred = scene(0).filter(ImageFilter.GaussianBlur(2)).resize(large.size, Image.BICUBIC)
    assert [faults_of(large, area) for area in AREAS] == [set()] * 3
    assert [faults_of(blurred, area) for area in AREAS] == [{"blurry"}] * 3


def test_a_sharp_subject_before_a_soft_background_is_not_blurry():
    picture = scene(0).filter(ImageFilter.GaussianBlur(5))
    picture.paste(scene(1, (60, 60)), (70, 40))
    assert faults_of(picture) == set()


def test_a_red_shape_is_sharp_although_its_colour_is_stored_at_half_size():
    ImageDraw.Draw(picture := Image.new("RGB", (187, 126))).circle((90, 60), 40, (220, 0, 0))
    assert faults_of(picture) == set()


def test_a_page_with_one_line_is_not_blank():
    ImageDraw.Draw(page := Image.new("RGB", (850, 1100), "white")).text(
        (90, 503), "Nothing on this page but one line", "black", font_size=16
    )
    assert faults_of(page) == set()


def test_a_dark_screen_with_one_line_is_not_dark_wherever_the_line_is():
    for top in range(10, 50, 5):
        screen = Image.new("L", (1280, 800), 12)
        ImageDraw.Draw(screen).text((10, top), "user@host:~$ ls -l /home/user", 230, font_size=16)
        assert faults_of(screen) == set()


def test_the_measures_of_a_known_picture():
    pixels = np.full((120, 200, 3), 255, np.uint8)
    pixels[:, :100] = 51
    assert dict(zip(MEASURES, quality(pixels), strict=True)) == pytest.approx(
        {"sharpness": 0.83, "contrast": 0.8, "shadows": 0.2, "highlights": 1, "brightness": 0.6}
        | {"clipped": 0.5, "burnt": 0, "flatness": 1, "backdrop": 0.5},
        abs=1e-3,
    )


@given(arrays(np.uint8, st.tuples(st.integers(1, 12), st.integers(1, 12), st.just(3))))
def test_the_measures_are_shares_and_read_only_the_image(pixels):
    measures = []
    for around in (0, 255):
        memory = np.full(3 * pixels.size, around, np.uint8)
        memory[pixels.size : -pixels.size] = pixels.reshape(-1)
        measures.append(quality(memory[pixels.size : -pixels.size].reshape(pixels.shape)).tolist())
    assert measures[0] == measures[1]
    assert 0 <= min(measures[0]) <= max(measures[0]) <= 1


@pytest.mark.parametrize(
    ("size", "usual", "expected"),
    [
        ((64, 48), (187, 126), {"tiny"}),
        ((32, 32), (32, 32), set()),
        ((1, 1), (1, 1), {"tiny"}),
        ((640, 480), (4000, 3000), set()),
        ((1920, 804), (640, 480), set()),
        ((300, 900), (640, 480), {"odd-shape"}),
        ((728, 90), (728, 90), set()),
    ],
)
def test_size_and_shape_are_judged_beside_the_collection(size, usual, expected):
    scores = size_faults(np.array([size]), np.array([usual]))
    assert {name for name, score in scores.items() if score[0] > 0} == expected
