"""The effect of new and vanished rows on the index, in a form that adds up across tasks."""

import os
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Array
from cbir_dist.locations import join
from cbir_dist.store import Source
from cbir_dist.store.segments import hash_words

NAMED_FAILURES = 20


@dataclass
class Tally:
    #: Besides the report's own: `expected`, new files in a dry run; `held`, old images kept as a
    #: read failed; `unseen`, those kept as the listing failed; `relabelled`,
    #: images whose metadata alone changed.
    counts: Counter[str] = field(default_factory=Counter)
    #: Rows to delete, as (segment position, row) pairs.
    deleted: list[Array] = field(default_factory=list)
    #: Leading words of the content hashes of images that came and went, to recognise moves.
    came: list[Array] = field(default_factory=list)
    went: dict[str, list[Array]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    #: By source: the files that could not be read, and the images in folders that were not listed.
    failed: Counter[str] = field(default_factory=Counter)

    @property
    def stale(self) -> int:
        """Old images that stay because their files could not be listed or read."""
        return self.counts["held"] + self.counts["unseen"]

    def add(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        self.failed.update(other.failed)
        self.deleted += other.deleted
        self.came += other.came
        for source, hashes in other.went.items():
            self.went.setdefault(source, []).extend(hashes)
        for location, reason in other.failures.items():
            self.note_failure(location, reason)

    def fail(self, source: Source, path: bytes, reason: str) -> None:
        self.failed[source.id] += 1
        self.note_failure(join(source.root, os.fsdecode(path)), reason)

    def note_failure(self, location: str, reason: str) -> None:
        if len(self.failures) < NAMED_FAILURES:
            self.failures[location] = reason

    def remove(self, source: str, old: pa.Table) -> None:
        """Account for old rows whose files are gone."""
        self.deleted.append(row_addresses(old))
        self.went.setdefault(source, []).append(hash_words(old.filter(old["is_image"]))[:, 0])

    def replace(self, source: str, new: pa.Table, old: pa.Table) -> None:
        """Account for new rows. `old` has the row that each replaces, or nulls."""
        is_image = flags(new["is_image"])
        was_image = flags(old["is_image"])
        same = flags(pc.equal(new["sha256"], old["sha256"])) & flags(old["current"])
        relabelled = same & ~equal_or_both_null(new["metadata"], old["metadata"])
        self.counts["changed"] += int((is_image & was_image & (relabelled | ~same)).sum())
        self.counts["relabelled"] += int((is_image & was_image & relabelled).sum())
        self.came.append(hash_words(new)[is_image & ~was_image, 0])
        self.deleted.append(row_addresses(old.filter(old["row"].is_valid())))
        self.went.setdefault(source, []).append(hash_words(old)[was_image & ~is_image, 0])

    def arrivals(self) -> Array:
        return _joined(self.came)

    def departures(self, source: str | None = None) -> Array:
        return _joined(
            [h for s, hashes in self.went.items() if source in (s, None) for h in hashes]
        )

    def moves(self) -> int:
        """Each image that went pairs off with at most one of the same content that came."""
        if not len(departures := self.departures()):
            return 0
        came, came_counts = np.unique(self.arrivals(), return_counts=True)
        went, went_counts = np.unique(departures, return_counts=True)
        _, i, j = np.intersect1d(came, went, assume_unique=True, return_indices=True)
        return int(np.minimum(came_counts[i], went_counts[j]).sum())


def flags(column: pa.ChunkedArray) -> Array:
    """A boolean column in NumPy, with null as False."""
    return np.asarray(column.fill_null(False).to_numpy(), np.bool_)


def equal_or_both_null(left: pa.ChunkedArray, right: pa.ChunkedArray) -> Array:
    return flags(pc.equal(left, right)) | flags(pc.and_(left.is_null(), right.is_null()))


def row_addresses(rows: pa.Table) -> Array:
    return np.column_stack([rows["segment"].to_numpy(), rows["row"].to_numpy()])


def _joined(arrays: list[Array]) -> Array:
    return np.concatenate([np.empty(0, np.uint64), *arrays])
