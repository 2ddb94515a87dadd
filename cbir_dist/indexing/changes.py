"""The effect of new and vanished rows on the index, in a form that adds up across tasks."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Array
from cbir_dist.store import Source
from cbir_dist.store.segments import hash_words


@dataclass(frozen=True, eq=False)
class Changes:
    #: Images with other content, metadata or columns; and those of them with other pixels.
    changed: int = 0
    new_pixels: int = 0
    #: Of those `changed`, rows that have kept their key and their bytes at another path.
    renamed: int = 0
    #: Old images that stay because their files could not be listed or read.
    stale: int = 0
    #: New files that a dry run would have read.
    expected: int = 0
    read: int = 0
    decoded: int = 0
    #: Rows taken from uncommitted segments.
    adopted: int = 0
    #: Rows to leave out, of the snapshot and of uncommitted segments, as arrays of `row_addresses`.
    deleted: tuple[Array, ...] = ()
    #: Images at a path or key that had none.
    arrival_count: int = 0
    #: The first 64 bits of the hashes of a source's images that came and went, to recognise moves.
    arrived: tuple[tuple[str, Array], ...] = ()
    departed: tuple[tuple[str, Array], ...] = ()
    #: Images whose files are no longer usable: the source's id, their number, and one's path.
    turned_bad: tuple[tuple[str, int, bytes], ...] = ()
    #: For a source's id, files that could not be read, or images in folders that were not listed.
    failed: tuple[tuple[str, int], ...] = ()
    #: The location and reason of each.
    failures: tuple[tuple[str, str], ...] = ()

    @classmethod
    def total(cls, parts: Sequence["Changes"]) -> "Changes":
        sums: dict[str, Any] = {}
        for field in fields(cls):
            values = [getattr(part, field.name) for part in parts]
            sums[field.name] = sum(values) if field.default == 0 else tuple(chain(*values))
        return cls(**sums)

    @classmethod
    def removing(cls, source: str, old: pa.Table) -> "Changes":
        """The effect of old rows whose files are gone."""
        hashes = hash_words(old.filter(old["is_image"]))[:, 0]
        return cls(deleted=(row_addresses(old),), departed=((source, hashes),))

    @classmethod
    def replacing(
        cls, source: str, new: pa.Table, old: pa.Table, is_first_build: bool = False
    ) -> "Changes":
        """The effect of new rows. `old` has the row that each replaces, or nulls.

        In a first build no image can have moved, so the client is spared a hash of each.
        """
        is_image, was_image = flags(new["is_image"]), flags(old["is_image"])
        same_bytes, same_path = (flags(pc.equal(new[n], old[n])) for n in ("sha256", "path"))
        new_pixels = ~same_bytes | flags(old["misread"])
        same = flags(old["current"]) & equal_or_both_null(new["metadata"], old["metadata"])
        same &= same_path
        bad, has_arrived = new["path"].filter(was_image & ~is_image), is_image & ~was_image
        return cls(
            turned_bad=((source, len(bad), bad[0].as_py()),) if len(bad) else (),
            changed=int((is_image & was_image & (new_pixels | ~same)).sum()),
            new_pixels=int((is_image & was_image & new_pixels).sum()),
            renamed=int((is_image & was_image & same_bytes & ~same_path).sum()),
            deleted=(row_addresses(old.filter(old["row"].is_valid())),),
            arrival_count=int(has_arrived.sum()),
            arrived=() if is_first_build else ((source, hash_words(new)[has_arrived, 0]),),
            departed=((source, hash_words(old)[was_image & ~is_image, 0]),),
        )

    def arrivals(self) -> Array:
        return _joined(hashes for _, hashes in self.arrived)

    def departures(self, source: str | None = None) -> Array:
        return _joined(hashes for owner, hashes in self.departed if source in (owner, None))

    def failed_in(self, source: str | None = None) -> int:
        return sum(count for owner, count in self.failed if source in (owner, None))

    def pairs(self, except_in: Container[str] = ()) -> int:
        """The number of moves: images that went, each matched with a new one of its content."""
        if not len(self.departures()):
            return 0
        departures, arrivals = (
            _joined(hashes for source, hashes in parts if source not in except_in)
            for parts in (self.departed, self.arrived)
        )
        came, came_counts = np.unique(arrivals, return_counts=True)
        went, went_counts = np.unique(departures, return_counts=True)
        _, i, j = np.intersect1d(came, went, assume_unique=True, return_indices=True)
        return int(np.minimum(came_counts[i], went_counts[j]).sum())

    @cached_property
    def drift(self) -> int:
        """How many images a model fitted now would see differently."""
        return self.arrival_count + len(self.departures()) - 2 * self.pairs() + self.new_pixels


def keyed_sources(old: Iterable[Source], new: Iterable[Source]) -> set[str]:
    """The ids of sources that keep their key column. In those, a changed key is not a move."""
    old_keys = {source.id: source.key for source in old}
    return {source.id for source in new if source.key and source.key == old_keys.get(source.id)}


def _joined(hashes: Iterable[Array]) -> Array:
    return np.concatenate([np.empty(0, np.uint64), *hashes])


def flags(column: pa.ChunkedArray) -> Array:
    """A boolean column in NumPy, with null as False."""
    return np.asarray(column.fill_null(False).to_numpy(), np.bool_)


def equal_or_both_null(left: pa.ChunkedArray, right: pa.ChunkedArray) -> Array:
    return flags(pc.equal(left, right)) | flags(pc.and_(left.is_null(), right.is_null()))


def row_addresses(rows: pa.Table) -> Array:
    """For each row, its segment's position in `StartState.existing`, and its number in that."""
    return np.column_stack([rows["segment"].to_numpy(), rows["row"].to_numpy()]).astype(np.int32)
