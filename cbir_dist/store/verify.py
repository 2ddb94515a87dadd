"""Checking a snapshot's files against their checksums."""

from collections.abc import Iterable, Sequence

from cbir_dist.errors import DamagedIndexError
from cbir_dist.store.records import Stored, StoredArray
from cbir_dist.store.store import Store


def damaged_files(store: Store, files: Iterable[Stored]) -> dict[str, str]:
    """For each damaged file, by name, a message with the fault and the repair."""
    damage = {}
    for file in files:
        try:
            store.read(file)
            if isinstance(file, StoredArray):
                store.read(Stored(f"{file.name.rpartition('/')[0]}/zarr.json", file.document))
                if file.row_checksums:
                    store.read(file.row_checksums)
        except DamagedIndexError as error:
            damage[file.name] = str(error)
    return damage


def missing_files(store: Store, files: Sequence[Stored]) -> list[str]:
    """The names of those that are not there. It lists, and reads nothing."""
    folders = {file.name.partition("/")[0] for file in files}
    with store.access("list") as backend:
        present = {found.name for folder in folders for found in backend.walk(folder)}
    return [file.name for file in files if file.name not in present]
