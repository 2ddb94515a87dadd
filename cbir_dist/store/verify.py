"""Checking a snapshot's files against their checksums."""

from collections.abc import Iterable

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
        except DamagedIndexError as error:
            damage[file.name] = str(error)
    return damage
