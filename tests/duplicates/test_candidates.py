import numpy as np

from cbir_dist.analysis.duplicates.candidates import ROUNDS, SLOTS, Keyed, entries_of, merge, search
from cbir_dist.analysis.duplicates.grouping import components
from cbir_dist.analysis.duplicates.signature_keys import KEY_BYTES, ORIGINS, SIGNS


def unit(vectors):
    return np.round(127 * vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.int8)


def noisy(keys, noise, random):
    return unit(keys + random.normal(0, noise, keys.shape))


def searched(keys, rounds):
    return search(Keyed.of(keys, np.arange(len(keys)), np.arange(len(keys))), rounds)


def pairs_in(table):
    return np.unique(np.sort(np.column_stack(entries_of(table))), axis=0)


def test_close_keys_in_any_orientation_are_found():
    random = np.random.default_rng(0)
    keys = unit(random.normal(size=(2500, KEY_BYTES)))
    turns = random.integers(8, size=len(keys))
    copies = noisy(np.take_along_axis(keys, ORIGINS[turns], 1) * SIGNS[turns], 5, random)
    pairs = pairs_in(searched(np.concatenate([keys, copies]), range(ROUNDS)))
    assert pairs.tolist() == [[row, row + len(keys)] for row in range(len(keys))]


def test_the_result_does_not_depend_on_how_rounds_are_shared():
    random = np.random.default_rng(1)
    keys = noisy(random.normal(0, 16, (20, KEY_BYTES)).repeat(100, axis=0), 5, random)
    shares = [searched(keys, rounds) for rounds in ([5], [0, 3], [4, 2, 1])]
    assert np.array_equal(merge(shares), searched(keys, range(6)))


def test_two_crowds_of_one_picture_are_connected_by_few_pairs():
    random = np.random.default_rng(2)
    centres = noisy(random.normal(0, 16, (1, KEY_BYTES)).repeat(2, axis=0), 3, random)
    keys = random.permutation(noisy(centres.repeat(1500, axis=0), 0.3, random))
    pairs = pairs_in(searched(keys, range(ROUNDS)))
    assert len(pairs) <= SLOTS * len(keys)
    assert not components(len(keys), pairs).any()
