"""Blocks of vectors as a table of memory addresses, so that one call of a kernel scans them all."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from cbir_dist.arrays import Array

#: One partition's search vectors in a metric's layout. The arrays may be read-only memory maps.
Block: TypeAlias = Mapping[str, Array]
#: The columns of a table. The address of an array that a block lacks is 0.
NUMBER, ROWS, VECTORS, CODES, CODE_BYTES, CENTRE, MASK = range(7)


class BlockTable(NamedTuple):
    #: An int64 row for each block.
    addresses: Array
    rows: int
    columns: int
    #: What the addresses point into, which must outlive them.
    arrays: Sequence[object]

    @classmethod
    def joined(cls, tables: Sequence["BlockTable"]) -> "BlockTable":
        addresses = np.concatenate([table.addresses for table in tables])
        return cls(addresses, sum(table.rows for table in tables), tables[0].columns, tables)

    def share(self, part: int, parts: int) -> "BlockTable":
        return self if parts == 1 else self._replace(addresses=self.addresses[part::parts].copy())


def address_of(array: Array | None) -> int:
    return 0 if array is None else int(array.ctypes.data)
