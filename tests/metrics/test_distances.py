import json

import numpy as np
import pytest

from cbir_dist.errors import NotAnIndexError, UsageError
from cbir_dist.metrics import Canberra, Cosine, WeightedParts, metric_from_spec
from tests.metrics import reference
from tests.metrics.reference import KINDS, NAMES, make_metric, make_vectors


def distance(metric, a, b):
    a, b = metric.canonical(np.array([a, b], np.float32))
    return metric.distances(a[None], b[None]).item()


def test_cases_worked_by_hand():
    assert distance(Canberra(), [1, 3], [0, 2]) == pytest.approx(1 / 4 + 1 / 8)
    assert distance(Canberra(), [0, 0], [0, 4]) == pytest.approx(4 / 6)
    assert distance(Canberra(), [-5, 4], [0, 4]) == 0
    assert distance(Cosine(), [3, 4], [4, 3]) == pytest.approx(1 - 24 / 25, rel=1e-5)
    assert distance(Cosine(), [1e38, 0], [-1e-44, 0]) == 2
    assert distance(Cosine(), [0, 0], [0, 7]) == 0.5
    parts = WeightedParts((2, 1), (3, 1), ("l1", "sqeuclidean"))
    assert distance(parts, [0, 0, 0], [1, -2, 3]) == pytest.approx(1 - (3 / 4 + 1 / 10) / 4)
    assert distance(parts, [0, 0, 0], [1e-12, 0, 0]) == pytest.approx(0.75e-12, abs=1e-18)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("columns", [1, 2, 15, 16, 17, 128, 350])
def test_distances_follow_the_formulas(name, columns):
    metric = make_metric(name, columns)
    vectors = metric.canonical(make_vectors("spread", 70, columns, np.random.default_rng(0)))
    expected = reference.distances(metric, vectors[:9], vectors)
    np.testing.assert_allclose(metric.distances(vectors[:9], vectors), expected, 1e-5, 1e-7)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", KINDS)
def test_distances_are_finite_symmetric_and_zero_for_copies(name, kind):
    metric = make_metric(name, 37)
    vectors = metric.canonical(make_vectors(kind, 70, 37, np.random.default_rng(0)))
    distances = metric.distances(vectors, vectors)
    assert np.isfinite(distances).all()
    assert not np.signbit(distances).any()
    assert not distances.diagonal().any()
    assert np.array_equal(distances, distances.T)


@pytest.mark.parametrize("name", NAMES)
def test_a_row_is_canonical_and_stored_whatever_comes_with_it(name):
    metric = make_metric(name, 131)
    raw = make_vectors("spread", 70, 131, np.random.default_rng(0))
    vectors = metric.canonical(np.asfortranarray(raw))
    assert np.array_equal(vectors, np.vstack([metric.canonical(row[None]) for row in raw]))
    assert np.array_equal(vectors, metric.canonical(vectors))
    rows = np.array([69, 0, 5, 5])
    assert metric.vectors(metric.layout(vectors), rows).tobytes() == vectors[rows].tobytes()


@pytest.mark.parametrize("name", NAMES)
def test_specs_round_trip_through_json(name):
    metric = make_metric(name, 12)
    assert metric_from_spec(json.loads(json.dumps(metric.spec()))) == metric


def test_an_unknown_metric_is_refused():
    with pytest.raises(NotAnIndexError, match="hamming"):
        metric_from_spec({"name": "hamming"})


@pytest.mark.parametrize(
    "fields",
    [
        ((), (), ()),
        ((2, 2), (1,), ("l1",)),
        ((2,), (0,), ("l1",)),
        ((2,), (float("nan"),), ("l1",)),
        ((2, 2), (2, -1), ("l1", "l1")),
        ((-1, 3), (1, 1), ("l1", "l1")),
        ((2,), (1,), ("l3",)),
    ],
)
def test_bad_parts_are_refused(fields):
    with pytest.raises(UsageError):
        WeightedParts(*fields)
