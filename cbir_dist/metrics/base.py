"""What a distance must provide to be stored and scanned."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np

from cbir_dist.arrays import Array, Floats, Mask
from cbir_dist.errors import DamagedIndexError, UsageError
from cbir_dist.metrics.blocks import Block as Block
from cbir_dist.metrics.blocks import BlockTable, address_of
from cbir_dist.metrics.scan import STATE, TILE, Kernels
from cbir_dist.metrics.top_k import Candidates as Candidates
from cbir_dist.metrics.top_k import TopKBuffer, ranks

_NO_CODES = np.frombuffer(b"", np.uint8).reshape(0, 0)


@dataclass(frozen=True)
class Metric:
    """A distance. Its fields are its parameters, and round-trip through JSON.

    Queries and stored vectors must have come from `canonical`.
    """

    name: ClassVar[str]
    _kernels: ClassVar[Kernels]

    def spec(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}

    def canonical(self, vectors: Floats) -> Floats:
        """Any finite (n, d) vectors, such as a blend of several, as valid search vectors."""
        return vectors

    def layout(self, vectors: Floats) -> dict[str, Array]:
        """The named arrays to store for (n, d) search vectors, with n >= 1."""
        vectors = np.ascontiguousarray(vectors, np.float32)
        if (centre := self._centre(vectors)) is not None:
            codes = self.centred_codes(vectors, centre)
            return {"vectors": vectors, "centred_codes": codes, "centre": centre}
        codes = self._encode(vectors)
        return {"vectors": vectors, "codes": codes} if codes.size else {"vectors": vectors}

    def centred_codes(self, vectors: Floats, centre: Floats) -> Array:
        """The difference is in float64, so that the codes' stored errors cover all the rounding."""
        return self._encode(vectors - centre.astype(np.float64))

    def vectors(self, block: Block, rows: Array) -> Floats:
        """The given rows of the vectors that `layout` received, bit for bit."""
        return np.asarray(block["vectors"][rows])

    def distances(self, queries: Floats, vectors: Floats) -> Floats:
        """Every distance, shape (q, n), with the same bits as `nearest` gives."""
        queries, vectors = read_only(queries, np.float32), read_only(vectors, np.float32)
        _check_columns(queries.shape, vectors.shape)
        distances = np.empty((len(queries), len(vectors)), np.float32)
        self._kernels.fill(queries, self._parameters(queries.shape[1]), vectors, distances)
        return distances

    def nearest(
        self,
        queries: Floats,
        blocks: Iterable[tuple[Block, Mask | None]],
        k: int,
        max_distance: float = float("inf"),
    ) -> Candidates:
        """Scan blocks, each with a mask of the rows that count (None for all), exactly.

        For each query, return every row that is no farther than the k-th nearest and than
        `max_distance`, except that a block gives at most its first k by (distance, row). The
        caller orders ties between blocks by path. A pair's distance has the same bits whatever
        the blocks and the other queries. Blocks are consumed one at a time, so they can stream.
        """
        if k < 1:
            raise UsageError(f"k is {k}; ask for at least 1 result")
        best = TopKBuffer(len(queries), int(k), float(max_distance))
        self.scan(queries, (self.table(n, *pair) for n, pair in enumerate(blocks)), best)
        found = best.candidates()
        groups = found.query.astype(np.int64) << 32 | found.block
        order = groups.argsort(kind="stable")
        return found.take(np.sort(order[ranks(groups[order]) < k]))

    def table(self, number: int, block: Block, mask: Mask | None = None) -> BlockTable:
        """A block in the form that `scan` takes. Kernels trust the shapes that are checked here."""
        vectors, centre = read_only(block["vectors"], np.float32), block.get("centre")
        name = "codes" if centre is None else "centred_codes"
        codes = read_only(block.get(name, _NO_CODES), np.uint8)
        _check_columns(vectors.shape, vectors.shape)
        rows, columns = vectors.shape
        if codes.shape != self.codes_shape(rows, columns):
            raise DamagedIndexError("stored codes do not fit their vectors; run cbir verify")
        if mask is not None and mask.shape != (rows,):
            raise UsageError(f"a mask has shape {mask.shape}; give one of {rows} rows")
        centre = None if centre is None else read_only(centre.reshape(columns), np.float32)
        mask = None if mask is None else read_only(mask, np.bool_)
        addresses = [number, rows, address_of(vectors), address_of(codes), codes.shape[1]]
        addresses += [address_of(centre), address_of(mask)]
        arrays = vectors, codes, centre, mask
        return BlockTable(np.array([addresses], np.int64), rows, columns, arrays)

    def scan(self, queries: Floats, tables: Iterable[BlockTable], best: TopKBuffer) -> None:
        """Offer `best` every row that might be among a query's nearest."""
        queries = read_only(queries, np.float32)
        _check_columns(queries.shape, queries.shape)
        asked = queries, self._parameters(queries.shape[1]), self._probes(queries)
        state = np.zeros((STATE, len(queries)), np.int64)
        for table in tables:
            _check_columns(queries.shape, (table.rows, table.columns))
            position, row = 0, 0
            while True:
                position, row = self._kernels.scan(
                    *asked, table.addresses, position, row, state, best.for_kernel()
                )
                if position == len(table.addresses):
                    break
                best.grow(TILE)

    def _parameters(self, columns: int) -> Any:
        """The last argument of the compiled distance."""
        return 0

    def codes_shape(self, rows: int, columns: int) -> tuple[int, int]:
        return 0, 0

    def _centre(self, vectors: Floats) -> Floats | None:
        """A point to code the vectors from, for a distance that a shift of both leaves as it is."""
        return None

    def _encode(self, vectors: Floats) -> Array:
        """Bytes, fewer than the vectors', from which the compiled shortlist bounds distances."""
        return _NO_CODES

    def _probes(self, queries: Floats) -> Any:
        """The queries in the form that the compiled shortlist compares with codes."""
        return 0


def read_only(array: Array, dtype: type[np.generic]) -> Array:
    """One Numba type for every input, so that each kernel is compiled and loaded once."""
    array = np.ascontiguousarray(array, dtype)
    if array.flags.writeable:
        array = array.view()
        array.setflags(write=False)
    return array


def _check_columns(queries: tuple[int, ...], vectors: tuple[int, ...]) -> None:
    if len(queries) != 2 or queries[1:] != vectors[1:] or not queries[1]:
        raise UsageError(
            f"cannot compare shapes {queries} and {vectors}; "
            "give one vector a row, with as many columns as the index has"
        )
