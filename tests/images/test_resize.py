import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cbir_dist.images.resize import resize, resize_to_area

sides = st.integers(1, 70)


@given(sides, sides, sides, sides)
def test_it_is_pillows_bilinear_filter(height, width, new_height, new_width):
    new_height, new_width = max(new_height, height // 8), max(new_width, width // 8)
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    expected = Image.fromarray(noise).resize((new_width, new_height), Image.Resampling.BILINEAR)
    assert np.abs(resize(noise, new_height, new_width) - np.array(expected, int)).max() <= 3


@given(st.integers(1, 400), sides, sides, sides, st.integers(0, 255))
def test_a_flat_image_keeps_its_colour(height, width, new_height, new_width, level):
    colour = (level, 255, 0)
    flat = np.full((height, width, 3), colour, np.uint8)
    assert (resize(flat, new_height, new_width) == colour).all()


def test_a_steep_reduction_does_not_alias():
    stripes = np.zeros((2, 4096, 3), np.uint8)
    stripes[:, ::2] = 255
    assert np.abs(resize(stripes, 1, 4) - 127.5).max() < 3


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((256, 384), (126, 190)),
        ((2, 3), (126, 190)),
        ((126, 187), (126, 187)),
        ((1, 1), (155, 155)),
        ((1, 100_000), (1, 24_000)),
        ((100_000, 1), (24_000, 1)),
    ],
)
def test_resizing_to_an_area(shape, expected):
    assert resize_to_area(np.zeros((*shape, 3), np.uint8), 24_000).shape == (*expected, 3)


def test_views_and_read_only_arrays():
    noise = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    view = noise[::-1, 5:20]
    view.flags.writeable = False
    assert np.array_equal(resize(view, 9, 9), resize(view.copy(), 9, 9))


@pytest.mark.parametrize("shape", [(4, 4), (4, 4, 4), (0, 4, 3)])
def test_other_shapes_are_refused(shape):
    with pytest.raises(ValueError, match="Cannot resize"):
        resize(np.zeros(shape, np.uint8), 2, 2)
