"""What a distance must provide to be stored and scanned."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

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
    def layout(self, vectors: Floats) -> dict[str, Array]:
        """The named arrays to store for (n, d) search vectors, with n >= 1."""

    @abstractmethod
    def vectors(self, block: Block, rows: Array) -> Floats:
        """The given rows of the vectors that `layout` received, bit for bit."""

    @abstractmethod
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
