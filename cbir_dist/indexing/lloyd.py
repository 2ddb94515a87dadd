"""Lloyd's steps of k-means on the workers. Each is a tree reduction of sums, in a fixed order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, Self, TypeVar

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.cluster import submit, tree_reduce

if TYPE_CHECKING:
    from distributed import Client, Future


class Centres(Protocol):
    @property
    def vectors(self) -> Floats: ...

    def nearest(self, vectors: Floats) -> Array:
        """The number of each vector's centre."""

    def moved_to(self, means: Floats, counts: Array) -> Self: ...


C = TypeVar("C", bound=Centres)


def lloyd(
    client: Client, shares: Sequence[Future[Floats]], centres: Future[C], steps: int
) -> Future[C]:
    for _ in range(steps):
        sums = [submit(client, sums_by_centre, vectors=v, centres=centres) for v in shares]
        centres = submit(client, moved, total=tree_reduce(client, _added, sums), centres=centres)
    return centres


def sums_by_centre(vectors: Floats, centres: Centres) -> Array:
    """For each centre, the sum of its vectors and, in a last column, their number."""
    labels, columns = centres.nearest(vectors), [*vectors.T, None]
    return np.column_stack([np.bincount(labels, c, len(centres.vectors)) for c in columns])


def moved(total: Array, centres: C) -> C:
    """A centre with no vector stays where it is."""
    sums, counts = total[:, :-1], total[:, -1:]
    means = np.where(counts > 0, sums / np.maximum(counts, 1), centres.vectors)
    return centres.moved_to(means.astype(np.float32), counts[:, 0])


def _added(sums: list[Array]) -> Array:
    return np.asarray(np.sum(sums, axis=0))
