import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from cbir_dist.descriptors import Model
from cbir_dist.metrics import Cosine


@given(
    st.sampled_from([0, 1, 63, 65, 130]),
    st.integers(1, 40),
    st.sampled_from([None, (), (1,), (37,), (128,)]),
    st.booleans(),
    st.sampled_from([np.float16, np.float32, np.float64, np.uint8]),
)
def test_transform_is_the_formula_summed_in_order(rows, width, shape, centred, dtype):
    random = np.random.default_rng(rows * width)
    features = random.uniform(0, 9, (rows, 40)).astype(dtype)
    columns = np.sort(random.permutation(40)[:width])
    centre = random.random(width, np.float32) if centred else None
    projection = None if shape is None else random.standard_normal((width, *shape), np.float32)

    expected = features[:, columns].astype(np.float32) - (centre if centred else 0)
    if shape == ():
        expected *= projection
    elif shape:
        expected = sum(expected[:, [inner]] * projection[inner] for inner in range(width))
    found = Model(Cosine(), columns, centre, projection).transform(features)
    assert_array_equal(found, Cosine().canonical(expected), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_stored_arrays_are_read_in_any_layout_and_left_alone(tmp_path, dtype):
    random = np.random.default_rng(0)
    features = random.normal(size=(70, 20)).astype(dtype)
    arrays = np.arange(20), random.random(20, np.float32), random.random((20, 9), np.float32)
    expected = Model(Cosine(), *arrays).transform(features)
    for array in arrays:
        array.flags.writeable = False
    np.save(tmp_path / "features.npy", np.asfortranarray(features))
    stored = np.load(tmp_path / "features.npy", mmap_mode="r")
    assert_array_equal(Model(Cosine(), *arrays).transform(stored), expected)
