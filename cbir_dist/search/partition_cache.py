"""The partitions that a process keeps in memory between queries, for all clients and snapshots."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

import psutil
import pyarrow as pa

from cbir_dist.cluster.limits import limits_of
from cbir_dist.metrics import Block
from cbir_dist.store import Partition, Store, View

T = TypeVar("T")
#: The share of a worker's memory limit, or of the machine's memory, that partitions may take.
#: Dask cannot spill them, and pauses a worker at 80%.
MEMORY_SHARE = 0.4
#: The system takes back the pages of a mapped file when it needs them, so floats that are seldom
#: read count for little. On a Dask worker they count in full: it is paused by its resident size.
_MAPPED_DISCOUNT = 8
_MOST_PLANS = 256


@dataclass(slots=True)
class _Entry:
    value: Any
    size: int
    used: int


class PartitionCache:
    """A cache bounded in bytes. A query never evicts what it has itself just used.

    Plain LRU would evict every partition just before the next scan needs it. This way a larger
    index keeps its first part in memory, and only the rest is loaded each time.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.size = 0
        self.counts_mapped = False
        #: What queries have worked out from the entries, such as a table of their addresses. Plans
        #: refer to entries, so all are dropped before any entry is.
        self.plans: dict[Hashable, Any] = {}
        #: Files whose checksums have passed. Checking again would cost more than the search.
        self.checked: set[Hashable] = set()
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock = threading.Lock()
        self._clock = count()

    def session(self) -> "CacheSession":
        return CacheSession(self, next(self._clock))

    def get(self, key: Hashable, now: int) -> Any:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            entry.used = now
            self._entries.move_to_end(key)
            return entry.value

    def offer(self, key: Hashable, value: Any, size: int, now: int) -> bool:
        """Keep a value if room can be made for it. Returns whether there was room already."""
        with self._lock:
            if not (had_room := self.size + size <= self.budget):
                self.plans.clear()
            while self._entries and self.size + size > self.budget:
                # Spare the last query's entries too: this one may not have reached them yet.
                if next(iter(self._entries.values())).used >= now - 1:
                    break
                self.size -= self._entries.popitem(last=False)[1].size
            if self.size + size <= self.budget and key not in self._entries:
                self._entries[key] = _Entry(value, size, now)
                self.size += size
            return had_room

    def fit_worker(self, dask_worker: Any) -> None:
        """Keep within the memory of the Dask worker that this process is."""
        if memory := limits_of(dask_worker).memory:
            self.budget, self.counts_mapped = int(MEMORY_SHARE * memory), True

    def charge(self, size: int, store: Store) -> int:
        """What so many bytes of an index count for, if a search reads few of them."""
        return size if self.counts_mapped or not store.is_local else size // _MAPPED_DISCOUNT


class PartitionRows(NamedTuple):
    """A partition's images in the schema `IMAGES`, and the addresses of its paths' two buffers."""

    batch: pa.RecordBatch
    path_buffers: tuple[int, int]

    @classmethod
    def of(cls, partition: Partition) -> "PartitionRows":
        [batch] = partition.table().combine_chunks().to_batches()
        paths = batch["path"]
        _, offsets, data = paths.buffers()
        return cls(batch, (offsets.address + 4 * paths.offset, data.address))


@dataclass(slots=True)
class CacheSession:
    """One query's use of the cache. Files are never rewritten, so a name is a safe key."""

    cache: PartitionCache
    now: int
    #: Whether the cache was full when this query loaded something.
    is_crowded: bool = False

    def cached(self, key: Hashable, load: Callable[[], T], size: Callable[[T], int]) -> T:
        value: T | None = self.cache.get(key, self.now)
        if value is None:
            value = load()
            if not self.cache.offer(key, value, size(value), self.now):
                self.is_crowded = True
        return value

    def plan(self, key: Hashable | None) -> Any:
        return self.cache.plans.get(key)

    def keep_plan(self, key: Hashable | None, plan: object) -> None:
        if key is not None and not self.is_crowded:
            if len(self.cache.plans) >= _MOST_PLANS:
                self.cache.plans.clear()
            self.cache.plans[key] = plan

    def block(self, partition: Partition) -> Block:
        def size(block: Block) -> int:
            floats = block["vectors"].nbytes
            codes = sum(array.nbytes for array in block.values()) - floats
            return codes + self.cache.charge(floats, partition.store) if codes else floats

        key = partition.arrays["vectors"].name
        return self.cached(key, lambda: partition.block(self.cache.checked), size)

    def rows(self, partition: Partition) -> PartitionRows:
        key = partition.segment.folder, partition.source.root, partition.first_id
        return self.cached(
            key, partial(PartitionRows.of, partition), lambda r: r.batch.get_total_buffer_size()
        )

    def rows_at(self, view: View, positions: set[int]) -> dict[int, PartitionRows]:
        """The rows of some of `view.partitions`, by their places there."""
        key = "rows", view.snapshot.run
        if (known := self.plan(key)) is None:
            self.keep_plan(key, known := {})
        if new := list(positions.difference(known)):
            each = map if view.store.is_local else view.store.at_once
            known.update(zip(new, each(self.rows, [view.partitions[p] for p in new]), strict=True))
        return {position: known[position] for position in positions}

    def table(self, partition: Partition) -> pa.Table:
        return pa.Table.from_batches([self.rows(partition).batch])

    def keys(self, partition: Partition) -> pa.Table:
        key = partition.segment.folder, "keys"
        return self.cached(key, partition.keys, pa.Table.get_total_buffer_size)


PARTITION_CACHE = PartitionCache(int(MEMORY_SHARE * psutil.virtual_memory().total))
