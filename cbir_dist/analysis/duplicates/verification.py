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
    """Pairs of a row and a content's number, which only that content's shard can make a row."""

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


def send(inbox: Inbox[Array], receivers: range, count: int, collection: Collection) -> list[Sent]:
    """What one block has for each of `receivers`, which are some of `count` blocks."""
    pairs = np.concatenate(received(inbox))
    parts = rows_for(collection.block_of(pairs[:, 0], count), count)
    wanted = [_distinct(pairs[parts[receiver]]) for receiver in receivers]
    rows = [np.unique(part[:, 1]) for part in wanted]
    signatures = collection.signatures(np.concatenate(rows))
    cut = np.split(signatures, np.cumsum([len(part) for part in rows])[:-1])
    return [Sent(part, own.copy()) for part, own in zip(wanted, cut, strict=True)]


def _distinct(pairs: Array) -> Array:
    return np.unique(pairs.view(np.uint64)).view(np.uint32).reshape(-1, 2)


def verify(inbox: Inbox[Sent], collection: Collection, threshold: float) -> Array:
    """The pairs that are within the threshold."""
    sent = joined(received(inbox))
    firsts, first = np.unique(sent.pairs[:, 0], return_inverse=True)
    second = np.unique(sent.pairs[:, 1], return_inverse=True)[1]
    signatures = np.concatenate([collection.signatures(firsts), sent.signatures])
    local = np.column_stack([first, len(firsts) + second])
    return np.asarray(sent.pairs[distances(signatures, keys_of(signatures), local) <= threshold])
