"""Paths that reach one file, so that deleting one of them would take another with it."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cbir_dist.locations import S3_PROTOCOLS, protocol_of
from cbir_dist.sources.containers import format_of

#: The most that Linux follows.
_MAX_LINKS = 40


class _Entry(NamedTuple):
    """A directory entry. It has no device number, which differs between mounts of one share."""

    inode: int | None
    folder_inode: int | None
    name: str
    hard_links: int = 1


def needed(paths: Sequence[str], keep: Sequence[bool]) -> list[bool]:
    """Which paths are kept, or name a file or symbolic link that a kept path goes through."""
    routes = [list(_route(path)) for path in paths]
    used = {entry for route, kept in zip(routes, keep, strict=True) if kept for entry in route}
    # If a file has more names than hard links, two of the names are one directory entry, reached
    # through a bind mount or in another letter case.
    names = Counter(entry.inode for entry in {entry for route in routes for entry in route})
    aliased = {e.inode for e in used if e.inode is not None and names[e.inode] > e.hard_links}
    return [not route or route[0] in used or route[0].inode in aliased for route in routes]


def _route(path: str) -> Iterator[_Entry]:
    """The entry that deleting `path` would remove, then each one that its links lead to."""
    if protocol := protocol_of(path):
        yield _Entry(None, None, path.partition(":")[2] if protocol in S3_PROTOCOLS else path)
        return
    place = Path(path)
    if any(format_of(folder.name) and folder.is_file() for folder in place.parents):
        shard = next(folder for folder in place.parents if folder.is_file())
        yield _Entry(None, shard.stat().st_ino, str(place.relative_to(shard)))
        return
    with suppress(OSError):  # which is also how `readlink` says that the end is reached
        for _ in range(_MAX_LINKS + 1):
            status = place.lstat()
            yield _Entry(status.st_ino, place.parent.stat().st_ino, place.name, status.st_nlink)
            place = Path(os.path.realpath(place.parent), place.readlink())
