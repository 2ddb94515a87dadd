"""Walking a local folder. fsspec's walk cannot serve: it passes over errors in silence."""

# pathlib would cost more than the system calls here.
# ruff: noqa: PTH112, PTH114

import errno
import os
import shlex
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa

from cbir_dist.locations import join, reason_of
from cbir_dist.sources.listing import DANGLING_LINK, ListingBuilder, Row
from cbir_dist.storage.disk import mount_points, token_of
from cbir_dist.storage.retry import extend_timeout

_ROWS_AT_ONCE = 4096
_ENTRIES_PER_TIMEOUT = 32


class _Folder(NamedTuple):
    """`real` is `path` with every link resolved. Both end with a slash, or `path` is ""."""

    path: str
    real: str
    #: The root and the targets of the links that led here: trees that the walk covers.
    trees: tuple["_Folder", ...] = ()


class DiskWalk:
    def __init__(self, found: ListingBuilder, known_mounts: Sequence[str], skip: Sequence[str]):
        self._found = found
        self._skipped = {_real(location) for location in skip}
        self._mounted = set(mount_points())
        # A mount point that holds the root, or a link's target, is recorded by its absolute path.
        self._holders = {mount + "/" for mount in known_mounts if mount.startswith("/")}
        self._known = {mount + "/" if mount else "" for mount in known_mounts} - self._holders
        found.mounts |= self._holders
        #: For each folder above a known mount, the next name on the way there, and the mount.
        self._ways: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for mount in self._known:
            parent = ""
            for name in mount.split("/")[:-1]:
                self._ways[parent].append((name, mount))
                parent += name + "/"
        root = _Folder("", _real(found.root))
        self._located = {"": root._replace(trees=(root,))}

    def run(self, folders: Sequence[str]) -> None:
        stack = list(reversed(folders))
        while stack and not self._found.full:
            folder = self._locate(stack.pop())
            if folder.path:
                del self._located[folder.path]
            try:
                with self._opened(folder) as opened:
                    stack += self._scan(folder, opened)
            except OSError as error:
                self._mark_failed(folder, error)
        self._found.remaining = stack

    def examine(self, batch: bytes) -> None:
        """Record one of a listing's `unexamined`. A file that has gone counts as unlisted."""
        path, *names = os.fsdecode(batch).split("\0")
        folder, rows = self._locate(path), list[Row]()
        try:
            with self._opened(folder) as opened:
                prefix, descriptor = (opened, None) if isinstance(opened, str) else ("", opened)
                for number, name in enumerate(names):
                    if not number % _ENTRIES_PER_TIMEOUT:
                        extend_timeout()
                    try:
                        status = os.stat(prefix + name, dir_fd=descriptor)
                    except OSError as error:
                        self._found.mark_unlisted(path + name, error)
                        continue
                    if stat.S_ISREG(status.st_mode):
                        rows.append((path + name, status.st_size, token_of(status)))
                    else:
                        self._found.mark_unlisted(path + name, "it was replaced during the listing")
        except OSError as error:
            self._mark_failed(folder, error)
        self._found.add(rows)

    def _mark_failed(self, folder: _Folder, error: OSError) -> None:
        self._found.mark_unlisted(folder.path, error)
        self._found.mounts.update(m for m in self._known if m.startswith(folder.path))

    def _locate(self, path: str) -> _Folder:
        """Worked out from the path alone, so that it is the same in whichever call."""
        if path not in self._located:
            above, slash, name = path[:-1].rpartition("/")
            parent = self._locate(above + slash)
            self._located[path] = _child(parent, name, os.path.islink(parent.real + name))
        return self._located[path]

    @contextmanager
    def _opened(self, folder: _Folder) -> Iterator[int | str]:
        extend_timeout()
        if os.scandir not in os.supports_fd:  # Windows
            yield folder.real
            return
        # Through a descriptor, the kernel does not resolve the whole path again for each file.
        descriptor = os.open(folder.real, os.O_RDONLY | os.O_DIRECTORY)
        try:
            self._check_mounts(folder)
            yield descriptor
        finally:
            os.close(descriptor)

    def _check_mounts(self, folder: _Folder) -> None:
        """Record mount points. A former one counts as unlisted, so that its images are kept."""
        path, real, is_top = folder.path, folder.real, folder.trees[-1].path == folder.path
        expected = {point: point for point in self._holders if is_top and real.startswith(point)}
        if path in self._known:
            expected[real] = path
        if not expected.keys() <= self._mounted or (is_top and not path):
            self._mounted = set(mount_points())  # opening the folder may have woken an automounter
        if path and real in self._mounted:
            self._found.mounts.add(path)
        elif is_top and (above := [p for p in self._mounted - {"/"} if real.startswith(p)]):
            self._found.mounts.add(max(above, key=len))
        for point in sorted(expected.keys() - self._mounted):
            self._mark_unmounted(path, expected[point])
        for name, mount in self._ways.get(path, ()):
            if not os.path.isdir(real + name):
                self._mark_unmounted(mount, mount)

    def _scan(self, folder: _Folder, opened: int | str) -> list[str]:
        """Record a folder's files, and return its sub-folders.

        Only one task can read a folder's names. Past its budget, others make the `stat` calls.
        """
        found, parent, of_file = self._found, folder.path, self._found.exclusion.of_file
        children: list[_Folder] = []
        rows: list[Row] = []
        names, postponed, postpones = list[str](), list[pa.Array](), False
        with os.scandir(opened) as entries:
            for number, entry in enumerate(entries):
                if not number % _ENTRIES_PER_TIMEOUT:
                    extend_timeout()
                name = entry.name
                try:
                    if entry.is_file():
                        if reason := of_file(parent, name):
                            found.ignored[reason] += 1
                            continue
                        if len(rows) == _ROWS_AT_ONCE:
                            found.add(rows)
                            rows, postpones = [], found.full
                        if (
                            postpones and not entry.is_symlink()
                        ):  # `is_file` has called stat on a link
                            if len(names) == _ROWS_AT_ONCE:
                                postponed.append(_packed(names))
                                names = []
                            names.append(name)
                            continue
                        status = entry.stat()
                        rows.append((parent + name, status.st_size, token_of(status)))
                    elif entry.is_dir() or stat.S_ISDIR(entry.stat().st_mode):
                        if found.keeps(found.exclusion.of_folder(parent, name)):
                            children += self._way_in(folder, name, entry.is_symlink())
                    else:
                        found.ignored["system"] += 1
                except OSError as error:
                    self._unknown(folder, name, error)
        found.add(rows)
        if names:
            extend_timeout(seconds=len(postponed) / 10)  # for sorting them
            found.postpone(parent, [*postponed, _packed(names)])
        self._located.update((child.path, child) for child in children)
        return [child.path for child in children]

    def _way_in(self, folder: _Folder, name: str, is_link: bool) -> list[_Folder]:
        """The sub-folder, unless it is the index or a link to what the walk covers anyway."""
        child = _child(folder, name, is_link)
        if child.real in self._skipped:
            return []
        if is_link and any(self._overlaps(tree, child.real) for tree in folder.trees):
            self._found.ignored["link to a listed folder"] += 1
            return []
        return [child]

    def _overlaps(self, tree: _Folder, target: str) -> bool:
        if not target.startswith(tree.real):
            return tree.real.startswith(target)
        parent = tree.path
        for name in target[len(tree.real) :].split("/")[:-1]:
            if self._found.exclusion.of_folder(parent, name):
                return False
            parent += name + "/"
        return True

    def _unknown(self, folder: _Folder, name: str, error: OSError) -> None:
        """An entry that cannot be examined may be a file or a whole tree."""
        found = self._found
        if error.errno == errno.ELOOP:
            found.ignored["link loop"] += 1
        elif found.keeps(found.exclusion.of_folder(folder.path, name)):
            dangling = error.errno == errno.ENOENT and os.path.islink(folder.real + name)
            reason = DANGLING_LINK if dangling else reason_of(error)
            found.mark_unlisted(folder.path + name, reason)

    def _mark_unmounted(self, path: str, mount: str) -> None:
        point = mount_location(self._found.root, mount)
        self._found.mark_unlisted(
            path,
            f"{point} was a mount point and is not now. Mount it again or, if the files are here "
            f"for good, run once with CBIR_FORGET_MOUNTS={shlex.quote(point)} in the environment",
        )
        self._found.mounts.add(mount)


def mount_location(root: str, mount: str) -> str:
    """The full path of one of a listing's `mounts`."""
    return os.path.normpath(os.path.join(root, mount))  # noqa: PTH118


def _packed(names: list[str]) -> pa.Array:
    return pa.array(os.fsencode("\0".join(names)).split(b"\0"), pa.large_binary())


def _real(location: str) -> str:
    return join(os.path.realpath(location).replace(os.sep, "/"), "")


def _child(parent: _Folder, name: str, is_link: bool) -> _Folder:
    path = f"{parent.path}{name}/"
    if not is_link:
        return _Folder(path, f"{parent.real}{name}/", parent.trees)
    target = _Folder(path, _real(parent.real + name))
    return target._replace(trees=(*parent.trees, target))
