"""What a distance must provide to be stored and scanned."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from cbir_dist.arrays import Array, Floats, Mask

#: One partition's search vectors in a metric's layout. The arrays may be read-only memory maps.
Block: TypeAlias = Mapping[str, Array]


class Candidates(NamedTuple):
    """Parallel arrays, sorted by query, distance, block and row."""

    query: Array
    block: Array
    row: Array
    distance: Floats


@dataclass(frozen=True)
class Metric(ABC):
    """A distance. Its fields are its parameters, and round-trip through JSON."""

    name: ClassVar[str]

    def spec(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}

    def canonical(self, vectors: Floats) -> Floats:
        """Any finite (n, d) vectors, such as a blend of several, as valid search vectors."""
        return vectors

    @abstractmethod
    def distances(self, queries: Floats, vectors: Floats) -> Floats:
        """Every distance, shape (q, n), with the same bits as `nearest` gives."""

    def layout(self, vectors: Floats) -> dict[str, Array]:
        """The named arrays to store for (n, d) search vectors, with n >= 1."""
        return {"vectors": np.ascontiguousarray(vectors, np.float32)}

    def vectors(self, block: Block, rows: Array) -> Floats:
        """The given rows of the vectors that `layout` received, bit for bit."""
        return np.asarray(block["vectors"][rows])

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
        found = [(np.empty(0, np.int64),) * 3 + (np.empty(0, np.float32),)]
        for number, (block, mask) in enumerate(blocks):
            live = np.arange(len(block["vectors"])) if mask is None else np.flatnonzero(mask)
            distances = self.distances(queries, self.vectors(block, live))
            best = np.argsort(distances, axis=1, kind="stable")[:, :k]
            query = np.repeat(np.arange(len(queries)), best.shape[1])
            best = best.ravel()
            found.append((query, np.full(len(best), number), live[best], distances[query, best]))
        query, numbers, row, distance = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((row, numbers, distance, query))
        query, numbers, row, distance = query[order], numbers[order], row[order], distance[order]
        first, end = np.searchsorted(query, query), np.searchsorted(query, query, "right")
        kth = distance[np.minimum(first + k, end) - 1]
        keep = (distance <= kth) & (distance <= np.float64(max_distance))
        return Candidates(query[keep], numbers[keep], row[keep], distance[keep])
