"""Trial queries and their true neighbours, from which a search learns how far to reach."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.metrics import Block, Cosine
from cbir_dist.metrics.reach import ALWAYS_PROBED, TRIAL_K, Trials, alignment
from cbir_dist.metrics.top_k import ranks
from cbir_dist.store.records import Measurement

#: Trial queries run from near the collection to far from it: its own vectors; those moved by the
#: difference of two others; those blended with another; points between neighbours; and random
#: directions.
_OWN, _MOVED, _BLENDED, _BETWEEN, _RANDOM = 300, 350, 250, 600, 200
_REPORTED_RECALLS = (0.9, 0.95, 0.99)


class Truth(NamedTuple):
    """What some lists hold for each trial query. Rows ascend, and are padded with infinity."""

    #: To its nearest vectors, and to the centroids of their lists; and those lists' spreads.
    distances: Floats
    gaps: Floats
    spreads: Floats
    #: To its nearest centroids.
    least_gaps: Floats


def trial_queries(sample: Floats) -> Floats:
    random = np.random.default_rng(0)

    def some(count: int) -> Floats:
        return sample[random.integers(len(sample), size=count)]

    moved = some(_MOVED) + random.uniform(0, 1.2, (_MOVED, 1)) * (some(_MOVED) - some(_MOVED))
    blended = some(_BLENDED) + random.uniform(0, 1, (_BLENDED, 1)) * some(_BLENDED)
    between = [_between(sample, random) for _ in range(_BETWEEN)]
    directions = random.standard_normal((_RANDOM, sample.shape[1]))
    return Cosine().canonical(np.concatenate([some(_OWN), moved, blended, between, directions]))


def _between(sample: Floats, random: np.random.Generator) -> Floats:
    """Like an image of something new: near a few unlike images, and with a trait of its own."""
    size, count = int(300 * 16 ** random.random()), random.integers(2, 9)
    some = sample[random.integers(len(sample), size=size)]
    here, there = (some[np.argsort(some @ -start)[:count]] for start in some[:2])
    trait = there[0] - there[1:].mean(axis=0)
    return np.asarray(here.mean(axis=0) + random.uniform(0, 0.6) * trait)


def truth_in(blocks: Sequence[Block], centroids: Floats, spreads: Floats, queries: Floats) -> Truth:
    count = TRIAL_K + 1  # one of them may be the query itself
    found = Cosine().nearest(queries, [(block, None) for block in blocks], count)
    found = found.take(np.flatnonzero(ranks(found.query) < count))
    gaps = Cosine().distances(queries, centroids)
    values = np.full((3, len(queries), count), np.inf, np.float32)
    known = found.distance, gaps[found.query, found.block], spreads[found.block]
    values[:, found.query, ranks(found.query)] = known
    return Truth(values[0], values[1], values[2], np.sort(gaps, axis=1)[:, :ALWAYS_PROBED].copy())


def merge_truths(truths: list[Truth]) -> Truth:
    *values, least = map(np.hstack, zip(*truths, strict=True))
    order = values[0].argsort(axis=1, kind="stable")[:, : TRIAL_K + 1]
    distances, gaps, spreads = (np.take_along_axis(each, order, axis=1) for each in values)
    return Truth(distances, gaps, spreads, np.sort(least, axis=1)[:, :ALWAYS_PROBED])


def trials_of(truth: Truth, rows: int) -> Trials:
    """A query that is in the collection does not count itself."""
    columns = np.arange(min(TRIAL_K, rows - 1)) + (np.arange(len(truth.gaps)) < _OWN)[:, None]
    distances, gaps, spreads = (np.take_along_axis(each, columns, axis=1) for each in truth[:3])
    needed = alignment(gaps, spreads, distances[:, -1:])
    return Trials(distances[:, -1], np.where(gaps <= truth.least_gaps[:, -1:], 0, needed))


def measure(
    trials: Trials, queries: Floats, centroids: Floats, spreads: Floats, sizes: Array
) -> tuple[Measurement, ...]:
    """How the reach that half of the trials give does on the other half."""
    even, odd = (Trials(*(array[half::2] for array in trials)) for half in (0, 1))
    cutoffs, gaps = trials.cutoffs[1::8, None], Cosine().distances(queries[1::8], centroids)
    is_always = gaps <= np.sort(gaps, axis=1)[:, :ALWAYS_PROBED][:, -1:]
    needed, measurements = np.where(is_always, 0, alignment(gaps, spreads, cutoffs)), []
    for recall in _REPORTED_RECALLS:
        reach = even.reach(recall)
        share = np.median([sizes[row].sum() for row in needed <= reach.of(cutoffs)]) / sizes.sum()
        found = odd.recall(reach)
        measurements.append(Measurement(recall, round(found, 4), round(float(share), 6)))
    return tuple(measurements)
