"""Reading an image by the path that results give for it, inside a container or not."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from cbir_dist.errors import UsageError
from cbir_dist.locations import StorageOptions, join, reason_of
from cbir_dist.sources.containers import EXTENSIONS, container, format_of
from cbir_dist.sources.containers.protocol import Shard
from cbir_dist.storage.files import ReadFailure, read_file, read_files, read_statuses, unreadable
from cbir_dist.storage.protocol import FileContent
from cbir_dist.storage.stream import read_range

if TYPE_CHECKING:
    from cbir_dist.store.view import Partition

_ENDINGS = "|".join(re.escape(end) for ends in EXTENSIONS.values() for end in ends)
_CONTAINER = re.compile(f"(?i)(?:{_ENDINGS})(?=/.)")


@dataclass(frozen=True)
class ImageReader:
    storage_options: StorageOptions = field(default=None, repr=False)
    #: Those of an index that come from shards. They know where in its tar each image lies.
    partitions: Sequence["Partition"] = ()

    def read(self, location: str) -> bytes:
        if not (members := self._members([location])):
            return read_file(location, self.storage_options)
        outcome = self._read_member(location, members[location], self._ranges(members))
        if isinstance(outcome, ReadFailure):
            raise unreadable(location, outcome.reason)
        return outcome.data

    def read_many(
        self, locations: Sequence[str], sizes: Sequence[int | None]
    ) -> Iterator[FileContent | ReadFailure]:
        members = self._members(locations)
        ranges, plain = self._ranges(members), [place not in members for place in locations]
        files = read_files(
            list(compress(locations, plain)), list(compress(sizes, plain)), self.storage_options
        )
        for place in locations:
            yield (
                self._read_member(place, members[place], ranges)
                if place in members
                else next(files)
            )

    def _members(self, locations: Sequence[str]) -> dict[str, Shard]:
        """The container of each location that has one. A folder may be named like one, too."""
        possible = [(p[: end.end()], p) for p in locations for end in _CONTAINER.finditer(p)]
        if not (names := sorted({name for name, _ in possible})):
            return {}
        shards = {
            name: Shard(
                name, status.size, status.token, self._column_of(name), self.storage_options
            )
            for name, status in zip(names, read_statuses(names, self.storage_options), strict=True)
            if not isinstance(status, Exception) and status.size
        }
        return {place: shards[name] for name, place in possible if name in shards}

    def _column_of(self, shard: str) -> str | None:
        sources = (partition.source for partition in self.partitions)
        own = (s for s in sources if join(shard, "").startswith(join(s.location, "")))
        return next((source.image_column for source in own), None)

    def _ranges(self, members: dict[str, Shard]) -> dict[bytes, dict[str, Any]]:
        """By path, the indexed rows of those that can be read as a byte range of their tar."""
        paths, found = sorted(map(os.fsencode, members)), dict[bytes, dict[str, Any]]()
        for partition in self.partitions if members else ():
            if possible := partition.may_hold(paths):
                rows = partition.columns(["path", "offset", "size", "sha256"])
                wanted = [row for _, row in partition.rows_with(rows["path"], possible)]
                rows = rows.take(np.array(wanted, np.int64)).drop_null()
                found |= {row["path"]: row for row in rows.to_pylist()}
        return found

    def _read_member(
        self, location: str, shard: Shard, ranges: dict[bytes, dict[str, Any]]
    ) -> FileContent | ReadFailure:
        try:
            if row := ranges.get(os.fsencode(location)):
                stop = min(row["offset"] + row["size"], shard.size)
                data = read_range(shard.location, row["offset"], stop, self.storage_options)
                if sha256(data).digest() == row["sha256"]:  # or else the shard was rewritten
                    return FileContent(data, shard.token)
            name = location[len(shard.location) + 1 :]
            return FileContent(
                container(str(format_of(shard.location))).read(shard, name), shard.token
            )
        except (UsageError, MemoryError):
            raise
        except Exception as error:  # each format and storage has its own root exception
            return ReadFailure(reason_of(error))
