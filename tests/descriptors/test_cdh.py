import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from skimage import data as samples

from cbir_dist.descriptors.cdh import Cdh
from cbir_dist.descriptors.cdh.histograms import UNIT
from cbir_dist.descriptors.registry import descriptor_from_spec, get_descriptor
from cbir_dist.errors import UsageError
from tests.descriptors.cdh_reference import reference_canberra, reference_cdh
from tests.descriptors.ranking import describe, distances, fit, flat

TP, TQ, ORIENTATION = 375, 407, 443  # where the later histograms start
SETTINGS = [
    {},
    {"wrap_hue": False, "floor": 0},
    {"space": "lab", "colour_levels": "10x4x4"},
    {"distance": 3, "colour_levels": "8x3x2", "texture_levels": 256, "orientation_levels": 12},
    {"colour_levels": "256x4x4", "texture_levels": 1, "edge_texture_levels": 200},
    {"colour_levels": "1x1x1", "orientation_levels": 1},
]


def nonzero(features):
    return {int(column): features[column] for column in np.flatnonzero(features)}


@pytest.mark.parametrize("parameters", SETTINGS, ids=str)
@pytest.mark.parametrize("photo", [samples.astronaut, samples.chelsea])
def test_photographs_match_the_reference(photo, parameters):
    pixels = photo()[::4, ::5]
    expected = reference_cdh(pixels, **parameters)
    np.testing.assert_allclose(Cdh(**parameters).histograms(pixels), expected, 2e-3, 2e-4)


@settings(max_examples=150)
@given(
    arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9), st.just(3))),
    st.sampled_from(SETTINGS),
)
def test_tiny_images_match_the_reference(pixels, parameters):
    # Each of a pixel's eight differences is rounded by at most half a unit.
    np.testing.assert_allclose(
        Cdh(**parameters).histograms(pixels), reference_cdh(pixels, **parameters), atol=4.1 / UNIT
    )


def test_the_largest_differences_do_not_overflow():
    pixels = flat((0, 255, 0), 3, 3)
    pixels[1, 1] = (0, 0, 255)
    parameters = {"space": "lab", "colour_levels": "1x1x1", "texture_levels": 1}
    np.testing.assert_allclose(
        Cdh(**parameters).histograms(pixels)[:2], reference_cdh(pixels, **parameters)[:2], 1e-3
    )


def test_a_ramp_by_hand():
    # Greys 10, 20, 30, 40 share colour 0 and orientation 0, and neighbours differ by 10/255. The
    # first has pattern 11111111; the others, with a darker left side, 01111100 = 124.
    pixels = np.repeat(np.array([[[10], [20], [30], [40]]], np.uint8), 3, axis=2)
    step = 10 / 255 / 4
    expected = {
        0: 4 * step,  # Eq. 7: two pairs of one texture, from both ends
        TP + 31: step,  # Eq. 8: the first pixel has one neighbour, and the others five in all
        TP + 15: 5 * step,
        TQ + 35: step,  # Eq. 9
        TQ + 17: 5 * step,
        ORIENTATION: 4 * step,  # Eq. 10
    }
    assert nonzero(Cdh(floor=0).histograms(pixels)) == pytest.approx(expected)
    upright = Cdh(floor=0).histograms(pixels.transpose(1, 0, 2))
    assert nonzero(upright[ORIENTATION:]) == pytest.approx({8: 4 * step})


@pytest.mark.parametrize(
    ("wrap_hue", "difference"), [(True, 2 * np.sin(np.radians(4))), (False, 352 / 360)]
)
def test_two_reds_by_hand(wrap_hue, difference):
    pixels = np.array([[[255, 17, 0], [255, 0, 17]]], np.uint8)  # hues of 4° and 356°
    features = Cdh(wrap_hue=wrap_hue, texture_levels=1, floor=0).histograms(pixels)
    expected = {24: difference / 2, 374: difference / 2}
    assert nonzero(features[:TP]) == pytest.approx(expected, abs=1 / UNIT)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40_000), (700, 1), (300, 400)])
def test_a_flat_image_has_only_its_colour(shape):
    features = describe(Cdh(), [flat((0, 0, 255), *shape)])[0]
    assert nonzero(features) == pytest.approx({10 * 25 + 24: 0.1})


@pytest.mark.parametrize("count", [1, 2, 20])
def test_in_a_small_collection_only_the_same_image_is_at_distance_0(count):
    images = [samples.coffee()[:100, 25 * i : 25 * i + 100] for i in range(count - 1)]
    images.append(flat((255, 0, 0)))
    queries = [*images, flat((0, 0, 255)), flat((0, 0, 0))]
    np.testing.assert_array_equal(
        distances(Cdh(), queries, images) > 0, 1 - np.eye(count + 2, count)
    )


def test_keep_searches_that_many_columns_by_eq_12():
    photo, descriptor = samples.astronaut(), get_descriptor("cdh", keep="242")
    images = [photo[y : y + 128, x : x + 128] for y in (0, 150, 300) for x in (0, 150, 300)]
    features = describe(descriptor, images)
    chosen = features[:, fit(descriptor, features).columns]
    assert chosen.shape == (9, 242)
    np.testing.assert_allclose(
        distances(descriptor, images[:1], images)[0], reference_canberra(chosen[0], chosen), 1e-4
    )


def test_a_half_size_copy_finds_its_original(data):
    photos = [Image.open(path).convert("RGB") for path in sorted(data.glob("corel10k/?0/*"))]
    copies = []
    for photo in photos[::5]:
        photo.resize((photo.width // 2, photo.height // 2)).save(saved := io.BytesIO(), "JPEG")
        copies.append(np.array(Image.open(saved)))
    first = distances(Cdh(), copies, [np.array(photo) for photo in photos]).argmin(axis=1)
    assert np.mean(first == np.arange(0, len(photos), 5)) >= 0.95


def test_parameters_round_trip_and_set_the_parts():
    descriptor = get_descriptor("cdh", colour_levels="8x3x3", wrap_hue="no", texture_levels="8")
    assert descriptor_from_spec(descriptor.spec()) == descriptor
    assert list(descriptor.parts({}).values()) == [72, 8, 36, 16]
    assert describe(descriptor, []).shape == (0, 132)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("space", "rgb"),
        ("colour_levels", "375"),
        ("colour_levels", "0x5x5"),
        ("colour_levels", "300x1x1"),
        ("colour_levels", "20x20x20"),
        ("texture_levels", 257),
        ("edge_texture_levels", 0),
        ("orientation_levels", -1),
        ("distance", 0),
        ("floor", -0.1),
        ("area", 10**9),
        ("keep", 0),
        ("keep", 460),
    ],
)
def test_a_bad_parameter_is_named(key, value):
    with pytest.raises(UsageError, match=f"Parameter {key} must"):
        get_descriptor("cdh", **{key: value})
