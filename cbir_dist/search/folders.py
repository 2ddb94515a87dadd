"""Checking the folder that a query is limited to, and suggesting one if it is mistyped."""

import os
import posixpath
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from difflib import SequenceMatcher, get_close_matches
from pathlib import Path
from weakref import WeakKeyDictionary

import pyarrow.compute as pc

from cbir_dist.errors import UsageError
from cbir_dist.locations import join, origin_of, redact
from cbir_dist.store import Partition, View

#: A suggestion reads so many partitions on each side of the typed path, in sorted order. Of the
#: others it knows only the first and last paths.
_NEIGHBOURS = 8
_FOLDERS_COMPARED = 2000
_checked: WeakKeyDictionary[View, set[bytes]] = WeakKeyDictionary()


def check_folder(view: View, prefix: bytes) -> None:
    """Raise unless images were indexed below the prefix, or it is an empty folder of a source."""
    checked = _checked.setdefault(view, set())
    if prefix in checked:
        return
    folder = os.fsdecode(prefix)
    roots = tuple(join(source.root, "") for source in view.snapshot.sources if source.root)
    if not (folder.startswith(roots) and Path(folder).is_dir()) and not _holds(view, prefix):
        typed = folder.removesuffix("/")
        raise UsageError(
            f"The index has no folder {redact(typed)!r} to search under; the nearest that it has "
            f"is {_nearest(view, typed)!r}. A relative path starts at the working directory."
        )
    checked.add(prefix)


def _ends(partition: Partition) -> tuple[bytes, bytes]:
    root = os.fsencode(join(partition.source.root, ""))
    return root + partition.segment.first_path, root + partition.segment.last_path


def _holds(view: View, prefix: bytes) -> bool:
    """Reads only the partitions whose range of paths has the prefix inside it."""
    ends = {partition: _ends(partition) for partition in view.partitions}
    if not ends or any(path.startswith(prefix) for pair in ends.values() for path in pair):
        return True
    return any(
        pc.any(pc.starts_with(partition.table()["path"], prefix)).as_py()
        for partition, (first, last) in ends.items()
        if first < prefix < last
    )


def _nearest(view: View, typed: str) -> str:
    """The indexed folder with the most similar name, or else the deepest that holds `typed`."""
    partitions = sorted(view.partitions, key=_ends)
    place = bisect_left(partitions, (os.fsencode(typed), b""), key=_ends)
    paths = [path for partition in partitions for path in _ends(partition)]
    for partition in partitions[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]:
        paths += partition.table()["path"].filter(partition.live).to_pylist()
    folders: set[str] = set()
    for folder in map(os.fsdecode, {path.rpartition(b"/")[0] for path in paths}):
        while folder and folder not in folders:
            folders.add(folder)
            folder = "" if folder == origin_of(folder) else folder.rpartition("/")[0]
    by_name = defaultdict(list)
    for folder in sorted(folders):
        by_name[_name(folder)].append(folder)
    if names := get_close_matches(_name(typed), by_name, n=1):
        alike = by_name[names[0]][:_FOLDERS_COMPARED]
        return max(alike, key=lambda folder: SequenceMatcher(None, folder, typed).ratio())
    above = [folder for folder in folders if typed.startswith(folder + "/")]
    return max(above, key=len, default=posixpath.dirname(os.fsdecode(paths[0])))


def _name(folder: str) -> str:
    return unicodedata.normalize("NFC", posixpath.basename(folder)).casefold()
