import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import cbir_dist
from cbir_dist.descriptors import descriptor_from_spec
from cbir_dist.descriptors.fusion import Fusion
from cbir_dist.descriptors.hybrid import Hybrid, weights
from cbir_dist.descriptors.hybrid.network import Network, layer_arrays
from cbir_dist.images.decode import decode
from tests.descriptors.hybrid_reference import MODULES, RECORDED, integer_means, photographs
from tests.descriptors.ranking import describe, fit, flat, views
from tests.support import encoded

HYBRID = Hybrid()


@pytest.fixture(scope="module")
def assets():
    return HYBRID.create_assets()


@pytest.fixture(scope="module")
def extract(assets):
    return HYBRID.extractor(assets)


@pytest.fixture(scope="module")
def network(assets):
    return Network(assets, list(MODULES))


@pytest.fixture(scope="module")
def crops():
    return views()


@pytest.fixture(scope="module")
def features(extract, crops):
    return extract([np.array(photo) for photo in crops])


def distances(assets, queries, features):
    model = fit(HYBRID, features, assets)
    return model.metric.distances(model.transform(queries), model.transform(features))


def test_the_network_answers_as_timm_does(network):
    ours = zip(*map(network.means, photographs()), strict=True)
    with np.load(RECORDED) as recorded:
        for name, means in zip(MODULES, ours, strict=True):
            expected = recorded[name].astype(float)
            error = np.linalg.norm(np.array(means) - expected)
            # Rounding to 8 bits, against what tells the photographs apart.
            assert error < 0.2 * np.linalg.norm(expected - expected.mean(axis=0)), name


def test_the_network_computes_exactly_the_whole_numbers_of_the_formula(assets, network):
    harsh = np.random.default_rng(0).integers(0, 2, (48, 80, 3), np.uint8) * np.uint8(255)
    for pixels in (photographs()[0], harsh):
        expected = integer_means(assets, pixels)
        for name, means in zip(MODULES, network.means(pixels), strict=True):
            assert_allclose(means, expected[name], rtol=1e-6)


def test_no_pair_of_products_can_saturate_16_bits(assets):
    dense = [arrays["weights"] for layer, arrays in layer_arrays(assets) if not layer.depthwise]
    assert 2 * 255 * max(np.abs(weights.astype(int)).max() for weights in dense) < 2**15


def test_the_first_columns_are_those_of_fusion(features, crops):
    plain = describe(Fusion(), [np.array(photo) for photo in crops[:3]])
    assert features.shape[1] == sum(HYBRID.parts({}).values()) == plain.shape[1] + 576 + 960
    assert_array_equal(features[:3, : plain.shape[1]], plain)
    assert descriptor_from_spec(HYBRID.spec()) == HYBRID


def test_an_image_has_the_same_features_in_any_batch_layout_and_thread(extract, crops, features):
    pixels = np.asarray(crops[7])
    batch = [pixels, pixels[:40], np.asfortranarray(pixels), pixels[::-1].copy()[::-1]]
    with ThreadPoolExecutor(4) as pool:
        for rows in pool.map(extract, [batch] * 8):
            assert_array_equal(rows[[0, 2, 3]], features[[7, 7, 7]])
    assert extract([]).shape == (0, features.shape[1])


@settings(max_examples=40)
@given(*[st.sampled_from([1, 2, 97, 900])] * 2, st.sampled_from([1, 2, 256]))
def test_any_shape_and_content_gives_finite_features(extract, height, width, levels):
    steps = np.random.default_rng(0).integers(0, levels, (height, width, 3), np.uint8)
    assert np.isfinite(extract([steps * np.uint8(255 // max(levels - 1, 1))])).all()


@pytest.mark.parametrize("count", [1, 2, 20, 100])
def test_only_the_image_itself_is_at_distance_zero(assets, extract, features, count):
    queries = np.vstack([features[:count], extract([flat(0, 1, 1), flat((255, 0, 255))])])
    apart = distances(assets, queries, features[:count])
    assert_array_equal(apart == 0, np.eye(count + 2, count, dtype=bool))
    assert apart[count:].min() > 0.01


def test_two_near_copies_alone_are_near(assets, extract, crops):
    pair = extract([np.array(crops[0]), decode(encoded(crops[0]), 20_000).pixels])
    assert 0 < distances(assets, pair, pair)[0, 1] < 0.25  # seen from their mean, it is 2


@pytest.mark.parametrize(
    "edit",
    [
        lambda image: image.resize((80, 60)),
        lambda image: image.crop((8, 6, 152, 114)),
        lambda image: ImageOps.expand(image, 15, "white"),
    ],
    ids=["half size", "cropped", "bordered"],
)
def test_a_copy_finds_its_original(assets, extract, crops, features, edit):
    rows = [row for row, photo in enumerate(crops) if np.std(photo.convert("L")) > 15]
    copies = extract([decode(encoded(edit(crops[row])), 20_000).pixels for row in rows])
    assert np.mean(distances(assets, copies, features).argmin(axis=1) == rows) >= 0.95


def test_an_index_needs_neither_the_hub_nor_the_folder_again(build, update, photos, tmp_path):
    (folder := tmp_path / "weights").mkdir()
    shutil.copy(weights.downloaded(), folder)
    index = tmp_path / "index"
    build(photos, index, descriptor="hybrid", params={"weights": folder}, partition_size=7)
    shutil.rmtree(folder)
    added = photos / "added.png"
    Image.fromarray(photographs()[0]).save(added)
    assert update(index).added == 1
    assert cbir_dist.open_index(index).query(added, 1).paths == [str(added)]
    script = f"""if True:
        import os, sys, cbir_dist
        assert cbir_dist.open_index({str(index)!r}).query({str(added)!r}, 1)[0].distance == 0
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
        assert not {{"huggingface_hub", "safetensors", "torch", "onnx"}} & set(sys.modules)
    """
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
