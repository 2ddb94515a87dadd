"""Walking a local folder. fsspec's walk cannot serve: it passes over errors in silence."""

# pathlib would cost more than the system calls here.
# ruff: noqa: PTH112, PTH114

import errno
import os
import stat
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cbir_dist.images.listing.findings import Findings, Row
from cbir_dist.images.storage.disk import mount_points, token_of
from cbir_dist.locations import join, reason_of

DANGLING_LINK = "the link's target is missing"

_ROWS_AT_ONCE = 4096
_UNMOUNTED = "a disk was mounted here and is not now"


class _Folder(NamedTuple):
    """`real` is `path` with every link resolved. Both end with a slash, or `path` is ""."""

    path: str
    real: str
    #: The root and the targets of the links that led here: trees that the walk covers.
    trees: tuple["_Folder", ...] = ()


class DiskWalk:
    def __init__(self, findings: Findings, known_mounts: Sequence[str], skip: Sequence[str]):
        self._findings = findings
        self._skipped = {_real(location) for location in skip}
        self._mounted = {join(point, "") for point in mount_points()}
        self._known = {mount + "/" if mount else "" for mount in known_mounts}
        #: For each folder above a known mount, the next name on the way there, and the mount.
        self._ways: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for mount in filter(None, known_mounts):
            parent = ""
            for name in mount.split("/"):
                self._ways[parent].append((name, mount + "/"))
                parent += name + "/"
        root = _Folder("", _real(findings.root))
        self._located = {"": root._replace(trees=(root,))}

    def run(self, folders: Sequence[str]) -> None:
        stack = list(reversed(folders))
        while stack and not self._findings.full:
            folder = self._locate(stack.pop())
            if folder.path:
                del self._located[folder.path]
            try:
                children = self._enter(folder)
            except OSError as error:
                self._findings.doubt(folder.path, error)
                self._findings.mounts.update(m for m in self._known if m.startswith(folder.path))
            else:
                stack += children
        self._findings.remaining = stack

    def _locate(self, path: str) -> _Folder:
        """Worked out from the path alone, so that it is the same in whichever call."""
        if path not in self._located:
            above, slash, name = path[:-1].rpartition("/")
            parent = self._locate(above + slash)
            self._located[path] = _child(parent, name, os.path.islink(parent.real + name))
        return self._located[path]

    def _enter(self, folder: _Folder) -> list[str]:
        """Record a folder's files, and return its sub-folders."""
        findings, parent = self._findings, folder.path
        if folder.real in self._mounted:
            findings.mounts.add(parent)
        # Through a descriptor, the kernel does not resolve the whole path again for each file.
        descriptor = os.open(folder.real, os.O_RDONLY | os.O_DIRECTORY)
        try:
            children, images = self._scan(folder, descriptor)
        finally:
            os.close(descriptor)
        for name, mount in self._ways.get(parent, ()):
            if not os.path.isdir(folder.real + name):
                self._doubt_mount(mount)
        # Folders that exist only to be mounted on are no sign that the data has moved here.
        bare = not images and all(
            any(mount.startswith(child) for mount in self._known) for child in children
        )
        if bare and parent in self._known and folder.real not in self._mounted:
            self._doubt_mount(parent)
        return children

    def _scan(self, folder: _Folder, descriptor: int) -> tuple[list[str], bool]:
        findings, parent, of_file = self._findings, folder.path, self._findings.exclusion.of_file
        children: list[_Folder] = []
        rows: list[Row] = []
        with os.scandir(descriptor) as entries:
            for entry in entries:
                name = entry.name
                try:
                    if entry.is_file():
                        if heading := of_file(parent, name):
                            findings.ignored[heading] += 1
                            continue
                        if len(rows) == _ROWS_AT_ONCE:
                            findings.add(rows)
                            rows = []
                        status = entry.stat()
                        rows.append((parent + name, status.st_size, token_of(status)))
                    elif entry.is_dir() or stat.S_ISDIR(entry.stat().st_mode):
                        if findings.keeps(findings.exclusion.of_folder(parent, name)):
                            children += self._way_in(folder, name, entry.is_symlink())
                    else:
                        findings.ignored["system"] += 1
                except OSError as error:
                    self._unknown(folder, name, error)
        findings.add(rows)
        self._located.update((child.path, child) for child in children)
        return [child.path for child in children], bool(rows)

    def _way_in(self, folder: _Folder, name: str, is_link: bool) -> list[_Folder]:
        """The sub-folder, unless it is the index or a link to what the walk covers anyway."""
        child = _child(folder, name, is_link)
        if child.real in self._skipped:
            return []
        if is_link and any(self._overlaps(tree, child.real) for tree in folder.trees):
            self._findings.ignored["link to a listed folder"] += 1
            return []
        return [child]

    def _overlaps(self, tree: _Folder, target: str) -> bool:
        if not target.startswith(tree.real):
            return tree.real.startswith(target)
        parent = tree.path
        for name in target[len(tree.real) :].split("/")[:-1]:
            if self._findings.exclusion.of_folder(parent, name):
                return False
            parent += name + "/"
        return True

    def _unknown(self, folder: _Folder, name: str, error: OSError) -> None:
        """An entry that cannot be examined may be a file or a whole tree."""
        findings = self._findings
        if error.errno == errno.ELOOP:
            findings.ignored["link loop"] += 1
        elif findings.keeps(findings.exclusion.of_folder(folder.path, name)):
            dangling = error.errno == errno.ENOENT and os.path.islink(folder.real + name)
            reason = DANGLING_LINK if dangling else reason_of(error)
            findings.doubt(folder.path + name, reason)

    def _doubt_mount(self, mount: str) -> None:
        self._findings.doubt(mount, _UNMOUNTED)
        self._findings.mounts.add(mount)


def _real(location: str) -> str:
    return join(os.path.realpath(location), "")


def _child(parent: _Folder, name: str, is_link: bool) -> _Folder:
    path = f"{parent.path}{name}/"
    if not is_link:
        return _Folder(path, f"{parent.real}{name}/", parent.trees)
    target = _Folder(path, _real(parent.real + name))
    return target._replace(trees=(*parent.trees, target))
