"""Operations on an index that read no image."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cbir_dist.cluster import Cluster
from cbir_dist.errors import DamagedIndexError, UsageError
from cbir_dist.indexing import edits
from cbir_dist.indexing.damage import find_damage
from cbir_dist.locations import PathLike, StorageOptions
from cbir_dist.store import Snapshot, Store, history
from cbir_dist.store import vacuum as vacuuming
from cbir_dist.store.store import MARKER
from cbir_dist.store.verify import damaged_files, missing_files

if TYPE_CHECKING:
    from distributed import Client


def move_source(
    index: PathLike,
    old: PathLike,
    new: PathLike,
    *,
    storage_options: StorageOptions = None,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
) -> int:
    """Record that a source is now somewhere else.

    Parameters
    ----------
    index : str or path
    old, new : str or path
        The source's recorded location, and where it is now.
    client, scheduler, workers : optional
        As for `build`. They are used only if inverted lists must be built again.

    Returns
    -------
    int
        The new snapshot's number.
    """
    store, cluster = Store.at(index, storage_options), Cluster(client, scheduler, workers)
    return history.until_committed(
        store, lambda _: edits.move_source(store, old, new, cluster)
    ).number


def remove_source(
    index: PathLike,
    source: PathLike,
    *,
    storage_options: StorageOptions = None,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
) -> int:
    """Drop a source and its images from the index. The files themselves are untouched.

    Parameters
    ----------
    index : str or path
    source : str or path
        Its location, as `Index.info()["sources"]` gives it.
    client, scheduler, workers : optional
        As for `build`. They are used only if inverted lists must be built again.

    Returns
    -------
    int
        The new snapshot's number.
    """
    store, cluster = Store.at(index, storage_options), Cluster(client, scheduler, workers)
    return history.until_committed(
        store, lambda _: edits.remove_source(store, source, cluster)
    ).number


def rollback(index: PathLike, snapshot: int, *, storage_options: StorageOptions = None) -> int:
    """Make an earlier snapshot the latest, by committing a copy of it.

    Parameters
    ----------
    index : str or path
    snapshot : int
        One of `Index.history()`.

    Returns
    -------
    int
        The new snapshot's number.
    """
    store = Store.at(index, storage_options)

    def attempt(_: int) -> int:
        latest = history.salvaged_head(store)
        earlier = history.retained_snapshot(store, snapshot, latest)
        if missing := missing_files(store, earlier.files()):
            raise DamagedIndexError(
                f"Snapshot {snapshot} needs {missing[0]}, which is missing; choose another "
                "snapshot, or restore the file from a backup."
            )
        state = replace(earlier, oldest=latest.oldest, adopt_from=latest.adopt_from)
        return history.commit(store, latest.number, state, f"rollback to {snapshot}").number

    return history.until_committed(store, attempt)


def vacuum(
    index: PathLike,
    *,
    keep_days: float = 7,
    purge: bool = False,
    dry_run: bool = False,
    storage_options: StorageOptions = None,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
) -> vacuuming.VacuumReport:
    """Delete the index's own files that are older than `keep_days` and that no snapshot needs.

    Parameters
    ----------
    index : str or path
    keep_days : float
        Every snapshot that was the latest in so many past days stays readable.
    purge : bool
        First rewrite the files that hold deleted rows, so that those rows are gone once the
        earlier snapshots expire.
    dry_run : bool
        Only count what would be deleted.
    client, scheduler, workers : optional
        As for `build`, for `purge`. With none and no active client, it runs in this process,
        and starts local workers only to build inverted lists again.

    Returns
    -------
    VacuumReport
        The `files` and `bytes` deleted, and the `oldest` snapshot that can still be opened.
    """
    if not 0 <= keep_days <= timedelta.max.days:
        raise UsageError(f"The days to keep must be 0 or more, not {keep_days}.")
    store, seconds = Store.at(index, storage_options), timedelta(keep_days).total_seconds()
    if purge and not dry_run:
        with _cluster_if_any(Cluster(client, scheduler, workers)) as connected:
            history.until_committed(store, lambda _: edits.purge(store, connected))
    return history.until_committed(store, lambda _: vacuuming.vacuum(store, seconds, dry_run))


def verify(
    index: PathLike,
    *,
    storage_options: StorageOptions = None,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
) -> list[str]:
    """Check every file of the latest snapshot against its checksum.

    Parameters
    ----------
    index : str or path
    client, scheduler, workers : optional
        As for `build`. With none and no active client, it runs in this process.

    Returns
    -------
    list of str
        A message, with the repair, for each damaged file.

    Examples
    --------
    >>> cbir_dist.verify("index")
    []
    """
    store = Store.at(index, storage_options)
    with _cluster_if_any(Cluster(client, scheduler, workers)) as connected:
        if connected is None:
            return _problems(store, lambda snapshot: damaged_files(store, snapshot.files()))
        return _problems(store, partial(find_damage, connected, store))


def _cluster_if_any(cluster: Cluster) -> AbstractContextManager[Client | None]:
    """Work that is mostly I/O runs in this process, unless there is a cluster to use."""
    if cluster == Cluster() and cluster.existing_client() is None:
        return nullcontext()
    return cluster.connect()


def _problems(store: Store, check: Callable[[Snapshot], dict[str, str]]) -> list[str]:
    marker = [str(store.damaged(MARKER, "fails its checksum"))] if store.marker_is_damaged() else []
    try:
        damage = check(history.head(store))
        # What a vacuum has deleted meanwhile is not damage.
        needed = {file.name for file in history.head(store).files()}
    except DamagedIndexError as error:
        return [*marker, str(error)]
    return marker + [message for name, message in damage.items() if name in needed]
