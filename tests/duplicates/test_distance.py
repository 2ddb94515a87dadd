from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from cbir_dist.analysis.duplicates import DEFAULT_THRESHOLD
from cbir_dist.analysis.duplicates.distance import distances
from cbir_dist.analysis.duplicates.plain import plainness
from cbir_dist.analysis.duplicates.signature_keys import ORIGINS, SIGNS, keys_of
from tests.duplicates.samples import EDITS, cropped, recompressed, scene, shirt, signatures_of


def between(images):
    """The distances of all pairs."""
    signatures = signatures_of(images)
    return distances(
        signatures, keys_of(signatures), np.array([*combinations(range(len(images)), 2)])
    )


@pytest.mark.parametrize("image", [scene(1), shirt("firebrick")], ids=["scene", "shirt"])
def test_edits_are_copies_of_the_original_and_of_each_other(image):
    assert between([image, *(edit(image) for edit in EDITS.values())]).max() <= DEFAULT_THRESHOLD


@settings(max_examples=40)
@given(
    st.integers(0, 1000),
    st.lists(st.floats(0, 0.05), min_size=4, max_size=4),
    st.sampled_from(Image.Transpose),
)
def test_any_small_crop_in_any_orientation_is_a_copy(seed, insets, orientation):
    copy = recompressed(cropped(scene(seed), *insets).transpose(orientation), 80)
    assert between([scene(seed), copy])[0] <= DEFAULT_THRESHOLD


def test_distance_is_zero_for_equals_and_nearly_independent_of_order():
    assert between([scene(2), scene(2)])[0] == 0
    pair = [scene(2), cropped(scene(2))]
    assert between(pair)[0] == pytest.approx(between(pair[::-1])[0], abs=1e-3)


def test_different_scenes_are_far_apart():
    assert between([scene(seed) for seed in range(30)]).min() > 2 * DEFAULT_THRESHOLD


def test_one_product_in_another_colour_is_not_a_copy():
    colours = "red firebrick orange gold green teal blue navy purple pink black gray silver"
    names = colours.split()
    for pair, length in zip(combinations(names, 2), between([*map(shirt, names)]), strict=True):
        assert length > DEFAULT_THRESHOLD, pair


def test_a_crop_of_a_white_backdrop_does_not_explain_another_hue():
    first, second = (114, 43, 235), (130, 26, 231)
    same, other = (cropped(shirt(colour), 0.1, 0, 0.1, 0) for colour in (first, second))
    assert between([shirt(first), same])[0] <= DEFAULT_THRESHOLD < between([shirt(first), other])[0]


def test_different_pages_of_text_are_not_copies():
    random, pages = np.random.default_rng(0), []
    for _ in range(8):
        pages.append(Image.new("RGB", (300, 400), "white"))
        for y in range(30, 370, 14):
            line = "".join(random.choice(list("etaoinshrdlu  "), 48))
            ImageDraw.Draw(pages[-1]).text((30, y), line, "black")
    assert between(pages).min() > DEFAULT_THRESHOLD


def test_images_with_detail_only_at_the_rim_are_not_copies():
    images = [Image.new("RGB", (240, 240), "black") for _ in range(6)]
    for number, image in enumerate(images):
        ImageDraw.Draw(image).ellipse((20 * number, -4, 25 * number + 20, 4), "white")
    assert between(images).min() > DEFAULT_THRESHOLD


def test_flat_noisy_and_shaded_images_are_plain_and_a_small_mark_is_not():
    noise = np.random.default_rng(0).normal(128, 3, (128, 192, 3)).astype(np.uint8)
    ramp = Image.linear_gradient("L").convert("RGB")
    marked = Image.new("RGB", (200, 200), "white")
    ImageDraw.Draw(marked).ellipse((90, 90, 100, 100), "black")
    images = [Image.new("RGB", (1, 1)), noise, ramp, marked, scene(0)]
    signatures = signatures_of(images)
    assert plainness(signatures, keys_of(signatures))[0].tolist() == [
        True,
        True,
        True,
        False,
        False,
    ]


def test_turning_an_image_reorders_and_negates_its_key():
    pixels = np.array(scene(3))
    variants = [
        pixels[::flip, ::mirror].swapaxes(0, turn)
        for turn, flip, mirror in product((0, 1), (1, -1), (1, -1))
    ]
    keys = keys_of(signatures_of(variants)).astype(int)
    assert np.abs(keys - keys[0][ORIGINS] * SIGNS).max() <= 1
