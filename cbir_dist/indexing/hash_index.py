"""Finding the row that already describes some bytes, so that moves and copies are not decoded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cbir_dist.arrays import Array
from cbir_dist.cluster import submit
from cbir_dist.images.revisions import decoding_changed
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.existing import Placed, by_earlier_decoder, in_groups
from cbir_dist.store import Segment
from cbir_dist.store.segments import hash_words

if TYPE_CHECKING:
    from distributed import Client, Future

#: An entry's bits, from the top: the number of columns that its row lacks, whether an earlier
#: decoder made it, its segment's position and its row. So the least entry is the best to reuse.
_LACKS, _EARLIER, _SEGMENT = 1 << 56, 1 << 55, 1 << 24


@dataclass(frozen=True, eq=False, repr=False)
class HashIndex:
    """Images by 128 bits of their SHA-256. Deleted rows are as good to reuse as any."""

    segments: Sequence[Segment]
    leading: Array  # sorted
    trailing: Array
    entries: Array

    def find(self, sha256: bytes, data: bytes) -> tuple[Segment, int] | None:
        if not len(self.leading):
            return None
        leading, trailing = np.frombuffer(sha256, ">u8", 2)
        i = self.leading.searchsorted(leading)
        if i < len(self.leading) and self.leading[i] == leading and self.trailing[i] == trailing:
            is_earlier, address = divmod(int(self.entries[i]) % _LACKS, _EARLIER)
            if not (is_earlier and decoding_changed(data)):
                return self.segments[address // _SEGMENT], address % _SEGMENT
        return None


def load_hash_index(
    client: Client, context: TaskContext, segments: Sequence[Segment]
) -> Future[HashIndex]:
    groups = in_groups(list(enumerate(segments)))
    parts = [submit(client, load_hashes, context, group) for group in groups]
    return submit(client, index_hashes, segments, parts=parts)


def load_hashes(context: TaskContext, placed: Sequence[Placed]) -> Array:
    parts = []
    for position, segment in placed:
        images = context.store.read_table(segment.table, ["sha256", "decoder"])[: segment.images]
        first = len(segment.to_compute(context.columns)) * _LACKS + position * _SEGMENT
        entries = first + np.arange(segment.images) + by_earlier_decoder(images) * _EARLIER
        parts.append(np.column_stack([hash_words(images)[:, :2], entries.astype(np.uint64)]))
    return np.concatenate(parts)


def index_hashes(segments: Sequence[Segment], parts: list[Array]) -> HashIndex:
    rows = np.concatenate([np.empty((0, 3), np.uint64), *parts])
    leading, trailing, entries = rows[np.argsort(rows[:, 0])].T
    firsts = np.flatnonzero(np.diff(leading, prepend=leading[:1] + 1))
    best = np.minimum.reduceat(entries, firsts) if len(rows) else entries
    chosen = np.flatnonzero(entries == np.repeat(best, np.diff(firsts, append=len(rows))))
    return HashIndex(segments, leading[chosen], trailing[chosen], entries[chosen])
