"""The partitions that a process keeps in memory between queries, for all clients and snapshots."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

import psutil
import pyarrow as pa

from cbir_dist.metrics import Block
from cbir_dist.store import Partition

T = TypeVar("T")
#: The share of a worker's memory limit, or of the machine's memory, that partitions may take.
#: Dask cannot spill them, and pauses a worker at 80%.
MEMORY_SHARE = 0.4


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

    def offer(self, key: Hashable, value: Any, size: int, now: int) -> None:
        with self._lock:
            while self._entries and self.size + size > self.budget:
                # Spare the last query's entries too: this one may not have reached them yet.
                if next(iter(self._entries.values())).used >= now - 1:
                    return
                self.size -= self._entries.popitem(last=False)[1].size
            if self.size + size <= self.budget and key not in self._entries:
                self._entries[key] = _Entry(value, size, now)
                self.size += size


@dataclass(frozen=True)
class CacheSession:
    """One query's use of the cache. Files are never rewritten, so a name is a safe key."""

    cache: PartitionCache
    now: int

    def cached(self, key: Hashable, load: Callable[[], T], size: Callable[[T], int]) -> T:
        value: T | None = self.cache.get(key, self.now)
        if value is None:
            value = load()
            self.cache.offer(key, value, size(value), self.now)
        return value

    def block(self, partition: Partition) -> Block:
        key = partition.arrays["vectors"].name
        return self.cached(key, lambda: partition.block(self.cache.checked), _block_size)

    def table(self, partition: Partition) -> pa.Table:
        key = partition.segment.folder, partition.source.root, partition.first_id
        return self.cached(key, partition.table, pa.Table.get_total_buffer_size)

    def keys(self, partition: Partition) -> pa.Table:
        key = partition.segment.folder, "keys"
        return self.cached(key, partition.keys, pa.Table.get_total_buffer_size)


def _block_size(block: Block) -> int:
    return sum(array.nbytes for array in block.values())


PARTITION_CACHE = PartitionCache(int(MEMORY_SHARE * psutil.virtual_memory().total))
