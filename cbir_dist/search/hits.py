"""A search's answer: the order of what the scan found, and the rows that belong to it."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Array
from cbir_dist.jit import kernel
from cbir_dist.metrics import Candidates
from cbir_dist.metrics.lanes import array_at
from cbir_dist.metrics.top_k import ranks
from cbir_dist.search.partition_cache import CacheSession, PartitionRows
from cbir_dist.store import View
from cbir_dist.store.view import IMAGES

#: Ties go by path. Rows that share a path differ in their key, which is among their metadata.
_TIE_BREAKERS = ("path", "metadata")
#: Up to so many hits are cut out one by one: a slice costs a tenth of a take.
_MOST_SLICES = 64


@dataclass(eq=False, slots=True)
class Hits:
    """Hits that point into their partitions' rows. A table of them costs more than a small scan."""

    found: Candidates
    #: By the block numbers of `found`.
    rows: Mapping[int, PartitionRows]
    columns: tuple[str, ...]

    @classmethod
    def first_k(
        cls, view: View, found: Candidates, k: int, columns: tuple[str, ...], session: CacheSession
    ) -> "Hits":
        """Each query's k nearest, in the order of query, distance and path."""
        query, distance = found.query, found.distance
        if len(query) > k and np.count_nonzero(query[k:] == query[:-k]):  # some query has more
            kth = np.arange(len(query)) - np.maximum(ranks(query) - (k - 1), 0)
            found = found.take(np.flatnonzero(distance <= distance[kth]))
            query, distance = found.query, found.distance
        rows = session.rows_at(view, set(found.block.tolist()))
        if np.count_nonzero(is_tie := distance[1:] == distance[:-1]):
            tied = np.flatnonzero(np.append(is_tie, False) | np.append(False, is_tie))
            order = np.arange(len(query))
            order[tied] = tied[_order(cls(found.take(tied), rows, _TIE_BREAKERS).table())]
            found = found.take(order[ranks(query) < k])
        return cls(found, rows, columns)

    def __len__(self) -> int:
        return len(self.found.query)

    def paths(self) -> list[str]:
        encoding, errors = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
        offsets, characters = self._joined_paths()
        data, ends = characters.tobytes(), offsets.tolist()
        return [data[start:stop].decode(encoding, errors) for start, stop in pairwise(ends)]

    def _joined_paths(self) -> tuple[Array, Array]:
        buffers = np.empty((max(self.rows, default=0) + 1, 2), np.int64)
        for block, rows in self.rows.items():
            buffers[block] = rows.path_buffers
        return _gather(buffers, self.found.block.astype(np.int64), self.found.row.astype(np.int64))

    def table(self) -> pa.Table:
        """Its `columns`, then `query` and `distance`."""
        blocks, rows = self.found.block, self.found.row
        if self.columns == ("path",):
            arrays = [
                pa.Array.from_buffers(
                    pa.binary(), len(self), [None, *map(pa.py_buffer, self._joined_paths())]
                )
            ]
        elif len(self) <= _MOST_SLICES:
            pairs = zip(blocks.tolist(), rows.tolist(), strict=True)
            pieces = [self.rows[block].batch.slice(row, 1) for block, row in pairs]
            batch = pa.concat_batches(pieces or [pa.RecordBatch.from_pylist([], IMAGES)])
            arrays = [batch.column(name) for name in self.columns]
        else:
            order = blocks.argsort(kind="stable")
            edges = np.flatnonzero(np.diff(blocks[order], prepend=-1, append=-1)).tolist()
            blocks, rows, names = blocks[order], pa.array(rows[order]), list(self.columns)
            pieces = [
                self.rows[blocks[start]].batch.select(names).take(rows[start:stop])
                for start, stop in pairwise(edges)
            ]
            arrays = pa.Table.from_batches(pieces).take(order.argsort()).columns
        arrays += [pa.array(self.found.query.astype(np.int64)), pa.array(self.found.distance)]
        return pa.Table.from_arrays(arrays, [*self.columns, "query", "distance"])


@kernel
def _gather(buffers: Array, blocks: Array, rows: Array) -> tuple[Array, Array]:
    offsets, starts = np.zeros(len(rows) + 1, np.int32), np.empty(len(rows), np.int64)
    for hit in range(len(rows)):
        ends = array_at(buffers[blocks[hit], 0] + 4 * rows[hit], np.int32, (2,))
        starts[hit] = buffers[blocks[hit], 1] + ends[0]
        offsets[hit + 1] = offsets[hit] + ends[1] - ends[0]
        if offsets[hit + 1] < 0:
            raise MemoryError("The hits' paths take over 2 GiB; ask for a smaller k.")
    data = np.empty(offsets[-1], np.uint8)
    for hit in range(len(rows)):
        path = array_at(starts[hit], np.uint8, (offsets[hit + 1] - offsets[hit],))
        target = data[offsets[hit] :]
        for at in range(len(path)):
            target[at] = path[at]
    return offsets, data


def as_table(hits: Hits | pa.Table) -> pa.Table:
    return hits.table() if isinstance(hits, Hits) else hits


def merged(answers: Sequence[pa.Table], k: int) -> pa.Table:
    """Each query's k nearest of several tables of hits."""
    hits = pa.concat_tables(answers)
    order = _order(hits)
    return hits.take(order[ranks(hits["query"].to_numpy()[order]) < k])


def _order(hits: pa.Table) -> Array:
    names = [name for name in ("query", "distance", *_TIE_BREAKERS) if name in hits.column_names]
    return np.asarray(pc.sort_indices(hits, [(name, "ascending") for name in names]))
