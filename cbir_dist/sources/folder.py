"""Listing a source folder in pieces, telling apart what is absent from what could not be seen."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from cbir_dist.images.formats import EXTENSIONS
from cbir_dist.locations import StorageOptions, protocol_of
from cbir_dist.sources.disk_walk import DiskWalk, mount_location
from cbir_dist.sources.exclusion import Exclusion
from cbir_dist.sources.key_ranges import KeyRange
from cbir_dist.sources.listing import FILES, Listing, ListingBuilder
from cbir_dist.sources.protocol import ListingTask
from cbir_dist.sources.remote_walk import RemoteWalk
from cbir_dist.storage.files import read_statuses, unless_hung

T = TypeVar("T")
FILES_PER_TASK = 100_000


@dataclass(frozen=True)
class Folder:
    root: str
    exclude: Sequence[str]
    known_mounts: Sequence[bytes]
    skip: Sequence[str]
    storage_options: StorageOptions = field(repr=False)
    extensions: Collection[str] = EXTENSIONS

    def begin(self) -> Listing:
        return Listing(FILES.empty_table(), remaining=[b""])

    def tasks_after(self, piece: Listing, threads: int) -> list[ListingTask]:
        list_part = partial(list_folder, **vars(self))
        return [
            *(partial(list_part, prefixes=run) for run in _runs(piece.remaining, 2 * threads)),
            *(partial(list_part, key_ranges=run) for run in _runs(piece.key_ranges, threads)),
        ]

    def examine(self, batch: bytes) -> Listing:
        """The files of one of a piece's `unexamined`."""
        return list_folder(unexamined=batch, **vars(self))


def _runs(items: list[T], count: int) -> list[list[T]]:
    length = max(math.ceil(len(items) / count), 1)
    return [items[start : start + length] for start in range(0, len(items), length)]


@dataclass(frozen=True)
class OneFile:
    """A single shard, listed as if it were alone in its folder."""

    location: str
    storage_options: StorageOptions = field(repr=False)

    def begin(self) -> Listing:
        return Listing(FILES.empty_table(), remaining=[b""])

    def tasks_after(self, piece: Listing, threads: int) -> list[ListingTask]:
        return [self._list for _ in piece.remaining]

    def _list(self) -> Listing:
        found, name = ListingBuilder("", Exclusion(()), 1), self.location.rpartition("/")[2]
        (status,) = read_statuses([self.location], self.storage_options)
        if isinstance(status, Exception):
            found.mark_unlisted(name, status)
        else:
            found.add([(name, *status)])
        return found.listing()


def list_folder(
    root: str,
    prefixes: Sequence[bytes] = (),
    *,
    key_ranges: Sequence[KeyRange] = (),
    unexamined: bytes = b"",
    exclude: Sequence[str] = (),
    known_mounts: Sequence[bytes] = (),
    skip: Sequence[str] = (),
    storage_options: StorageOptions = None,
    extensions: Collection[str] = EXTENSIONS,
    budget: int = FILES_PER_TASK,
) -> Listing:
    """List the images below `prefixes`, which are `[b""]` or some of an earlier `remaining`.

    Once about `budget` files are listed, folders not yet entered come back in `remaining`. Hand
    them out in runs of neighbours: on S3, small neighbouring folders share requests. The rest of
    one large folder comes back in `key_ranges` or `unexamined`, for the arguments of those names.
    `known_mounts` are the `mounts` of the last listing, and `skip` are locations never entered.
    """
    found = ListingBuilder(root, Exclusion(exclude, root, extensions), budget)
    folders = sorted(os.fsdecode(prefix) + "/" if prefix else "" for prefix in prefixes)
    if protocol_of(root):
        RemoteWalk(found, skip, storage_options).run(folders, key_ranges)
    else:
        mounts = [os.fsdecode(mount) for mount in known_mounts]
        if unexamined:
            unless_hung(root, lambda: DiskWalk(found, mounts, skip).examine(unexamined))
        else:
            unless_hung(root, lambda: DiskWalk(found, mounts, skip).run(folders))
    return found.listing()


def remembered_mounts(root: str, mounts: Sequence[bytes]) -> list[bytes]:
    """A source's recorded mount points, less those that CBIR_FORGET_MOUNTS names."""
    named = os.environ.get("CBIR_FORGET_MOUNTS", "")
    forgotten = {os.path.normpath(path) for path in (named, *named.split(os.pathsep))}
    return [mount for mount in mounts if mount_location(root, os.fsdecode(mount)) not in forgotten]
