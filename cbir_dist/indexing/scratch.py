"""Files that a run needs only while it lasts."""

from collections.abc import Sequence
from contextlib import suppress

from cbir_dist.errors import StorageError
from cbir_dist.store import Store


def delete_scratch(store: Store, names: Sequence[str]) -> None:
    """Several at a time, as a large build has thousands."""
    with suppress(StorageError):  # a writer need not be allowed to delete; vacuum will
        store.at_once(store.delete, names)
