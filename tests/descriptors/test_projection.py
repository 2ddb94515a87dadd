import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from cbir_dist.descriptors.projection import (
    _neighbour_covariance,
    _principal_axes,
    _principal_components,
    fit_projection,
)


def projected(sample, dimensions, queries):
    ones = np.ones(sample.shape[1])
    centre, projection = fit_projection(sample, ones, ones, dimensions)
    vectors = (queries - centre) @ projection
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@given(st.integers(1, 60), st.integers(1, 5), st.integers(0, 30), st.integers(2, 30))
def test_any_sample_gives_a_full_rank_map(distinct, copies, varying, dimensions):
    random = np.random.default_rng(distinct)
    sample = (random.normal(size=(distinct, 30)) * (np.arange(30) < varying)).repeat(copies, 0)
    centre, projection = fit_projection(sample, np.ones(30), np.ones(30), dimensions)
    assert np.linalg.matrix_rank(projection) == dimensions
    assert np.linalg.norm((sample - centre) @ projection, axis=1).min() > 0.9


@pytest.mark.parametrize("count", [2, 7, 300])
def test_neighbour_covariance_equals_a_sum_over_pairs(count):
    # Tight groups of six, so that rounding cannot change who the five nearest are.
    random = np.random.default_rng(0)
    groups = random.normal(size=(count // 6 + 1, 20)).repeat(6, axis=0)
    points = groups[: count if count < 6 else None]
    points = points + random.normal(size=points.shape) / 100
    pairs = [(a, b) for a, b in np.ndindex(len(points), len(points)) if a // 6 == b // 6]
    differences = np.array([points[a] - points[b] for a, b in pairs if a != b])
    expected = differences.T @ differences / (2 * len(differences))
    assert_allclose(_neighbour_covariance(points, points), expected, atol=1e-12)


def test_directions_in_which_neighbours_differ_are_played_down():
    random, labels = np.random.default_rng(0), np.arange(40).repeat(25)
    kinds = random.normal(size=(40, 12))[labels] + random.normal(size=(1000, 12)) / 10
    sample = np.hstack([kinds, random.normal(size=(1000, 12))])

    def precision(units):
        return (labels[np.argsort(-units @ units.T, axis=1)[:, :25]] == labels[:, None]).mean()

    assert precision(sample / np.linalg.norm(sample, axis=1, keepdims=True)) < 0.75
    assert precision(projected(sample, 24, sample)) > 0.9


@pytest.mark.parametrize("rank", [0, 5, 200])
def test_a_wide_sample_gets_nearly_its_exact_principal_components(rank):
    random = np.random.default_rng(0)
    factors = random.normal(size=(1210, rank)) / np.arange(1, rank + 1)
    points = factors @ random.normal(size=(rank, 1220))
    variances, axes, coordinates = _principal_components(points, 20)
    assert_allclose(variances, _principal_axes(points, 20)[0], rtol=0.01)
    assert_allclose(axes.T @ axes, np.eye(min(rank, 20)), atol=1e-9)
    assert_allclose(coordinates, points @ axes, atol=1e-9)


def test_a_query_is_not_mistaken_for_its_shadow_on_the_sample():
    sample = np.random.default_rng(0).normal(size=(5, 60)) * (np.arange(60) < 30)
    known, unlike = projected(sample, 32, sample[0] + [[0], [9]] * (np.arange(60) >= 30))
    assert known @ unlike < 0.9


def test_the_map_does_not_depend_on_the_number_of_threads():
    script = """
import hashlib
import numpy as np
from cbir_dist.descriptors.projection import Settings, fit_projection
for images, width, settings in (700, 300, Settings()), (1300, 1250, Settings(3, 0.04, 2, 0.1)):
    sample = np.random.default_rng(0).normal(size=(images, width)).cumsum(axis=1)
    centre, projection = fit_projection(sample, np.ones(width), np.ones(width), 32, settings)
    print(hashlib.sha256(centre.tobytes() + projection.tobytes()).hexdigest())
"""
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"OPENBLAS_NUM_THREADS": threads}
        )
        for threads in "12"
    }
    assert len(digests) == 1
