"""Deleting the files that no retained snapshot needs."""

import re
import time
from collections import defaultdict
from dataclasses import dataclass

from msgspec.structs import replace

from cbir_dist.storage.protocol import FileInfo
from cbir_dist.store import history
from cbir_dist.store.backends import SCRATCH
from cbir_dist.store.layer_files import LISTS
from cbir_dist.store.records import Snapshot
from cbir_dist.store.store import Store

_ID = "[0-9a-f]{32}"
_SEGMENT = f"segments/[0-9]{{10}}/{_ID}"
_ZARR = r"(?:zarr\.json|checksums|c(?:\.0)*)"
#: The names that an index gives its files, by folder. A group is a unit: files that go together.
_OUR_NAMES = {
    "segments": rf"({_SEGMENT})/(?:rows\.parquet|manifest\.json)|({_SEGMENT}/\w+\.zarr)/{_ZARR}",
    "vectors": rf"(vectors/{_ID})/\w+\.zarr/{_ZARR}",
    "models": rf"(models/{_ID}\.npz)",
    "assets": rf"(assets/{_ID}\.npz)",
    "catalogues": rf"(catalogues/{_ID}\.parquet)",
    LISTS: rf"({LISTS}/{_ID}(?:\.npz)?)",
    SCRATCH: rf"({SCRATCH}/{_ID})",
}


@dataclass(frozen=True)
class VacuumReport:
    #: How many files were deleted (or would be, in a dry run), and their size.
    files: int
    bytes: int
    #: The oldest snapshot that can still be opened.
    oldest: int


def vacuum(store: Store, keep_seconds: float, dry_run: bool) -> VacuumReport:
    """Commit what will be deleted, so that no writer can use it, and only then delete it."""
    latest = history.head(store)
    cutoff = time.time() - keep_seconds
    retained = _current_since(store, latest, cutoff)
    needed = {_unit_of(file.name) for snapshot in retained for file in snapshot.files()}
    unneeded = {
        unit: files
        for unit, files in _units(store).items()
        if unit not in needed and max(file.modified for file in files) <= cutoff
    }
    files = [file for unit in unneeded.values() for file in unit]
    oldest = retained[-1].number if files else latest.oldest
    if files and not dry_run:
        state = replace(latest, oldest=oldest)
        history.commit(store, latest.number, state, "vacuum", to_delete=tuple(sorted(unneeded)))
        store.at_once(store.delete, (file.name for file in files))
    if not dry_run:
        _erase_snapshots(store, oldest, retained)
    return VacuumReport(len(files), sum(file.size for file in files), oldest)


def _erase_snapshots(store: Store, oldest: int, retained: list[Snapshot]) -> None:
    """Snapshots and their lists of segments name sources and paths, so they must not linger.

    A run that lost the race for a number may have left a list under it too.
    """
    expired = set(map(history.snapshot_name, range(1, oldest)))
    lists = {s.number: s.segment_list.name for s in retained if s.segment_list}
    with store.access("delete from") as backend:
        for file in list(backend.walk("snapshots")):
            if file.name in expired and file.size != len(history.TOMBSTONE):
                backend.replace(file.name, history.TOMBSTONE)
        for name, *_ in list(backend.walk(history.SEGMENT_LISTS)):
            match = re.fullmatch(rf"[^/]+/([0-9]{{10}})/{_ID}\.json\.gz", name)
            if match and (int(match[1]) < oldest or lists.get(int(match[1]), name) != name):
                backend.delete(name)


def _current_since(store: Store, latest: Snapshot, cutoff: float) -> list[Snapshot]:
    """The snapshots, newest first, that were the head at some time after the cutoff."""
    retained = [latest]
    for number in range(latest.number - 1, latest.oldest - 1, -1):
        if retained[-1].time <= cutoff:
            break
        retained += history.readable(history.read_snapshot, store, number, number)
    return retained


def _units(store: Store) -> dict[str, list[FileInfo]]:
    units = defaultdict(list)
    with store.access("list") as backend:
        for folder in _OUR_NAMES:
            for file in backend.walk(folder):
                if unit := _unit_of(file.name):
                    units[unit].append(file)
    return units


def _unit_of(name: str) -> str | None:
    match = re.fullmatch(_OUR_NAMES[name.partition("/")[0]], name)
    return match[match.lastindex or 0] if match else None
