"""Checking a snapshot's files against their checksums."""

import json
from collections.abc import Iterable
from contextlib import suppress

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
                _check_zarr_document(store, file)
        except DamagedIndexError as error:
            damage[file.name] = str(error)
    return damage


def _check_zarr_document(store: Store, array: StoredArray) -> None:
    """Only other programs read this document, but for them it must be right."""
    name = f"{array.name.rpartition('/')[0]}/zarr.json"
    with suppress(ValueError, KeyError, TypeError):
        if tuple(json.loads(bytes(store.read_if_present(name) or b""))["shape"]) == array.shape:
            return
    raise store.damaged(name, "is missing or does not match its array")
