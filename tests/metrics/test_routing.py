"""A query reads the lists in its reach, whatever the queries before it let the scan skip."""

import numpy as np
import pytest

from cbir_dist.metrics import Cosine
from cbir_dist.metrics.base import read_only
from cbir_dist.metrics.list_scan import list_block, list_bytes, scan_lists
from cbir_dist.metrics.reach import Reach, alignment, greatest_gap
from cbir_dist.metrics.top_k import TopKBuffer


class OneRowEach:
    """Lists whose only row is their centroid, so that a list's gap is its hit's distance."""

    def __init__(self, vectors):
        self.centroids = Cosine().table(0, Cosine().layout(vectors))
        self.sizes = np.ones(len(vectors), np.int64)
        self.spreads, self.widest = np.full(len(vectors), 1e-12, np.float32), 1e-12
        self._data = [
            np.frombuffer(list_bytes(list_block(v[None], v), np.array([[0, row]])), np.uint8)
            for row, v in enumerate(vectors)
        ]

    def in_memory(self, wanted=None):
        return np.array([data.ctypes.data for data in self._data]), self


def lists_read(queries, lists, reach):
    best = TopKBuffer(len(queries), len(lists.sizes), reach)
    line = Reach(np.zeros(1, np.float32), np.ones(1, np.float32))
    scan_lists(read_only(queries, np.float32), lists, np.zeros((1, 2), np.int64), line, best)
    found = best.candidates()
    return [set(found.row[found.query == query].tolist()) for query in range(len(queries))]


@pytest.mark.parametrize("columns", [3, 24, 128])
@pytest.mark.parametrize("spread", [0.01, 0.4])
def test_a_batch_reads_the_lists_in_reach(columns, spread):
    random = np.random.default_rng(columns)
    topics = random.standard_normal((16, columns)).repeat(50, axis=0)
    centroids = Cosine().canonical(topics + spread * random.standard_normal(topics.shape))
    # A walk in small steps, from one topic to the next.
    parts = np.linspace(0, 1, 25)[:, None]
    walk = [(1 - parts) * centroids[at] + parts * centroids[at + 150] for at in range(0, 600, 150)]
    queries, lists = Cosine().canonical(np.concatenate(walk)), OneRowEach(centroids)
    gaps = Cosine().distances(queries, centroids)
    for reach in (spread**2, 0.1, 0.6):
        wanted = [set(np.flatnonzero(row.astype(float) <= reach).tolist()) for row in gaps]
        assert lists_read(queries, lists, reach) == wanted


def test_no_list_beyond_the_greatest_gap_is_in_reach():
    random = np.random.default_rng(0)
    for cutoff, widest in 10 ** random.uniform(-6, 0, (200, 2)):
        greatest = random.uniform(0, 1.3)
        gaps = greatest_gap(cutoff, greatest, widest) * (1 + 10 ** random.uniform(-6, 1, 500))
        assert (alignment(gaps, widest * random.random(500), cutoff) > greatest).all()
