from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from skimage import data as photographs

from cbir_dist.descriptors.fusion.border import trim_border
from cbir_dist.descriptors.fusion.channels import BANKS, cell_channels
from cbir_dist.descriptors.fusion.covariance import statistics
from cbir_dist.descriptors.fusion.filters import energies, phases
from cbir_dist.images.resize import resize
from tests.descriptors import fusion_reference as reference
from tests.descriptors.ranking import flat
from tests.support import encoded

SEEDS = st.integers(0, 2**32)
CELLS = st.integers(3, 20)


def noise(seed, height, width):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def padded(pixels, sides, colour):
    return np.array(ImageOps.expand(Image.fromarray(pixels), sides, colour))


@given(SEEDS, CELLS, CELLS, st.sampled_from([1, 2, 4]))
def test_energies_are_cell_means_of_clipped_correlations(seed, rows, columns, side):
    pixels, random = noise(seed, side * rows, side * columns), np.random.default_rng(seed)
    mixture = random.normal(size=3).astype(np.float32)
    limits = random.uniform(0, 500, (3, 2)) * [-1, 1]
    filters = np.hstack([random.normal(size=(3, 9)), limits]).astype(np.float32)
    found = energies(phases(pixels, side, mixture), columns, filters).reshape(3, rows, columns)
    expected = reference.inner_energies(pixels @ mixture.astype(float), side, filters)
    assert_allclose(found[:, 1:-1, 1:-1], expected, atol=2e-3)


@pytest.mark.parametrize("shape", [(24, 32), (33, 23), (8, 96)])
@pytest.mark.parametrize("name", ["astronaut", "coffee"])
def test_channels_equal_the_reference(name, shape):
    full = resize(getattr(photographs, name)(), *np.multiply(shape, 4))
    half = resize(full, *np.multiply(shape, 2))
    found, expected = cell_channels(full, half), reference.cell_channels(full, half, BANKS)
    # Signed squares, since a root magnifies rounding near zero.
    assert_allclose(found * abs(found), expected * abs(expected), rtol=1e-4, atol=2e-3)


def test_channels_of_a_mirror_image_are_mirrored():
    full, half = noise(0, 40, 48), noise(1, 20, 24)
    mirrored = cell_channels(full[:, ::-1].copy(), half[:, ::-1].copy()).reshape(-1, 8, 10)
    assert_allclose(mirrored[..., ::-1].reshape(-1, 80), cell_channels(full, half), atol=0.01)


@given(SEEDS, st.integers(1, 41), st.integers(1, 700), st.sampled_from([0, 0.01, 1, 5]))
def test_statistics_equal_a_function_of_the_eigenvalues(seed, count, cells, scale):
    random = np.random.default_rng(seed)
    mixing = random.normal(size=(count, count // 2 + 1)) * scale / np.sqrt(count)
    channels = (3 + mixing @ random.normal(size=(mixing.shape[1], cells))).astype(np.float32)
    expected = reference.statistics(channels.astype(float))
    assert_allclose(statistics(channels), expected, atol=2e-4)


@given(
    SEEDS,
    st.tuples(*[st.integers(1, 40)] * 4),
    st.sampled_from([(1, 1, 1, 1), (1, 0, 1, 0), (0, 1, 0, 1)]),
    st.tuples(*[st.integers(0, 255)] * 3),
)
def test_a_border_of_any_colour_and_widths_is_cut_exactly(seed, widths, sides, colour):
    pixels = noise(seed, 30, 20)
    bordered = padded(pixels, tuple(np.multiply(widths, sides).tolist()), colour)
    assert_array_equal(trim_border(bordered), pixels)


def test_a_frame_round_a_border_is_cut_too():
    pixels = noise(0, 30, 20)
    assert_array_equal(trim_border(padded(padded(pixels, 9, "white"), 4, "navy")), pixels)


@pytest.mark.parametrize("colour", ["white", "black"])
def test_a_border_is_found_through_jpeg_ringing(colour):
    bordered = padded(resize(photographs.chelsea(), 100, 150), 13, colour)
    pixels = np.array(Image.open(BytesIO(encoded(Image.fromarray(bordered), quality=75))))
    assert trim_border(pixels).shape == (100, 150, 3)


@pytest.mark.parametrize(
    "pixels",
    [
        flat(200, 1, 1),
        flat(200, 50, 60),
        padded(noise(0, 30, 30), (0, 20, 0, 0), "skyblue"),
        padded(padded(noise(0, 30, 30), (0, 20, 0, 0), "skyblue"), (0, 0, 0, 20), "green"),
        padded(flat(0, 3, 3), 20, "white"),
    ],
    ids=["one pixel", "flat", "sky", "sky and lawn", "speck"],
)
def test_plain_areas_that_are_no_border_stay(pixels):
    assert_array_equal(trim_border(pixels), pixels)
