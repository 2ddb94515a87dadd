"""The rows that an index already has, in the forms that the diff and the extraction search."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Array, Mask
from cbir_dist.images.formats import decoder_version
from cbir_dist.images.revisions import REVISION, decoding_changed, may_have_changed
from cbir_dist.indexing.ranges import ALL_PATHS, Extent, PathRange, by_range
from cbir_dist.indexing.tally import flags
from cbir_dist.store import Segment, Store
from cbir_dist.store.segments import ROWS, hash_words

if TYPE_CHECKING:
    from distributed import Client, Future

_COPIED = ["path", "token", "sha256", "metadata"]
KNOWN = pa.schema(
    [
        *(ROWS.field(name) for name in _COPIED),
        ("segment", pa.int64()),  # a position in `Known.segments`
        ("row", pa.int64()),
        ("is_image", pa.bool_()),
        ("current", pa.bool_()),  # reading the same bytes again would give the same row
        ("suspect", pa.bool_()),  # an earlier decoder may have misread it
    ]
)
_ROWS_PER_TASK = 200_000
_MOST_READS = 3
#: Marks the address of an image that an earlier decoder described.
_OLD = 1 << 63
Placed = tuple[int, Segment]


@dataclass(frozen=True)
class Known:
    """The snapshot's segments, then the finished ones that killed or outrun runs left."""

    segments: Sequence[Segment]
    committed: int
    fingerprint: str
    #: No committed image needs another look on account of decoders up to this revision.
    decoder: int

    def extents(self, source: str) -> list[tuple[Placed, Extent]]:
        return [
            ((i, s), Extent(s.live_rows, s.first_path, s.last_path, [s.first_path]))
            for i, s in enumerate(self.segments)
            if s.source == source
        ]

    def rows_by_range(
        self, client: Client, store: Store, source: str, ranges: Sequence[PathRange]
    ) -> Iterator[tuple[Callable[[], pa.Table], list[Future[pa.Table]]]]:
        """For each range, a function that reads most of its rows, and tasks that give the rest.

        Random names make segments that span many ranges. Those are read once and shared out.
        """
        extents = self.extents(source)
        checked = self.committed if self.decoder == REVISION else 0
        met = by_range(ranges, extents)
        spans = Counter(position for placed in met for position, _ in placed)
        wide = [placed for placed, _ in extents if spans[placed[0]] > _MOST_READS]
        load, loaded = partial(load_rows, store, self.fingerprint, checked), []
        for group in _groups(sorted(wide, key=lambda placed: placed[1].first_path)):
            ends = group[0][1].first_path, max(segment.last_path for _, segment in group)
            rows = client.submit(partial(load, group, ALL_PATHS), pure=False)
            loaded.append((rows, Extent(0, *ends, [])))
        for paths, placed, shared in zip(ranges, met, by_range(ranges, loaded), strict=True):
            narrow = [item for item in placed if spans[item[0]] <= _MOST_READS]
            slices = [client.submit(paths.rows_of, rows, pure=False) for rows in shared]
            yield partial(load, narrow, paths), slices

    def load_contents(self, client: Client, store: Store) -> Future[Contents]:
        placed = [(i, s) for i, s in enumerate(self.segments) if s.fingerprint == self.fingerprint]
        parts = [client.submit(partial(load_hashes, store, g), pure=False) for g in _groups(placed)]
        return client.submit(partial(index_contents, self.segments), parts, pure=False)


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    """Finds the row that already describes some bytes, by 128 bits of their hash."""

    segments: Sequence[Segment]
    leading: Array  # sorted
    trailing: Array
    addresses: Array

    def find(self, sha256: bytes, data: bytes) -> tuple[int, int] | None:
        """The segment's position and the row."""
        if not len(self.leading):
            return None
        leading, trailing = np.frombuffer(sha256, ">u8", 2)
        i = self.leading.searchsorted(leading)
        if i < len(self.leading) and self.leading[i] == leading and self.trailing[i] == trailing:
            is_old, address = divmod(int(self.addresses[i]), _OLD)
            if not (is_old and decoding_changed(data)):
                return divmod(address, 1 << 32)
        return None


def load_rows(
    store: Store, fingerprint: str, checked: int, placed: Sequence[Placed], paths: PathRange
) -> pa.Table:
    """The first `checked` segments are known to hold no suspect row."""
    tables = [KNOWN.empty_table()]
    for position, segment in placed:
        table = store.read_table(segment.table, [*_COPIED, "decoder"])
        rows = np.arange(segment.rows)
        is_image, suspect = rows < segment.images, np.zeros(segment.rows, np.bool_)
        current = is_image | flags(pc.equal(table["decoder"], decoder_version()))
        current &= segment.fingerprint == fingerprint
        if position >= checked:
            images, signatures = table[: segment.images], store.read_array(segment.signatures)
            suspect[is_image] = _is_old(images) & may_have_changed(images["path"], signatures)
        added = [np.full(segment.rows, position), rows, is_image, current, suspect]
        table = pa.table([*table.select(_COPIED).columns, *added], schema=KNOWN)
        tables.append(paths.rows_of(table.filter(segment.live()) if segment.deleted else table))
    return pa.concat_tables(tables)


def load_hashes(store: Store, placed: Sequence[Placed]) -> Array:
    """Two words of hash and an address for each image. Deleted rows can still lend features."""
    parts = []
    for position, segment in placed:
        images = store.read_table(segment.table, ["sha256", "decoder"])[: segment.images]
        addresses = np.arange(segment.images, dtype=np.uint64) + np.uint64(position << 32)
        addresses[_is_old(images)] |= np.uint64(_OLD)
        parts.append(np.column_stack([hash_words(images)[:, :2], addresses]))
    return np.concatenate(parts)


def index_contents(segments: Sequence[Segment], parts: list[Array]) -> Contents:
    rows = np.concatenate([np.empty((0, 3), np.uint64), *parts])
    rows = rows[np.argsort(rows[:, 2] >= _OLD, kind="stable")]  # so that newer rows are found first
    order = np.argsort(rows[:, 0], kind="stable")
    return Contents(segments, rows[order, 0], rows[order, 1], rows[order, 2])


def _is_old(images: pa.Table) -> Mask:
    """Which images an earlier revision of the decoder described."""
    return ~flags(pc.equal(images["decoder"], str(REVISION)))


def _groups(placed: Sequence[Placed]) -> Iterator[list[Placed]]:
    group, rows = [], 0
    for item in placed:
        group.append(item)
        rows += item[1].rows
        if rows >= _ROWS_PER_TASK:
            yield group
            group, rows = [], 0
    if group:
        yield group
