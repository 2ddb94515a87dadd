"""From candidates to verified pairs of rows.

A pair's rows are usually far apart. So the block of the second row reads its signature and sends
it to the block of the first, and no task reads outside its own block.
"""

from typing import NamedTuple

import numpy as np

from cbir_dist.analysis.duplicates.candidates import Keyed, entries_of
from cbir_dist.analysis.duplicates.collection import Collection
from cbir_dist.analysis.duplicates.contents import numbers_per_shard
from cbir_dist.analysis.duplicates.distance import distances
from cbir_dist.analysis.duplicates.signature_keys import keys_of
from cbir_dist.arrays import Array, Mask
from cbir_dist.cluster.shuffle import Inbox, joined, received, rows_for, split


class Candidates(NamedTuple):
    """Pairs of a row and a content's number. Only that content's shard knows its row."""

    rows: Array
    numbers: Array
    #: Whether the row's own content has the lower number.
    is_first: Mask


class Sent(NamedTuple):
    pairs: Array
    #: Those of the distinct second rows, in ascending order.
    signatures: Array


def candidates_by_shard(contents: Keyed, shards: int) -> list[Candidates]:
    own, numbers = entries_of(contents.table)
    found = Candidates(contents.rows[own], numbers, contents.numbers[own] < numbers)
    return split(found, numbers // numbers_per_shard(shards), shards)


def pairs_by_block(
    inbox: Inbox[Candidates], rows: Array, blocks: int, collection: Collection
) -> list[Array]:
    """Pairs of rows for the block of the second. `rows` are those of this shard's contents.

    The lower number goes first, since the order of a pair decides how its distance is rounded.
    """
    found = joined(received(inbox))
    pairs = np.column_stack([found.rows, rows[found.numbers % numbers_per_shard(blocks)]])
    pairs = np.where(found.is_first[:, None], pairs, pairs[:, ::-1])
    return [pairs[part] for part in rows_for(collection.block_of(pairs[:, 1], blocks), blocks)]


def distinct_pairs(inbox: Inbox[Array]) -> Array:
    """Two contents are often each other's candidates."""
    return _distinct(np.concatenate(received(inbox)).view(np.uint64)).view(np.uint32).reshape(-1, 2)


def _distinct(values: Array) -> Array:
    """`np.unique` hashes integers, which takes 60 times as long for a million of them."""
    values = np.sort(values, axis=None)
    return np.append(values[:1], values[1:][values[1:] != values[:-1]])


def send(pairs: Array, receivers: range, count: int, collection: Collection) -> list[Sent]:
    """What one block has for each of `receivers`, which are some of `count` blocks."""
    parts = rows_for(collection.block_of(pairs[:, 0], count), count)
    wanted = [pairs[parts[receiver]] for receiver in receivers]
    signatures = collection.signatures_of_each([_distinct(part[:, 1]) for part in wanted])
    return list(map(Sent, wanted, signatures))


def verify(inbox: Inbox[Sent], collection: Collection, threshold: float) -> Array:
    """The pairs that are within the threshold. Each sender's are taken in turn, to copy little."""
    parts, verified = received(inbox), []
    rows = _distinct(np.concatenate([part.pairs[:, 0] for part in parts]))
    own = collection.signatures(rows)
    for pairs, sent in parts:
        firsts, first = np.unique(pairs[:, 0], return_inverse=True)
        second = np.unique(pairs[:, 1], return_inverse=True)[1]
        signatures = np.concatenate([own[rows.searchsorted(firsts)], sent])
        local = np.column_stack([first, len(firsts) + second])
        verified.append(pairs[distances(signatures, keys_of(signatures), local) <= threshold])
    return np.concatenate(verified)
