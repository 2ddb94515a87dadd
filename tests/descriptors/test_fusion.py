import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image, ImageDraw, ImageOps

from cbir_dist.descriptors import descriptor_from_spec, get_descriptor
from cbir_dist.descriptors.fusion import Fusion
from cbir_dist.errors import UsageError
from cbir_dist.images.decode import decode
from tests.descriptors.ranking import describe, distances, feature_distances, fit, flat, views
from tests.support import encoded

FUSION = Fusion()
SHAPES, COLOURS = ("ball", "ring", "cone", "cross"), ("firebrick", "seagreen", "navy", "gold")


def decoded(data):
    return decode(data, FUSION.working_pixels).pixels


def product(shape, colour, seed):
    """An object on white, of any size and in any place, on an upright or a level canvas."""
    random = np.random.default_rng(seed)
    canvas = Image.new("RGB", random.permutation([240, 180]).tolist(), "white")
    (x, y), side = random.integers(5, 50, 2).tolist(), int(random.integers(70, 125))
    draw, box = ImageDraw.Draw(canvas), (x, y, x + side, y + side)
    if shape == "cone":
        draw.polygon([(x, y + side), (x + side // 2, y), (x + side, y + side)], colour)
    elif shape == "cross":
        draw.line((x + side // 2, y, x + side // 2, y + side), colour, side // 4)
        draw.line((x, y + side // 2, x + side, y + side // 2), colour, side // 4)
    else:
        draw.ellipse(box, colour if shape == "ball" else None, colour, side // 6)
    return decoded(encoded(canvas))


def precision(apart, labels, k):
    return (labels[np.argsort(apart, axis=1)[:, :k]] == labels[:, None]).mean()


@pytest.fixture(scope="module")
def photos():
    return views()


@pytest.fixture(scope="module")
def features(photos):
    return describe(FUSION, [np.array(photo) for photo in photos])


def test_its_spec_round_trips():
    assert get_descriptor("fusion") == FUSION
    assert descriptor_from_spec(Fusion(dimensions=64).spec()) == Fusion(dimensions=64)


@pytest.mark.parametrize("dimensions", [-1, 1, 513])
def test_impossible_dimensions_are_refused(dimensions):
    with pytest.raises(UsageError, match="dimensions must be from 2 to 512"):
        Fusion(dimensions=dimensions)


@pytest.mark.parametrize(
    ("count", "asked", "length"),
    [(1, 512, 512), (100, 2, 2), (100, 128, 128), (200, 128, 64), (600, 128, 100), (800, 128, 128)],
)
def test_vectors_are_as_long_as_asked_or_as_the_collection_supports(features, count, asked, length):
    model = fit(Fusion(asked), np.resize(features, (count, features.shape[1])))
    assert model.transform(features).shape == (100, length)


def test_an_image_has_the_same_features_in_any_batch_and_layout(photos, features):
    pixels = np.asarray(photos[7])
    layouts = [pixels, np.asfortranarray(pixels), pixels[::-1].copy()[::-1]]
    assert features.dtype == np.float16
    assert features.shape[1] == sum(FUSION.parts({}).values())
    assert_array_equal(describe(FUSION, layouts), features[[7, 7, 7]])
    assert describe(FUSION, []).shape == (0, features.shape[1])


@settings(max_examples=60)
@given(*[st.sampled_from([1, 2, 5, 97, 1500])] * 2, st.sampled_from([1, 2, 256]), st.integers(0, 9))
def test_any_shape_and_content_gives_finite_features(height, width, levels, seed):
    steps = np.random.default_rng(seed).integers(0, levels, (height, width, 3), np.uint8)
    assert np.isfinite(describe(FUSION, [steps * np.uint8(255 // max(levels - 1, 1))])).all()


@pytest.mark.parametrize("count", [1, 2, 20, 100])
@pytest.mark.parametrize("grey", [False, True])
def test_only_the_image_itself_is_at_distance_zero(photos, count, grey):
    images = [np.array(photo.convert("L").convert("RGB") if grey else photo) for photo in photos]
    unlike = [product("ring", "navy", 0), flat(0, 1, 1), flat((255, 0, 255))]
    apart = distances(FUSION, images[:count] + unlike, images[:count])
    assert_array_equal(apart == 0, np.eye(count + len(unlike), count, dtype=bool))
    assert apart[count:].min() > 0.01


def test_identical_images_rank_queries_by_likeness(photos):
    original = np.array(photos[0])
    queries = [original, decoded(encoded(photos[0])), np.array(photos[1])]
    apart = distances(FUSION, queries, [original] * 30)
    assert (apart == apart[:, :1]).all()
    assert 0 == apart[0, 0] < 2 * apart[1, 0] < apart[2, 0]


def test_two_near_copies_alone_are_near(photos):
    pair = [np.array(photos[0]), decoded(encoded(photos[0]))]
    assert 0 < distances(FUSION, pair, pair)[0, 1] < 0.15  # seen from their mean, it is 2


def test_flat_images_find_their_colour():
    colours = list(itertools.product((10, 90, 170, 250), repeat=3))
    queries = [flat(np.add(colour, 2), 300, 200) for colour in colours]
    apart = distances(FUSION, queries, [flat(colour, 1, 1) for colour in colours])
    assert apart.argmin(axis=1).tolist() == list(range(len(colours)))


def test_products_on_white_rank_by_shape_and_colour_wherever_they_stand():
    kinds = list(itertools.product(SHAPES, COLOURS)) * 6
    images = [product(*kind, seed) for seed, kind in enumerate(kinds)]
    assert precision(distances(FUSION, images, images), np.arange(len(kinds)) % 16, 6) > 0.9


@pytest.mark.parametrize(
    "edit",
    [
        lambda image: image.resize((80, 60)),
        lambda image: image.crop((8, 6, 152, 114)),
        lambda image: ImageOps.expand(image, 15, "white"),
        lambda image: ImageOps.pad(image, (160, 160), color="black"),
        ImageOps.mirror,
    ],
    ids=["half size", "cropped", "bordered", "letterboxed", "mirrored"],
)
def test_a_copy_finds_its_original(photos, features, edit):
    # A view of empty sky has nothing to know it by.
    rows = [row for row, photo in enumerate(photos) if np.std(photo.convert("L")) > 15]
    copies = describe(FUSION, [decoded(encoded(edit(photos[row]))) for row in rows])
    assert np.mean(feature_distances(FUSION, copies, features).argmin(axis=1) == rows) >= 0.95


@pytest.fixture(scope="module")
def corel(data):
    paths = sorted(data.glob("corel1k/*/*"))
    return describe(FUSION, [decoded(path.read_bytes()) for path in paths])


def test_corel_1000_ranks_better_than_published(corel):
    assert precision(feature_distances(FUSION, corel, corel), np.arange(1000) // 100, 20) > 0.85


@pytest.mark.parametrize("each", [2, 10, 30])
def test_a_small_collection_ranks_as_well_as_without_projection(corel, each):
    labels, gains = np.arange(10).repeat(each), []
    for first in range(0, 101 - each, max(each, 10)):
        rows = corel[100 * labels + first + np.tile(np.arange(each), 10)].astype(np.float32)
        standard = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 0.01)
        units = [x / np.linalg.norm(x, axis=1, keepdims=True) for x in (rows, standard)]
        plain = np.array([precision(-x @ x.T, labels, each) for x in units])
        gains.append(precision(feature_distances(FUSION, rows, rows), labels, each) - plain)
    over_raw, over_standardised = np.mean(gains, axis=0)
    assert over_raw > 0.02
    assert over_standardised > (-0.01 if each == 2 else 0)  # level at 20 images
