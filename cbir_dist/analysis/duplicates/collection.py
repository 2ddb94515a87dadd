"""The live images of one index or two, as one run of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from cbir_dist.arrays import Array
from cbir_dist.attributes.signature import SIGNATURE_BYTES
from cbir_dist.cluster.shuffle import rows_for
from cbir_dist.search.group_column import GroupColumn
from cbir_dist.store import Partition, View
from cbir_dist.store.view import IMAGES, live_starts

#: Which of two indexes holds a row.
FIRST, SECOND = 1, 2


@dataclass(frozen=True, eq=False)
class Collection:
    """Reads any rows, holding one partition at a time."""

    partitions: Sequence[Partition] = field(repr=False)
    #: The first row of each partition, then the number of rows.
    starts: Array = field(repr=False)
    #: The first row of the second index, if there is one.
    boundary: int | None
    #: The column in which a search for leaks within one index finds each row's split.
    across: GroupColumn | None

    @classmethod
    def of(
        cls, view: View, against: View | None, across: GroupColumn | None = None
    ) -> "Collection":
        partitions = view.partitions + (against.partitions if against else [])
        return cls(partitions, live_starts(partitions), view.images if against else None, across)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def block(self, number: int, count: int) -> Array:
        """The rows of one of `count` equal blocks."""
        return np.arange(*(-(-len(self) * edge // count) for edge in (number, number + 1)))

    def block_of(self, rows: Array, count: int) -> Array:
        return rows.astype(np.int64) * count // len(self)

    def sides(self, rows: Array) -> Array:
        return np.where(
            rows < (len(self) if self.boundary is None else self.boundary), FIRST, SECOND
        )

    def splits(self, rows: Array, images: pa.Table) -> Array | None:
        """In a search for leaks, a number for each row's index, or for its value of the column."""
        if self.across is None:
            return None if self.boundary is None else self.sides(rows)
        values = self.across.values(images).dictionary_encode(null_encoding="encode")
        hashes = [xxh3_64_intdigest(value or b"") >> 1 for value in values.dictionary.to_pylist()]
        return np.asarray(np.array(hashes, np.int64)[values.indices.to_numpy()])

    def signatures(self, rows: Array) -> Array:
        return self.signatures_of_each([rows])[0]

    def signatures_of_each(self, parts: Sequence[Array]) -> list[Array]:
        """A separate array for each list of rows. No partition is read twice."""
        results = [np.empty((len(rows), SIGNATURE_BYTES), np.uint8) for rows in parts]
        ends = np.cumsum([0, *map(len, parts)])
        for partition, wanted, stored in self._locate(np.concatenate(parts)):
            signatures, part = partition.signatures(), ends.searchsorted(wanted, "right") - 1
            for result, start, own in zip(results, ends, rows_for(part, len(parts)), strict=False):
                result[wanted[own] - start] = signatures[stored[own]]
        return results

    def table(self, rows: Array) -> pa.Table:
        """In the schema `IMAGES`. The rows must be in ascending order."""
        tables = [partition.table().take(stored) for partition, _, stored in self._locate(rows)]
        return pa.concat_tables(tables or [IMAGES.empty_table()])

    def _locate(self, rows: Array) -> Iterator[tuple[Partition, Array, Array]]:
        """Each partition that has some of the rows, which ones, and where it stores them."""
        order = np.argsort(rows)
        cuts = np.searchsorted(rows[order], self.starts)
        for i in np.flatnonzero(np.diff(cuts)).tolist():
            partition, wanted = self.partitions[i], order[cuts[i] : cuts[i + 1]]
            stored = np.flatnonzero(partition.segment.live())
            yield partition, wanted, stored[rows[wanted] - self.starts[i]]
