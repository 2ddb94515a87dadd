"""Which inverted lists may hold a query's nearest rows.

A scan knows its cutoff: the distance of the k-th best row so far. A row of another list beats that
only if it lies, seen from the list's centroid, well enough in the query's direction. How well is
the list's `alignment`. The greatest alignment that a recall must allow for depends on the cutoff,
and little on whether the list is tight or wide. It is read from trial queries at all distances,
whose true neighbours are known.
"""

from typing import Any, NamedTuple

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import inline

#: The nearest lists are probed whatever the reach, so that a stored vector finds itself.
ALWAYS_PROBED = 2
#: Trials ask for so many neighbours, and a search looks for no fewer.
TRIAL_K = 12
#: Trials are too few to vouch for more than this.
GREATEST_RECALL = 0.99
_BINS, _LEAST_IN_BIN = 8, 60
#: A strict reach allows the trials only this share of the misses that the recall does.
_STRICT_SHARE = 0.1
_SAMPLING_ERROR = 0.004
#: In a tighter list, the rounding of a gap would pass for an alignment.
_LEAST_SPREAD = 1e-12


def spread_of(vectors: Floats, centroid: Floats) -> float:
    """The mean distance of a list's rows from its centroid."""
    squares = np.square(vectors - centroid).sum(axis=1)
    return max(float(squares.mean(dtype=np.float64)) / 2, _LEAST_SPREAD)


@inline
def alignment(gap: Any, spread: Any, cutoff: Any) -> Any:
    """The cosine that a typical row's offset from its centroid must make with the query's.

    `gap` is the query's distance to the centroid. The list's rows are at `gap + spread` on average,
    and each is nearer by its offset's product with the query. Offsets are sqrt(2·spread) long, and
    at right angles to the centroid, so only the sine of the query's angle counts.
    """
    angle = np.minimum(np.maximum(gap, 1e-20), 1.0)
    return (gap - cutoff + spread) / np.sqrt(2.0 * spread * angle * (2 - angle))


@inline
def greatest_gap(cutoff: float, greatest: float, widest: float) -> float:
    """Beyond this, no list with a spread up to `widest` has an alignment up to `greatest`."""
    rest = 1 - greatest**2
    if greatest**2 * cutoff >= rest * widest:
        return float(greatest * np.sqrt(widest) + np.sqrt(cutoff - rest * widest)) ** 2
    return cutoff / rest


class Reach(NamedTuple):
    """A falling broken line from cutoffs to the greatest alignments that are probed."""

    cutoffs: Floats
    alignments: Floats

    def of(self, cutoffs: Floats) -> Array:
        return np.asarray(np.interp(cutoffs, *self))


class Trials(NamedTuple):
    #: Each trial query's distance to its last true neighbour.
    cutoffs: Floats
    #: A row for each query: the alignment of each neighbour's list, or 0 if that is always probed.
    alignments: Floats

    def reach(self, recall: float, is_strict: bool = False) -> Reach:
        """`is_strict` is for searches unlike the trials: of only some rows, or with a large k."""
        # Most trials are answered by the lists that are always probed. They say nothing of the
        # reach that the others need, and a user's queries may all be like those others.
        hard = np.flatnonzero(self.alignments.any(axis=1) | (not self.alignments.any()))
        misses = (1 - recall - _SAMPLING_ERROR) * (_STRICT_SHARE if is_strict else 1)
        count = min(max(len(hard) // _LEAST_IN_BIN, 1), _BINS)
        bins = np.array_split(hard[np.argsort(self.cutoffs[hard])], count)
        cutoffs = np.array([np.median(self.cutoffs[trials]) for trials in bins], np.float32)
        needed = [np.quantile(self.alignments[t], 1 - misses, method="higher") for t in bins]
        falling = np.maximum.accumulate(np.maximum(needed, 0, dtype=np.float32)[::-1])[::-1]
        cutoffs, firsts = np.unique(cutoffs, return_index=True)
        return Reach(cutoffs, falling[firsts])

    def recall(self, reach: Reach) -> float:
        """The least that a search finds. It may find more, as its cutoff starts higher."""
        return float(np.mean(self.alignments <= reach.of(self.cutoffs)[:, None]))
