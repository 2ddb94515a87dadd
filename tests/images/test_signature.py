import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cbir_dist.attributes.signature import LUMA_BYTES, SIGNATURE_BYTES, signature
from tests.duplicates.samples import scene

LEVELS = st.sampled_from([0, 255]) | st.integers(0, 255)


@given(st.integers(1, 700), st.integers(1, 700), st.tuples(LEVELS, LEVELS, LEVELS))
def test_a_flat_image_of_any_size_gives_its_colour(height, width, colour):
    result = signature(np.full((height, width, 3), colour, np.uint8))
    expected = Image.new("RGB", (1, 1), colour).convert("YCbCr").getpixel((0, 0))
    assert (result.dtype, result.shape) == (np.uint8, (SIGNATURE_BYTES,))
    assert np.abs(result - np.repeat(expected, [576, 64, 64])).max() <= 1


@pytest.mark.parametrize("size", [(134, 90), (192, 128), (390, 260)])
def test_the_stored_format_is_a_filtered_thumbnail_whatever_the_working_size(size):
    original = scene(0, (780, 520))
    planes = original.resize((48, 48), Image.BILINEAR).convert("YCbCr").split()
    expected = [p.resize((n, n), Image.BILINEAR) for p, n in zip(planes, (24, 8, 8), strict=True)]
    result = signature(np.array(original.resize(size, Image.LANCZOS))).astype(int)
    error = np.abs(result - np.concatenate(expected, axis=None))
    assert error.max() <= 5  # Pillow does not repeat the edges
    assert error[:LUMA_BYTES].mean() < 0.8
