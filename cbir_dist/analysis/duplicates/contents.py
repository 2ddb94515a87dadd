"""The distinct contents of a collection, in shards by their SHA-256.

Files with one hash are one content, which the first of their rows stands for. Contents are
numbered in the order of their hashes, so that no result depends on partitioning.
"""

from typing import NamedTuple

import numpy as np

from cbir_dist.analysis.duplicates import plain
from cbir_dist.analysis.duplicates.candidates import Keyed
from cbir_dist.analysis.duplicates.collection import Collection
from cbir_dist.analysis.duplicates.signature_keys import keys_of
from cbir_dist.arrays import Array, Floats, Mask
from cbir_dist.cluster.shuffle import Inbox, joined, received, split, taken
from cbir_dist.store.segments import hash_words

#: Their signatures take 12 MB.
_ROWS_AT_ONCE = 2**14


class Hashed(NamedTuple):
    rows: Array
    hashes: Array
    keys: Array


class Faint(NamedTuple):
    """Images that are plain or nearly so."""

    rows: Array
    levels: Floats
    plain: Mask


class Contents(NamedTuple):
    """One shard, in the order of the hashes."""

    rows: Array
    keys: Array
    faint: Faint
    #: Pairs of a content's row and a later row with the same hash.
    exact_copies: Array


class Families(NamedTuple):
    """The plain contents, sorted by row. Those that might be the same picture share a label."""

    rows: Array
    labels: Array


def summarise(
    block: int, blocks: int, shards: int, collection: Collection
) -> list[tuple[Hashed, Faint]]:
    """All that the search needs of a block's rows, for each shard."""
    rows = collection.block(block, blocks).astype(np.uint32)
    runs = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
    hashed, faint = map(joined, zip(*(_summary(collection, run) for run in runs), strict=True))
    shard = (hashed.hashes[:, 0] >> 32).astype(np.int64) * shards >> 32
    of_faint = shard[faint.rows - rows[0]]
    return list(zip(split(hashed, shard, shards), split(faint, of_faint, shards), strict=True))


def _summary(collection: Collection, rows: Array) -> tuple[Hashed, Faint]:
    signatures, table = collection.signatures(rows), collection.table(rows)
    keys = keys_of(signatures)
    is_plain, faint = plain.plainness(signatures, keys)
    aspects = table["width"].to_numpy() / table["height"].to_numpy()
    levels = plain.levels(signatures[faint], aspects[faint])
    return Hashed(rows, hash_words(table), keys), Faint(rows[faint], levels, is_plain[faint])


def distinct(inbox: Inbox[tuple[Hashed, Faint]]) -> Contents:
    hashed, faint = map(joined, zip(*received(inbox), strict=True))
    hashes = hashed.hashes.view("V32").ravel()
    _, firsts, content = np.unique(hashes, return_index=True, return_inverse=True)
    rows = hashed.rows[firsts]
    pairs = np.column_stack([rows[content], hashed.rows])
    faint = taken(faint, np.flatnonzero(np.isin(faint.rows, rows)))
    return Contents(rows, hashed.keys[firsts], faint, pairs[pairs[:, 0] != pairs[:, 1]])


def families_of(shards: list[Faint]) -> Families:
    faint = joined(shards)
    labels, order = plain.families(faint.levels, faint.plain), np.argsort(faint.rows)
    return taken(Families(faint.rows, labels), order[labels[order] >= 0])


def numbers_per_shard(shards: int) -> int:
    """A content's number is its shard times this, plus its position in the shard."""
    return (2**32 - 1) // shards


def keyed(shard: int, contents: Contents, shards: int, families: Families) -> Keyed:
    """The contents that are searched by key, which are all but the plain ones."""
    chosen = np.flatnonzero(~np.isin(contents.rows, families.rows))
    numbers = shard * numbers_per_shard(shards) + chosen
    return Keyed.of(contents.keys[chosen], numbers, contents.rows[chosen])
