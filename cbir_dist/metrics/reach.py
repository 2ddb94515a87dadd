"""How far from a query the centroids of the lists that hold its nearest rows can be.

A scan knows its cutoff, the distance of the k-th best row so far, and probes the lists whose
centroids are within some reach. The reach that a recall needs depends on the cutoff, and little on
why that is large or small: an unusual query, a filter, deletions or a large k. So it is read from
trial queries at all distances, whose true neighbours are known.
"""

from typing import NamedTuple

import numpy as np

from cbir_dist.arrays import Array, Floats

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
#: Cutoffs at which the line may bend, up to more than any cosine distance.
_KNOTS = 2.0 ** np.arange(-40, 2.5, 0.5)


class Reach(NamedTuple):
    """A rising broken line from cutoffs to reaches."""

    cutoffs: Floats
    reaches: Floats

    def of(self, cutoffs: Floats) -> Array:
        return np.asarray(np.interp(cutoffs, *self))


class Trials(NamedTuple):
    #: Each trial query's distance to its last true neighbour.
    cutoffs: Floats
    #: A row for each query: the gap of each neighbour's list, or 0 if that is always probed.
    gaps: Floats

    def reach(self, recall: float, is_strict: bool = False) -> Reach:
        """`is_strict` is for searches unlike the trials: of only some rows, or with a large k."""
        # Most trials are answered by the lists that are always probed. They say nothing of the
        # reach that the others need, and a user's queries may all be like those others.
        hard = np.flatnonzero(self.gaps.any(axis=1) | (not self.gaps.any()))
        misses = (1 - recall - _SAMPLING_ERROR) * (_STRICT_SHARE if is_strict else 1)
        margins = np.where(self.gaps > 0, self.gaps - self.cutoffs[:, None], -np.inf)
        count = min(max(len(hard) // _LEAST_IN_BIN, 1), _BINS)
        bins = np.array_split(hard[np.argsort(self.cutoffs[hard])], count)
        cutoffs = np.array([np.median(self.cutoffs[trials]) for trials in bins])
        needed = [np.quantile(margins[trials], 1 - misses, method="higher") for trials in bins]
        reaches = np.maximum.accumulate(np.maximum(cutoffs + needed, 0))
        distinct = np.diff(cutoffs, append=np.inf) > 0
        return _line_through(cutoffs[distinct], reaches[distinct])

    def recall(self, reach: Reach) -> float:
        """The least that a search finds. It may find more, as its cutoff starts higher."""
        return float(np.mean(self.gaps <= reach.of(self.cutoffs)[:, None]))


def _line_through(cutoffs: Array, reaches: Array) -> Reach:
    """Join the bins, and extend them to the cutoffs that no trial came near.

    A list spans a fixed angle, so seen from afar its margin is in proportion to the sine of the
    angle to it. A straight line would fall short: for a query beside a tight cluster, say.
    """
    margins, after = reaches - cutoffs, cutoffs.searchsorted(_KNOTS)
    before, model = np.maximum(after - 1, 0), np.minimum(after, len(cutoffs) - 1)
    is_between = (cutoffs[model] > 4 * cutoffs[before]) & (2 * cutoffs[before] < _KNOTS)
    chosen = is_between | (after == len(cutoffs))
    scaled = margins[model] * _sine(_KNOTS) / _sine(cutoffs[model])
    added = _KNOTS + np.maximum(scaled, np.interp(_KNOTS, cutoffs, margins))
    points = np.append(cutoffs, _KNOTS[chosen]).astype(np.float32)
    points, firsts = np.unique(points, return_index=True)
    values = np.maximum.accumulate(np.append(reaches, added[chosen])[firsts])
    return Reach(points, values.astype(np.float32))


def _sine(distances: Array) -> Array:
    """Of the angle that has this cosine distance; 1 beyond a right angle."""
    distances = np.clip(distances, _KNOTS[0], 1)
    return np.asarray(np.sqrt(distances * (2 - distances)))
