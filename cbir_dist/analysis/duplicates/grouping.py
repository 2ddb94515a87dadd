"""Leader clustering: from verified pairs to groups whose members are all copies of the first.

Joining pairs transitively would chain the frames of a slow pan into one group. Instead the best
image not yet grouped leads, and walks the pairs outwards for as long as what it meets is a copy
of the leader itself. Each pair is walked once, so a crowd of copies costs no more than its size.
"""

from typing import Any

import numpy as np

from cbir_dist.analysis.duplicates.distance import distance
from cbir_dist.arrays import Array, Mask
from cbir_dist.jit import kernel

#: In a search for leaks, each row has its split's number. This marks rows from several splits.
MIXED = -1


def components(count: int, pairs: Array) -> Array:
    """A label for each of `count` images, shared by those that pairs connect."""
    from scipy.sparse.csgraph import connected_components

    return np.asarray(connected_components(_adjacency(count, pairs), directed=False)[1])


def splits_by_label(labels: Array, splits: Array) -> Array:
    """The split in which each label occurs, or `MIXED`."""
    result = np.zeros(labels.max(initial=-1) + 1, np.int64)
    result[labels] = splits
    result[labels[result[labels] != splits]] = MIXED
    return result


def group(
    signatures: Array, keys: Array, pairs: Array, threshold: float, splits: Array | None
) -> tuple[Array, Array]:
    """The leader of each image and the distance to it. Lower-numbered images lead first."""
    count = len(signatures)
    leaders, lengths = np.arange(count), np.zeros(count)

    def walk(pairs: Array, free: Mask) -> None:
        graph = _adjacency(count, pairs)
        starts, neighbours = graph.indptr.astype(np.int64), graph.indices.astype(np.int64)
        _walk(signatures, keys, starts, neighbours, threshold, free, leaders, lengths)

    walk(pairs, np.ones(count, np.bool_))
    if splits is not None:
        # A group within one split is not reported, so it must not hide a member's match.
        free = splits_by_label(leaders, splits)[leaders] != MIXED
        leaders[free], lengths[free] = np.flatnonzero(free), 0
        walk(pairs[splits[pairs[:, 0]] != splits[pairs[:, 1]]], free)
    return leaders, lengths


def _adjacency(count: int, pairs: Array) -> Any:
    from scipy.sparse import csr_array

    one_way = csr_array((np.ones(len(pairs), np.bool_), tuple(pairs.T)), shape=(count, count))
    return one_way + one_way.T


@kernel
def _walk(
    signatures: Array,
    keys: Array,
    starts: Array,
    neighbours: Array,
    threshold: float,
    free: Mask,
    leaders: Array,
    lengths: Array,
) -> None:
    members, tried_by = np.empty(len(free), np.int64), np.full(len(free), -1)
    for leader in range(len(free)):
        if not free[leader]:
            continue
        free[leader], members[0], walked, found = False, leader, 0, 1
        while walked < found:
            for other in neighbours[starts[members[walked]] : starts[members[walked] + 1]]:
                if free[other] and tried_by[other] != leader:
                    tried_by[other] = leader
                    length = distance(signatures, keys, leader, other)
                    if length <= threshold:
                        free[other], leaders[other], lengths[other] = False, leader, length
                        members[found] = other
                        found += 1
            walked += 1
