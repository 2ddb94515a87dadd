"""Codes must never rule out a row that is within the radius, and must rule out most others."""

import numpy as np
import pytest

from cbir_dist.metrics import Cosine, canberra, cosine
from tests.metrics.reference import KINDS, make_metric, make_vectors

CODED = ("canberra", "cosine")


def assert_found_at_exactly_their_distances(metric, query, vectors):
    """Each row in turn sits on the limit, where a bound that is a hair too high loses it."""
    apart = metric.distances(query, vectors)[0]
    blocks = [(metric.layout(vectors), None)]
    for limit in np.unique(apart):
        within = np.flatnonzero(apart <= limit).tolist()
        for copies in (1, 2):  # a batch reads codes in another way
            found = metric.nearest(query.repeat(copies, axis=0), blocks, len(vectors), limit)
            assert sorted(found.row) == sorted(within * copies)


@pytest.mark.parametrize("name", CODED)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("columns", [1, 2, 3, 7, 128, 350])
def test_a_row_on_the_limit_is_found(name, kind, columns):
    metric = make_metric(name, columns)
    vectors = metric.canonical(make_vectors(kind, 66, columns, np.random.default_rng(columns)))
    for query in vectors[:3]:
        assert_found_at_exactly_their_distances(metric, query[None], vectors[2:])


@pytest.mark.parametrize("name", CODED)
@pytest.mark.parametrize("columns", [500, 4096, 9000])
def test_wide_vectors_that_fill_the_integer_sums(name, columns):
    metric, rng = make_metric(name, columns), np.random.default_rng(0)
    signs = np.where(rng.random((20, columns)) < np.linspace(0, 1, 20)[:, None], 1, -1)
    vectors = metric.canonical(signs.astype(np.float32))
    for query in vectors[[0, 10, -1]]:
        assert_found_at_exactly_their_distances(metric, query[None], vectors)


def test_cosine_allows_for_rounding_where_its_bound_is_tight():
    """These vectors equal their codes, so the bound is the distance but for rounding."""
    rng = np.random.default_rng(0)
    vectors = Cosine().canonical(rng.integers(-1, 2, (200, 5)).astype(np.float32))
    for query in vectors[:30]:
        assert_found_at_exactly_their_distances(Cosine(), query[None], vectors)


@pytest.mark.parametrize("spread", [0, 1e-7, 1e-4, 0.03, 0.2])
@pytest.mark.parametrize("columns", [2, 5, 128])
def test_a_row_on_the_limit_is_found_from_a_centre(monkeypatch, spread, columns):
    monkeypatch.setattr(cosine, "_LEAST_CENTRED", 1)
    rng = np.random.default_rng(columns)
    vectors = Cosine().canonical(1 + spread * rng.integers(-1, 2, (70, columns)))
    assert "centre" in Cosine().layout(vectors[2:])
    for query in (*vectors[:3], -vectors[0], Cosine().canonical(rng.random((1, columns)))[0]):
        assert_found_at_exactly_their_distances(Cosine(), query[None], vectors[2:])


def test_the_broken_line_stays_under_tanh():
    apart = np.linspace(0, 1000, 100_001)
    line = canberra._SLOPE * (np.minimum(apart, canberra._KNEE) + np.minimum(apart, canberra._CAP))
    assert (line * 1.0005 <= np.tanh(apart / canberra._RESOLUTION)).all()
    assert canberra._KNEE + canberra._CAP <= 255


@pytest.mark.parametrize(("name", "offset"), [("canberra", 0), ("cosine", 0), ("cosine", 10_000)])
def test_codes_spare_most_rows_from_being_read(name, offset):
    """With an offset, all the rows are nearly identical."""
    metric = make_metric(name, 128)
    vectors = make_vectors("clustered", 5000, 128, np.random.default_rng(0))
    vectors = metric.canonical(vectors + offset)
    query = vectors[:1]
    apart = metric.distances(query, vectors)[0]
    # Every row whose floats are read now turns out to be the query itself.
    block = {**metric.layout(vectors), "vectors": query.repeat(5000, axis=0)}
    for copies in (1, 2):
        found = metric.nearest(query.repeat(copies, 0), [(block, None)], 5000, np.sort(apart)[12])
        assert 12 < len(found.row) / copies < 5000 / 8


def test_a_run_of_similar_rows_does_not_switch_the_codes_off():
    vectors = Cosine().canonical(make_vectors("spread", 6400, 64, np.random.default_rng(0)))
    vectors[:128] = vectors[0]
    block = {**Cosine().layout(vectors), "vectors": vectors[:1].repeat(6400, axis=0)}
    assert Cosine().nearest(vectors[:1], [(block, None)], 6400, 0.1).row.max() < 256


def test_cosine_layout_size():
    block = Cosine().layout(np.eye(128, dtype=np.float32).repeat(64, axis=0))
    assert sum(array.nbytes for array in block.values()) == 8192 * 588
