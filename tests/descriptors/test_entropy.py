import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.stats import entropy

from cbir_dist.descriptors.entropy import BINS, column_counts, entropies, select_columns

EDGES = np.outer(2.0 ** np.arange(-20, 12), [1, 1.25, 1.5, 1.75]).ravel()
FEATURES = arrays(
    st.sampled_from([np.float16, np.float32]),
    array_shapes(min_dims=2, max_dims=2, max_side=70),
    elements={"allow_nan": False},
)


@given(FEATURES)
def test_bins_are_four_to_an_octave_on_both_sides_of_zero(features):
    values = features.astype(float)
    steps = np.maximum(np.digitize(np.abs(values), EDGES), 1) * np.sign(values).astype(int)
    expected = [np.bincount(column + BINS // 2, minlength=BINS) for column in steps.T]
    counts = column_counts(features)
    assert counts.dtype == np.int32
    np.testing.assert_array_equal(counts, expected)


@given(FEATURES, st.integers(0, 70))
def test_partitions_add_up_to_the_whole(features, cut):
    features.flags.writeable = False
    added = column_counts(features[:cut]) + column_counts(features[cut:][::-1])
    np.testing.assert_array_equal(added, column_counts(features))


def test_entropy_by_hand():
    features = np.array([[0, 5, 1, -1], [0, 5, 1, 0], [-0.0, 5, 8, 1], [0, 5, 8, 8]], np.float32)
    assert entropies(column_counts(features)).tolist() == [0, 0, 1, 2]


def test_entropy_agrees_with_scipy_beyond_32_bit_totals():
    counts = np.random.default_rng(0).integers(0, 2**30, (5, BINS), dtype=np.int32)
    np.testing.assert_allclose(entropies(counts), entropy(counts.astype(float), base=2, axis=1))


def test_no_rows_have_no_entropy():
    assert entropies(column_counts(np.empty((0, 2), np.float32))).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"keep": 1}, [3]),
        ({"keep": 2}, [1, 3]),
        ({"keep": 9}, [0, 1, 2, 3, 4]),
        ({"share": 0.01}, [3]),
        ({"share": 0.7}, [1, 3]),
        ({}, [1, 3, 4]),
        ({"share": 1}, [0, 1, 2, 3, 4]),
    ],
)
def test_selection(options, expected):
    assert select_columns(np.array([0, 2.4, 0.2, 5, 2.4]), **options).tolist() == expected


@pytest.mark.parametrize("images", [1, 2, 20])
def test_a_small_collection_keeps_its_constant_columns(images):
    features = np.zeros((images, 3), np.float32)
    features[:, 1] = 2.0 ** -np.arange(images)
    assert select_columns(entropies(column_counts(features))).tolist() == [0, 1, 2]
