"""What a distance must provide to be stored and scanned."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from cbir_dist.arrays import Array, Floats, Mask
from cbir_dist.errors import DamagedIndexError, UsageError
from cbir_dist.metrics.scan import Kernels, needs_codes
from cbir_dist.metrics.top_k import Candidates as Candidates
from cbir_dist.metrics.top_k import TopKBuffer

#: One partition's search vectors in a metric's layout. The arrays may be read-only memory maps.
Block: TypeAlias = Mapping[str, Array]

_ALL_ROWS = np.frombuffer(b"", np.bool_)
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
            codes = self._encode(_relative(vectors, centre))
            return {"vectors": vectors, "centred_codes": codes, "centre": centre}
        codes = self._encode(vectors)
        return {"vectors": vectors, "codes": codes} if codes.size else {"vectors": vectors}

    def vectors(self, block: Block, rows: Array) -> Floats:
        """The given rows of the vectors that `layout` received, bit for bit."""
        return np.asarray(block["vectors"][rows])

    def distances(self, queries: Floats, vectors: Floats) -> Floats:
        """Every distance, shape (q, n), with the same bits as `nearest` gives."""
        queries, vectors = _read_only(queries, np.float32), _read_only(vectors, np.float32)
        _check_columns(queries, vectors)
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
        queries = _read_only(queries, np.float32)
        _check_columns(queries, queries)
        parameters, plain_probes = self._parameters(queries.shape[1]), self._probes(queries)
        best = TopKBuffer(len(queries), int(k), float(max_distance))
        state = np.zeros((4, len(queries)), np.int64)
        for number, (block, mask) in enumerate(blocks):
            arrays = self._checked(queries, block, mask)
            probes = plain_probes
            if "centre" in block and needs_codes(state, len(arrays[0])):
                probes = self._probes(_relative(queries, block["centre"]))
            asked, row = (queries, parameters, probes), 0
            while True:
                row, best.size = self._kernels.scan(
                    *asked, *arrays, number, row, best.k, best.cutoffs, state, best.found, best.size
                )
                if row < 0:
                    break
                best.shrink()
        return best.candidates()

    def _checked(self, queries: Floats, block: Block, mask: Mask | None) -> tuple[Array, ...]:
        """A block's vectors, codes and mask. Kernels trust their shapes."""
        vectors = _read_only(block["vectors"], np.float32)
        name = "centred_codes" if "centre" in block else "codes"
        codes = _read_only(block.get(name, _NO_CODES), np.uint8)
        _check_columns(queries, vectors)
        if codes.shape != self._codes_shape(*vectors.shape):
            raise DamagedIndexError("stored codes do not fit their vectors; run cbir verify")
        if mask is not None and mask.shape != (len(vectors),):
            raise UsageError(f"a mask has shape {mask.shape}; give one of {len(vectors)} rows")
        return vectors, codes, _ALL_ROWS if mask is None else _read_only(mask, np.bool_)

    def _parameters(self, columns: int) -> Any:
        """The last argument of the compiled distance."""
        return 0

    def _codes_shape(self, rows: int, columns: int) -> tuple[int, int]:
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


def _relative(vectors: Floats, centre: Floats) -> Array:
    """In float64, so that the codes' stored errors cover all the rounding."""
    return np.asarray(vectors - centre.astype(np.float64))


def _read_only(array: Array, dtype: type[np.generic]) -> Array:
    """One Numba type for every input, so that each kernel is compiled and loaded once."""
    array = np.ascontiguousarray(array, dtype)
    if array.flags.writeable:
        array = array.view()
        array.setflags(write=False)
    return array


def _check_columns(queries: Floats, vectors: Floats) -> None:
    if queries.ndim != 2 or queries.shape[1:] != vectors.shape[1:] or not queries.shape[1]:
        raise UsageError(
            f"cannot compare shapes {queries.shape} and {vectors.shape}; "
            "give one vector a row, with as many columns as the index has"
        )
