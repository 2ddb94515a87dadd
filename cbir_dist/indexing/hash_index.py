"""Finding the row that already describes some bytes, so that moves and copies are not decoded.

The table has a record for each image: 128 bits of its SHA-256, and an entry that says where it is.
Every worker holds a small table whole. A large one is sorted into the index's scratch folder, and
workers hold only the first hash of each page, so that a look-up reads one page.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from cbir_dist.arrays import Array
from cbir_dist.cluster import gather, submit
from cbir_dist.cluster.shuffle import Inbox, received, rows_for, shuffle
from cbir_dist.images.revisions import decoding_changed
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.existing import Placed, by_earlier_decoder, in_groups
from cbir_dist.indexing.scratch import delete_scratch
from cbir_dist.store import Segment, Store
from cbir_dist.store.backends import SCRATCH
from cbir_dist.store.history import read_segment_list, write_segment_list
from cbir_dist.store.records import Stored
from cbir_dist.store.segments import hash_words
from cbir_dist.store.store import new_name

if TYPE_CHECKING:
    from distributed import Client, Future

#: 25 MB. A table with more records is cut into shards of about so many, by its hashes.
RECORDS_PER_SHARD = 2**20
_RECORD_BYTES, _RECORDS_PER_PAGE = 24, 256
#: An entry's bits, from the top: the number of columns that its row lacks, whether an earlier
#: decoder made it, its segment's position and its row. So the least entry is the best to reuse.
_LACKS, _EARLIER, _SEGMENT = 1 << 56, 1 << 55, 1 << 24


class _InMemory(NamedTuple):
    #: In column order, so that a search need not copy the first column.
    records: Array

    def page(self, leading: np.uint64) -> Array:
        return self.records


class _ShardFiles(NamedTuple):
    """A file of sorted records, and one with the first word and the checksum of each page."""

    name: str
    records: int
    pages: Stored


class _Paged:
    def __init__(self, store: Store, files: _ShardFiles) -> None:
        self.store, self.name, self.records = store, files.name, files.records
        self.firsts, self.checksums = (
            np.frombuffer(store.read(files.pages), "<u8").reshape(2, -1).copy()
        )

    def page(self, leading: np.uint64) -> Array:
        if (page := int(self.firsts.searchsorted(leading, "right")) - 1) < 0:
            return np.empty((0, 3), np.uint64)
        start, stop = page * _RECORDS_PER_PAGE, min((page + 1) * _RECORDS_PER_PAGE, self.records)
        span = start * _RECORD_BYTES, stop * _RECORD_BYTES
        data = self.store.read_checked_range(self.name, *span, int(self.checksums[page]))
        return np.frombuffer(data, "<u8").reshape(-1, 3)


@dataclass(frozen=True, eq=False, repr=False)
class HashIndex:
    """Deleted rows are as good to reuse as any."""

    segments: Sequence[Segment]
    shards: Sequence[_InMemory | _Paged]

    @property
    def is_remote(self) -> bool:
        """Whether a look-up waits for a request."""
        return isinstance(shard := self.shards[0], _Paged) and not shard.store.is_local

    def find(self, sha256: bytes, data: bytes) -> tuple[Segment, int] | None:
        if not self.segments:
            return None
        leading, trailing = np.frombuffer(sha256, ">u8", 2)
        page = self.shards[int(_shard_of(leading, len(self.shards)))].page(leading)
        i = page[:, 0].searchsorted(leading)
        if i < len(page) and page[i, 0] == leading and page[i, 1] == trailing:
            is_earlier, address = divmod(int(page[i, 2]) % _LACKS, _EARLIER)
            if not (is_earlier and decoding_changed(data)):
                return self.segments[address // _SEGMENT], address % _SEGMENT
        return None


@contextmanager
def hash_index_of(
    client: Client, context: TaskContext, segments: Sequence[Segment]
) -> Iterator[Future[HashIndex]]:
    groups = list(in_groups(list(enumerate(segments))))
    count = math.ceil(sum(segment.images for segment in segments) / RECORDS_PER_SHARD)
    if count <= 1:
        parts = [submit(client, load_hashes, context, group) for group in groups]
        index = submit(client, _in_memory, segments, parts=parts)
        del parts
        yield index
        return
    step = math.ceil(len(groups) / count)
    sent = [
        submit(client, _by_shard, partial(load_hashes, context), groups[i : i + step], count)
        for i in range(0, len(groups), step)
    ]
    stored = client.map(partial(_store, context), shuffle(client, sent, count), pure=False)
    del sent
    # By way of the client, so that the loss of a worker does not have them written again.
    shards = gather(client, stored)
    del stored
    # In the task itself, the segments and pages of 100 million rows would be a graph of over 10 MB.
    listed = write_segment_list(context.store, new_name(SCRATCH), segments)
    try:
        yield submit(client, _open, context, listed, shards)
    finally:
        names = [name for shard in shards for name in (shard.name, shard.pages.name)]
        delete_scratch(context.store, [listed.name, *names])


def load_hashes(context: TaskContext, placed: Sequence[Placed]) -> Array:
    parts = []
    for position, segment in placed:
        images = context.store.read_table(segment.table, ["sha256", "decoder"])[: segment.images]
        first = len(segment.to_compute(context.columns)) * _LACKS + position * _SEGMENT
        entries = first + np.arange(segment.images) + by_earlier_decoder(images) * _EARLIER
        parts.append(np.column_stack([hash_words(images)[:, :2], entries.astype(np.uint64)]))
    return np.concatenate(parts)


def _shard_of(leading: Array | np.uint64, count: int) -> Array:
    return np.asarray((leading >> np.uint64(32)).astype(np.int64) * count >> 32)


def _best_sorted(parts: list[Array]) -> Array:
    """The best record for each hash, in order."""
    records = np.concatenate([np.empty((0, 3), np.uint64), *parts])
    records = records[np.argsort(records[:, 0])]
    leading, entries = records[:, 0], records[:, 2]
    firsts = np.flatnonzero(np.diff(leading, prepend=leading[:1] + 1))
    best = np.minimum.reduceat(entries, firsts) if len(records) else entries
    return np.asarray(records[entries == np.repeat(best, np.diff(firsts, append=len(records)))])


def _in_memory(segments: Sequence[Segment], parts: list[Array]) -> HashIndex:
    return HashIndex(segments, [_InMemory(np.asfortranarray(_best_sorted(parts)))])


def _by_shard(
    load: Callable[[list[Placed]], Array], groups: list[list[Placed]], count: int
) -> list[Array]:
    records = np.concatenate(list(map(load, groups)))
    return [records[rows] for rows in rows_for(_shard_of(records[:, 0], count), count)]


def _store(context: TaskContext, inbox: Inbox[Array]) -> _ShardFiles:
    store, records = context.checked_store(), _best_sorted(received(inbox)).astype("<u8")
    name = store.write(new_name(SCRATCH), records.reshape(-1).view(np.uint8).data).name
    starts = range(0, len(records), _RECORDS_PER_PAGE)
    sums = [xxh3_64_intdigest(records[start : start + _RECORDS_PER_PAGE].data) for start in starts]
    pages = np.array([records[::_RECORDS_PER_PAGE, 0], np.array(sums, np.uint64)], "<u8")
    return _ShardFiles(name, len(records), store.write(new_name(SCRATCH), pages.tobytes()))


def _open(context: TaskContext, segments: Stored, shards: list[_ShardFiles]) -> HashIndex:
    store = context.checked_store()
    paged = store.at_once(partial(_Paged, store), shards)
    return HashIndex(read_segment_list(store, segments), paged)
