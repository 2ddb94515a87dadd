"""A random sample of distinct images: those with the smallest content hashes (bottom-k sampling).

It depends on neither the workers nor the partitions. One pass finds the sample's hashes, of which
the last is the cutoff. A second takes the `sampled_rows` of each segment, and `joined_sample` puts
them together.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cbir_dist.arrays import Array
from cbir_dist.cluster import Runner
from cbir_dist.store import Segment, Store, View
from cbir_dist.store.segments import live_hashes


def sample_hashes(runner: Runner, view: View, size: int) -> Array:
    """The first pass, for a snapshot."""
    task, segments = (
        partial(smallest_hashes, view.store, size),
        [p.segment for p in view.partitions],
    )
    with view.reading():
        return runner.reduce(task, partial(merge_hashes, size), segments)


def smallest_hashes(store: Store, size: int, segment: Segment) -> Array:
    return merge_hashes(size, [live_hashes(store, segment)])


def merge_hashes(size: int, parts: list[Array]) -> Array:
    return np.unique(np.concatenate(parts))[:size].copy()  # a view would keep all of them


def sampled_rows(segment: Segment, hashes: Array, cutoff: np.uint64) -> tuple[Array, Array]:
    """Of a segment's `live_hashes`, the distinct ones up to the cutoff, and a row for each."""
    chosen = np.flatnonzero(hashes <= cutoff)
    distinct, firsts = np.unique(hashes[chosen], return_index=True)
    return distinct, np.flatnonzero(segment.live())[chosen[firsts]]


def joined_sample(parts: Sequence[tuple[Array, ...]]) -> list[Array]:
    """Each part is hashes, then arrays with a row for each. The result is in order of hash."""
    columns = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
    _, firsts = np.unique(columns[0], return_index=True)
    return [column[firsts] for column in columns]
