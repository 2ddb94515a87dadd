import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data as samples
from skimage.color import rgb2hsv
from skimage.feature import graycomatrix, graycoprops

import cbir_dist
from cbir_dist.descriptors.hcs import Hcs1, Hcs2, Hcs3, Hcs4
from cbir_dist.descriptors.hcs.layers import layer_labels, sample_planes
from cbir_dist.descriptors.hcs.measurements import (
    layer_maps,
    layer_measurements,
    literal_similarities,
)
from cbir_dist.descriptors.hcs.sensing import gaussian_matrices, layer_norms
from cbir_dist.descriptors.hcs.texture import associations, glcm_statistics, layer_pairs
from cbir_dist.descriptors.registry import descriptor_from_spec, get_descriptor
from cbir_dist.errors import UsageError
from tests.descriptors.ranking import describe, distances, feature_distances, fit, flat

PAPER_EDGES = {  # Eq. 7 and 8
    72: ([0, 20, 45, 75, 155, 190, 270, 295], [0, 0.2, 0.65]),
    256: (
        [0, 15, 25, 45, 55, 80, 108, 140, 165, 190, 220, 255, 275, 290, 315, 330],
        [0, 0.15, 0.4, 0.75],
    ),
}
WIDTHS = {"hcs-1": 76, "hcs-2": 260, "hcs-3": 76 + 36**2, "hcs-4": 260 + 64**2}


def pair_counts(labels, levels):
    """scikit-image's co-occurrence matrices at two pixels' distance, along axes and diagonals."""
    straight = graycomatrix(labels, [2], [0, np.pi / 2], levels, symmetric=True)
    diagonal = graycomatrix(labels, [8**0.5], [np.pi / 4, 3 * np.pi / 4], levels, symmetric=True)
    return np.concatenate([straight, diagonal], axis=3)


@pytest.mark.parametrize("layers", PAPER_EDGES)
def test_layers_have_the_papers_edges(layers):
    pixels = np.random.default_rng(0).integers(0, 256, (512, 512, 3), np.uint8)
    pixels[0, :256] = np.arange(256)[:, None]
    hue, saturation, value = np.moveaxis(rgb2hsv(pixels), -1, 0) + 1e-9
    hue_edges, edges = PAPER_EDGES[layers]
    expected = np.digitize(hue * 360, hue_edges) - 1
    for channel in (saturation, value):
        expected = expected * len(edges) + np.digitize(channel, edges) - 1
    np.testing.assert_array_equal(layer_labels(sample_planes(pixels, 512), layers), expected)


def test_sampling_picks_the_middle_of_each_cell():
    pixels = np.arange(6 * 1 * 3, dtype=np.uint8).reshape(6, 1, 3)
    assert sample_planes(pixels, 2).T.tolist() == [[3, 4, 5]] * 2 + [[12, 13, 14]] * 2


@given(st.integers(1, 20), st.integers(1, 12), st.integers(1, 30))
def test_norms_of_disjoint_layers_equal_the_dense_product(size, measurements, layers):
    labels = np.random.default_rng(size).integers(0, layers, (size, size), np.uint8)
    phi = gaussian_matrices(size, measurements)
    expected = [np.linalg.norm(phi[0].T @ (labels == i) @ phi[1]) for i in range(layers)]
    np.testing.assert_allclose(layer_norms(labels, layers, phi), expected, 1e-4, 1e-5)


@pytest.mark.parametrize(("kind", "shape"), [(Hcs1, (2, 72, 36)), (Hcs2, (2, 256, 64))])
def test_colour_features_are_norms_of_eq_10(kind, shape):
    phi, photo = kind().create_assets()["phi"], samples.astronaut()
    assert phi.shape == shape
    np.testing.assert_allclose(np.linalg.norm(phi, axis=2), 1, 1e-6)
    dense = phi[0].T @ layer_maps(photo, kind.layers) @ phi[1]
    np.testing.assert_allclose(layer_measurements(photo, phi), dense, atol=1e-3)
    expected = (np.linalg.norm(dense, axis=(1, 2)) / kind.layers) ** 0.8
    np.testing.assert_allclose(describe(kind(), [photo])[0, : kind.layers], expected, 1e-3)


def test_glcm_statistics_match_scikit_image():
    grey = samples.camera()[100:200, 150:270]
    matrices = pair_counts(grey // 8, 32)
    names = ("ASM", "contrast", "homogeneity", "entropy")
    expected = [graycoprops(matrices, name).mean() for name in names]
    np.testing.assert_allclose(glcm_statistics(grey), expected)


@pytest.mark.parametrize("kind", [Hcs3, Hcs4])
def test_sglcm_features_are_eq_17_of_the_weighted_counts(kind):
    phi, photo = kind().create_assets()["phi"], samples.coffee()
    labels = layer_labels(sample_planes(photo, 256), kind.layers)
    counts = pair_counts(labels, kind.layers).sum(axis=(2, 3))
    np.testing.assert_array_equal(layer_pairs(labels, kind.layers), counts)
    totals = np.maximum(counts.sum(axis=1), 1.0)
    weighted = (counts / np.outer(totals, totals) ** 0.4) ** 0.7
    expected = phi[0].T @ (weighted / np.linalg.norm(weighted)) @ phi[1]
    features = describe(kind(), [photo])[0, kind.layers + 4 :]
    np.testing.assert_allclose(features, expected.ravel(), 1e-3, 1e-6)


def test_stripes_by_hand():
    # Columns 0 0 1 1 0 0, three high. At distance 2, 4 x 3 pairs across and 2 x 4 diagonal ones
    # differ; the 6 upright ones agree. Each counts from both ends.
    labels = np.tile(np.array([0, 0, 1, 1, 0, 0], np.uint8), (3, 1))
    assert layer_pairs(labels, 2).tolist() == [[8, 20], [20, 4]]
    np.testing.assert_allclose(associations(np.array([[7, 0], [0, 0]], np.int32)), [[1, 0], [0, 0]])
    assert glcm_statistics(np.full((5, 5), 99, np.uint8)).tolist() == [1, 0, 1, 0]


def test_literal_eq_27():
    measurements = np.random.default_rng(0).random((3, 5, 36, 36), np.float32)
    squares = ((measurements[:2, None] - measurements) ** 2).sum(axis=(2, 3, 4))
    found = literal_similarities(measurements[:2], measurements)
    np.testing.assert_allclose(found, 1 / (1 + squares), 1e-5)


def test_distance_is_one_minus_eq_28():
    descriptor = Hcs3(colour_weight=0.6, glcm_weight=0.1, sglcm_weight=0.3)
    photos = [samples.coffee(), samples.chelsea()]
    gaps = np.abs(np.subtract(*describe(descriptor, photos).astype(float)))
    parts = [0.05 * gaps[:72].sum(), 0.125 * gaps[72:76].sum(), ((1.25 * gaps[76:]) ** 2).sum()]
    expected = 1 - np.dot([0.6, 0.1, 0.3], 1 / (1 + np.array(parts)))
    assert distances(descriptor, photos, photos)[0].tolist() == pytest.approx([0, expected], 1e-4)


@pytest.mark.parametrize("name", WIDTHS)
def test_only_the_same_image_is_at_distance_0(name):
    descriptor = get_descriptor(name)
    assert descriptor_from_spec(descriptor.spec()) == descriptor
    photo = samples.coffee()
    images = [photo, photo[:1], photo[:, :1], flat((255, 0, 0), 1, 1), flat(0), flat(255)]
    features = describe(descriptor, images)
    assert features.shape == (6, WIDTHS[name])
    assert features.dtype == descriptor.dtype
    np.testing.assert_array_equal(np.sign(distances(descriptor, images, images)), 1 - np.eye(6))


def test_colour_alone_searches_only_the_layers():
    descriptor = get_descriptor("hcs-4", sglcm_weight="0")
    assert fit(descriptor, describe(descriptor, [flat(9)])).columns.tolist() == list(range(256))


def test_the_stored_phi_is_the_one_used():
    phi, photo = Hcs1().create_assets()["phi"] * 32, samples.coffee()
    phi.flags.writeable = False
    scaled = Hcs1().extractor({"phi": phi})([photo])[0, :72]
    np.testing.assert_allclose(scaled, describe(Hcs1(), [photo])[0, :72] * 256, 2e-3)


@pytest.mark.parametrize(
    "weights", [{"colour_weight": 0, "glcm_weight": 0}, {"glcm_weight": -1}, {"colour_weight": 2}]
)
def test_bad_weights_are_refused(weights):
    with pytest.raises(UsageError, match="from 0 to 1 and not all 0"):
        get_descriptor("hcs-1", **weights)


@pytest.mark.parametrize("name", WIDTHS)
@pytest.mark.parametrize("count", [1, 6])
def test_dimensions_gives_short_vectors_that_tell_images_apart(name, count):
    descriptor = get_descriptor(name, dimensions="64")
    assert descriptor_from_spec(descriptor.spec()) == descriptor
    photo = samples.coffee()
    features = describe(descriptor, [photo, photo[:1], photo[:99], flat(9), flat(99), flat(255)])
    model = fit(descriptor, features[:count])
    vectors = model.transform(features)
    assert (model.metric.name, model.dimensions) == ("cosine", 64)
    apart = model.metric.distances(vectors, vectors[:count])
    np.testing.assert_array_equal(np.sign(apart), 1 - np.eye(6, count))


def test_dimensions_are_no_more_than_the_columns_searched():
    descriptor = Hcs1(colour_weight=0, dimensions=64)
    assert fit(descriptor, describe(descriptor, [flat(9), samples.coffee()])).dimensions == 4
    with pytest.raises(UsageError, match="dimensions must be from 2 to 512"):
        Hcs1(dimensions=0)


def test_without_dimensions_the_spec_is_the_one_that_older_indexes_record():
    parameters = {"colour_weight": 0.5, "glcm_weight": 0.0, "sglcm_weight": 0.4}
    assert Hcs4().spec() == {"name": "hcs-4", "version": 1, "parameters": parameters}
    assert Hcs4(0.5, 0.0, 0.4) == Hcs4()


def test_dimensions_come_and_go_with_no_image_decoded(build, update, photos, tmp_path):
    build(photos, index := tmp_path / "index", descriptor="hcs-3")
    query = next(photos.rglob("*.jpg"))
    for dimensions, length in (("16", 16), ("none", 72 + 36**2)):
        assert update(index, params={"dimensions": dimensions}).decoded == 0
        opened = cbir_dist.open_index(index)
        assert opened.embed(query).size == length
        assert opened.query(query, 1).paths == [str(query)]


def test_with_64_dimensions_the_papers_figures_are_reached(data):
    files = sorted(data.glob("corel1k/*/*"))
    features = {kind.layers: cbir_dist.describe(files, kind.name) for kind in (Hcs3, Hcs4)}
    classes = np.arange(1000) // 100
    for name, published in (("hcs-2", 0.784), ("hcs-3", 0.762), ("hcs-4", 0.801)):
        descriptor = get_descriptor(name, dimensions=64)
        rows = features[descriptor.layers][:, : WIDTHS[name]]
        nearest = feature_distances(descriptor, rows, rows).argsort(axis=1)[:, :20]
        assert (classes[nearest] == classes[:, None]).mean() >= published, name


def test_the_documented_reconstruction_recovers_a_layer():
    page = (Path(__file__).parents[2] / "docs/internals/hcs-method.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, names := {})
    layer, recovered = names["layer"], names["recovered"]
    assert 0.1 < layer.mean() < 0.5
    assert (layer & recovered).sum() / (layer | recovered).sum() > 0.85
