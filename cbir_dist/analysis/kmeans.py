"""k-means on the workers, under the index's own distance.

The centres are fitted to a sample that depends on neither workers nor partitions. They start from
k-means++ (Arthur and Vassilvitskii, 2007), and take Lloyd's steps. One pass then assigns every
image.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.cluster import Runner, gather, submit
from cbir_dist.indexing.hash_sample import joined_sample, sample_hashes, sampled_rows
from cbir_dist.indexing.lloyd import lloyd
from cbir_dist.metrics import Metric
from cbir_dist.store import Partition, View

if TYPE_CHECKING:
    from distributed import Client

#: The time grows with the number of images times the number of centres.
MAX_CENTRES = 10_000
#: The centres are fitted to so many images, or to so many for each centre if that is more.
_FITTED, _FITTED_PER_CENTRE = 20_000, 20
_STEPS = 12
_ROWS_PER_TASK = 5_000
_DISTANCES_AT_ONCE = 1 << 22
#: An image's id, the start of its content hash, its nearest centre, and the distance to that.
ASSIGNED = np.dtype([("id", "i8"), ("content", "u8"), ("centre", "i4"), ("distance", "f4")])


@dataclass(frozen=True)
class _Centres:
    metric: Metric
    vectors: Floats

    def nearest_and_distances(self, vectors: Floats) -> tuple[Array, Floats]:
        labels, distances = np.empty(len(vectors), np.int32), np.empty(len(vectors), np.float32)
        step = _DISTANCES_AT_ONCE // len(self.vectors)
        for rows in (slice(start, start + step) for start in range(0, len(vectors), step)):
            table = self.metric.distances(vectors[rows], self.vectors)
            labels[rows], distances[rows] = table.argmin(axis=1), table.min(axis=1)
        return labels, distances

    def nearest(self, vectors: Floats) -> Array:
        return self.nearest_and_distances(vectors)[0]

    def moved_to(self, means: Floats, counts: Array) -> _Centres:
        return _Centres(self.metric, self.metric.canonical(means))


def kmeans(client: Client, view: View, k: int) -> Array:
    """An `ASSIGNED` row for each image. There are at most k centres."""
    metric, partitions = view.metric, view.partitions
    hashes = sample_hashes(Runner(client), view, max(_FITTED, _FITTED_PER_CENTRE * k))
    samples = [submit(client, _sampled, metric, p, hashes[-1]) for p in partitions]
    fitted = submit(client, _in_hash_order, samples=samples)
    parts = [slice(i, i + _ROWS_PER_TASK) for i in range(0, len(hashes), _ROWS_PER_TASK)]
    shares = client.map(_share, parts, vectors=fitted, pure=False)
    centres = submit(client, _seeds, metric, k, vectors=fitted)
    del samples, fitted  # so that workers drop each as soon as it has been used
    centres = lloyd(client, shares, centres, _STEPS)
    assigned = [submit(client, _assigned, p, centres=centres) for p in partitions]
    return np.concatenate(gather(client, assigned))


def representatives(assigned: Array, count: int) -> Array:
    """The row of each cluster's most central image, the largest cluster's first.

    If the clusters are too few, the images that they cover worst follow. No content comes twice.
    """
    ordered = in_cluster_order(assigned)
    central = np.diff(ordered["centre"], prepend=-1) != 0
    others = ordered[~central]
    chosen = np.concatenate(
        [ordered[central], others[np.argsort(-others["distance"], kind="stable")]]
    )
    _, firsts = np.unique(chosen["content"], return_index=True)
    return chosen[np.sort(firsts)[:count]]


def in_cluster_order(assigned: Array) -> Array:
    """With centres numbered from 1, the largest cluster first, and its most central image first."""
    numbered = assigned.copy()
    by_size = np.argsort(-np.bincount(assigned["centre"]), kind="stable")
    numbered["centre"] = np.argsort(by_size)[assigned["centre"]] + 1
    return numbered[np.lexsort([numbered[n] for n in ("id", "content", "distance", "centre")])]


def _sampled(metric: Metric, partition: Partition, cutoff: np.uint64) -> tuple[Array, Floats]:
    hashes, rows = sampled_rows(partition.segment, partition.hashes(), cutoff)
    return hashes, metric.vectors(partition.block(), rows)


def _in_hash_order(samples: list[tuple[Array, Floats]]) -> Floats:
    return joined_sample(samples)[1]


def _share(rows: slice, vectors: Floats) -> Floats:
    return vectors[rows].copy()


def _seeds(metric: Metric, k: int, vectors: Floats) -> _Centres:
    """Each next centre is an image drawn by its squared distance from those before."""
    vectors, rows = vectors[:_FITTED], [0]
    nearest = np.full(len(vectors), np.inf)
    # Unlike NumPy's newer generators, this one gives the same numbers in every release.
    for draw in np.random.RandomState(0).random_sample(k - 1):
        np.minimum(nearest, metric.distances(vectors[rows[-1:]], vectors)[0], out=nearest)
        weights = np.cumsum(nearest**2)
        if not weights[-1]:  # every image equals a centre
            break
        rows.append(int(weights.searchsorted(draw * weights[-1], "right")))
    return _Centres(metric, vectors[rows])


def _assigned(partition: Partition, centres: _Centres) -> Array:
    rows = np.flatnonzero(partition.live)
    result = np.empty(len(rows), ASSIGNED)
    result["id"], result["content"] = partition.first_id + rows, partition.hashes()
    vectors = centres.metric.vectors(partition.block(), rows)
    result["centre"], result["distance"] = centres.nearest_and_distances(vectors)
    return result
