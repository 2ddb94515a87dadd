"""Reading the thumbnails that an index stores, by the paths that results give."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cbir_dist.store.image_reader import ImageReader

if TYPE_CHECKING:
    from cbir_dist.store.view import Partition


@dataclass(frozen=True)
class ThumbnailReader(ImageReader):
    """The reader of an index that has thumbnails. Its `read` still gives the originals."""

    #: The partitions that have them, in the order of their ids.
    stored: Sequence["Partition"] = ()

    def places(self, locations: Iterable[str]) -> dict[str, tuple["Partition", int]]:
        """The partition and row of each location that has a thumbnail."""
        paths, found = sorted(map(os.fsencode, locations)), {}
        for partition in self.stored:
            if possible := partition.may_hold(paths):
                for path, row in partition.rows_with(partition.columns(["path"])["path"], possible):
                    found[os.fsdecode(path)] = partition, row
        return found

    def thumbnail(self, image_id: int) -> bytes | None:
        """By an id of this snapshot, which saves reading any paths."""
        for partition in self.stored:
            if 0 <= (row := image_id - partition.first_id) < partition.segment.images:
                return partition.thumbnail(row)
        return None
