"""The ids by which requests name images. They outlast updates, moves and vacuum.

An id is a snapshot's number, a row, and a digest of the image's content and then of its path. The
row is only the first place to look, since it may hold another image in the next snapshot.
"""

import os
import re
from contextlib import suppress
from functools import cached_property

import numpy as np
from xxhash import xxh32_hexdigest

from cbir_dist.api.index import Index, view_of
from cbir_dist.api.results import Hit
from cbir_dist.arrays import Array
from cbir_dist.errors import CbirError, UsageError
from cbir_dist.store import Partition
from cbir_dist.store.segments import hash_words, read_table

_CONTENT_DIGITS = 16
_ID = re.compile(r"[0-9]{1,10}-([0-9]{1,15})-([0-9a-f]{16,24})")
_COPIES_AT_ONCE = 256


class GoneError(CbirError):
    """An id was well formed, but what it named is no longer there."""


class ImageIds:
    """Gives ids to the images of one snapshot, and finds there the image of any snapshot's id."""

    def __init__(self, index: Index) -> None:
        self._index, self._partitions = index, view_of(index).partitions

    def of(self, hit: Hit) -> str:
        return f"{self._index.snapshot}-{hit.id}-{_digest(hit)}"

    def find(self, image_id: str) -> Hit:
        """The image with the id's content: at the id's path, or else wherever it is now."""
        match = _ID.fullmatch(image_id)
        if match is None:
            raise UsageError("That is not an image id; take one from an answer of this server.")
        with suppress(UsageError):  # there is no such row
            if not has_moved(image_id, hit := self._index.find(int(match[1]))[0]):
                return hit
        rows = self._rows_with(int(match[2][:_CONTENT_DIGITS], 16))
        if not rows:
            raise GoneError("That image has changed or left the index; search again.")
        for start in range(0, len(rows), _COPIES_AT_ONCE):
            for hit in self._index.find(rows[start : start + _COPIES_AT_ONCE]):
                if not has_moved(image_id, hit):
                    return hit
        return self._index.find(rows[0])[0]

    def _rows_with(self, content: int) -> list[int]:
        return [
            partition.first_id + int(row)
            for partition, contents in zip(self._partitions, self._contents, strict=True)
            for row in np.flatnonzero((contents == np.uint64(content)) & partition.live)
        ]

    @cached_property
    def _contents(self) -> list[Array]:
        return list(map(_hash_starts, self._partitions))


def has_moved(image_id: str, hit: Hit) -> bool:
    """Whether the hit is another file than the one that the id was given to."""
    return not _digest(hit).startswith(image_id.rpartition("-")[2])


def _digest(hit: Hit) -> str:
    return hit.sha256[:_CONTENT_DIGITS] + xxh32_hexdigest(os.fsencode(hit.path))


def _hash_starts(partition: Partition) -> Array:
    """The first 8 bytes of each image's SHA-256, as a number."""
    hashes = read_table(partition.store, partition.segment, ["sha256"])
    return hash_words(hashes)[: partition.segment.images, 0].copy()
