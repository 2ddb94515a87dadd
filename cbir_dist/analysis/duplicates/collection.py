"""The live images of one index or two as one run of rows, and the distinct contents among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbir_dist.analysis.duplicates import plain
from cbir_dist.analysis.duplicates.signature_keys import keys_of
from cbir_dist.arrays import Array, Mask
from cbir_dist.attributes.signature import SIGNATURE_BYTES
from cbir_dist.search.group_column import GroupColumn
from cbir_dist.store import Partition, View
from cbir_dist.store.segments import hash_words
from cbir_dist.store.view import live_starts


@dataclass(frozen=True, eq=False)
class Collection:
    """Reads any rows, holding one partition at a time."""

    partitions: Sequence[Partition] = field(repr=False)
    #: The first row of each partition, then the number of rows.
    starts: Array = field(repr=False)
    #: The first row of the second index, if there is one.
    boundary: int | None
    #: In a search for leaks, each row's split: a number for its index, or for a column's value.
    splits: Array | None = field(repr=False)

    @classmethod
    def of(
        cls, view: View, against: View | None, across: GroupColumn | None = None
    ) -> "Collection":
        partitions, splits = view.partitions + (against.partitions if against else []), None
        if against:
            splits = np.repeat(np.array([0, 1], np.int8), [view.images, against.images])
        elif across:
            values = pa.chunked_array(across.values(p.table().filter(p.live)) for p in partitions)
            encoded = values.dictionary_encode(null_encoding="encode")
            splits = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])
        return cls(partitions, live_starts(partitions), view.images if against else None, splits)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def signatures(self, rows: Array) -> Array:
        result = np.empty((len(rows), SIGNATURE_BYTES), np.uint8)
        for partition, wanted, stored in self._locate(rows):
            result[wanted] = partition.signatures()[stored]
        return result

    def table(self, rows: Array, columns: list[str]) -> pa.Table:
        """The rows must be in ascending order."""
        return pa.concat_tables(
            partition.table().select(columns).take(stored)
            for partition, _, stored in self._locate(rows)
        )

    def _locate(self, rows: Array) -> Iterator[tuple[Partition, Array, Array]]:
        """Each partition that has some of the rows, which ones, and where it stores them."""
        order = np.argsort(rows)
        cuts = np.searchsorted(rows[order], self.starts)
        for i in np.flatnonzero(np.diff(cuts)).tolist():
            partition, wanted = self.partitions[i], order[cuts[i] : cuts[i + 1]]
            yield partition, wanted, np.flatnonzero(partition.live)[rows[wanted] - self.starts[i]]


class Summary(NamedTuple):  # a tuple, because Dask can measure a tuple's memory
    """All that the search for candidates needs of some rows."""

    hashes: Array
    keys: Array
    #: The rows with so little detail that their signatures cannot show them to be copies.
    plain: Mask
    #: The rows that are plain or nearly so, and the `plain.levels` of each.
    faint: Mask
    levels: Array

    @classmethod
    def of(cls, collection: Collection, rows: Array) -> "Summary":
        signatures = collection.signatures(rows)
        table, keys = collection.table(rows, ["sha256", "width", "height"]), keys_of(signatures)
        is_plain, faint = plain.plainness(signatures, keys)
        aspects = table["width"].to_numpy() / table["height"].to_numpy()
        levels = plain.levels(signatures[faint], aspects[faint])
        return cls(hash_words(table), keys, is_plain, faint, levels)


class Contents(NamedTuple):
    """The distinct files. They are numbered by hash, so that no result depends on partitioning."""

    of_row: Array
    first_row: Array
    #: Plain contents have the last numbers and no key.
    keys: Array
    #: For each plain content, a label that it shares with any that may have its pixels.
    families: Array

    @classmethod
    def of(cls, summaries: list[Summary]) -> "Contents":
        whole = Summary(*map(np.concatenate, zip(*summaries, strict=True)))
        hashes = whole.hashes.view("V32").ravel()
        _, first_row, of_row = np.unique(hashes, return_index=True, return_inverse=True)
        faint, family = whole.faint[first_row], np.full(len(first_row), -1)
        faint_rows = first_row[faint]
        levels = whole.levels[np.cumsum(whole.faint)[faint_rows] - 1]
        family[faint] = plain.families(levels, whole.plain[faint_rows])
        order = np.argsort(family >= 0, kind="stable")
        first_row, keyed = first_row[order], np.count_nonzero(family < 0)
        keys = whole.keys[first_row[:keyed]]
        return cls(np.argsort(order)[of_row], first_row, keys, family[order[keyed:]])
