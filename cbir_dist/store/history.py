"""The numbered snapshots of an index. Creating the next number is the commit."""

import gzip
import random
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from numbers import Integral
from typing import TypeVar
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from cbir_dist.errors import (
    CommitUnknownError,
    DamagedIndexError,
    NotAnIndexError,
    SnapshotExpiredError,
    StorageError,
    UsageError,
)
from cbir_dist.store import format1
from cbir_dist.store.records import Header, Segment, Snapshot, Stored, decode, encode
from cbir_dist.store.store import MARKER, Store, new_name

T = TypeVar("T")
H = TypeVar("H", bound=Header)
SEGMENT_LISTS = "segment-lists"
_RACES = 20
_COMMIT_TRIES = 3
#: What is left of an expired snapshot: its number stays taken, and the names in it are gone.
TOMBSTONE = b'{"expired": true}'


class LostRaceError(Exception):
    """Another writer committed first. Start again from its snapshot."""


def snapshot_name(number: int) -> str:
    return f"snapshots/{number:010d}.json"


def latest_number(store: Store) -> int:
    """0 before the first commit."""
    names = store.children("snapshots")
    return max((int(n[:10]) for n in names if re.fullmatch(r"[0-9]{10}\.json", n)), default=0)


def read_header(store: Store, number: int) -> Header:
    return _read(store, number, Header)


def read_snapshot(store: Store, number: int) -> Snapshot:
    snapshot = _read(store, number, Snapshot)
    if snapshot.segment_list is None:
        return snapshot
    try:
        return replace(snapshot, segments=read_segment_list(store, snapshot.segment_list))
    except DamagedIndexError:
        read_header(store, number)  # which says so, if it has just expired
        raise


def write_segment_list(store: Store, name: str, segments: Sequence[Segment]) -> Stored:
    return store.write(name, gzip.compress(msgspec.json.encode(segments), 4))


def read_segment_list(store: Store, file: Stored) -> tuple[Segment, ...]:
    return msgspec.json.decode(gzip.decompress(store.read(file)), type=tuple[Segment, ...])


def _read(store: Store, number: int, kind: type[H]) -> H:
    name = snapshot_name(number)
    if (found := store.read_if_present(name)) is None:
        raise store.damaged(name, "is missing")
    if (data := bytes(found)) == TOMBSTONE:
        raise SnapshotExpiredError(
            f"Snapshot expired: vacuum has deleted snapshot {number}; call refresh()."
        )
    with suppress(ValueError):
        record = decode(data, kind, format1.translate)
        if record.number == number:
            return record
    raise store.damaged(name, "fails its checksum")


def readable(read: Callable[[Store, int], H], store: Store, first: int, last: int) -> list[H]:
    """The headers or snapshots in a range of numbers, without the damaged and the expired."""
    found = []
    for number in range(max(first, 1), last + 1):
        with suppress(DamagedIndexError, SnapshotExpiredError):
            found.append(read(store, number))
    return found


def head(store: Store) -> Snapshot:
    """The latest snapshot."""
    if not (number := latest_number(store)):
        raise no_index(store)
    try:
        return read_snapshot(store, number)
    except SnapshotExpiredError:
        if latest_number(store) == number:
            raise store.damaged(snapshot_name(number + 1), "is missing") from None
        return head(store)


def no_index(store: Store) -> NotAnIndexError:
    if MARKER in store.children(""):
        return NotAnIndexError(
            f"No run has finished at {store.location} yet; run `cbir index` again to finish it."
        )
    return NotAnIndexError(
        f"There is no index at {store.location}; check the location, "
        "or make one with `cbir index SOURCE --to INDEX`."
    )


def salvaged_head(store: Store) -> Snapshot:
    """The latest snapshot that is not damaged, renumbered so that a commit can follow it."""
    latest = latest_number(store)
    for number in range(latest, 0, -1):
        with suppress(DamagedIndexError, SnapshotExpiredError):
            return replace(read_snapshot(store, number), number=latest)
    if latest:
        raise DamagedIndexError(
            f"Every snapshot in {store.location} is damaged; restore the index from a backup, "
            "or index the images again into a new folder."
        )
    raise no_index(store)


def retained_snapshot(store: Store, number: int, latest: Header) -> Snapshot:
    """An earlier snapshot, if its files are still there."""
    if not (isinstance(number, Integral) and 1 <= number <= latest.number):
        raise UsageError(
            f"There is no snapshot {number!r}; choose from {latest.oldest} to {latest.number}."
        )
    if number < latest.oldest:
        raise SnapshotExpiredError(
            f"Snapshot expired: vacuum has deleted snapshot {number}; choose from "
            f"{latest.oldest} to {latest.number}, or call refresh() on an open index."
        )
    return read_snapshot(store, number)


def commit(
    store: Store,
    parent: int,
    state: Snapshot,
    operation: str,
    counts: dict[str, int] | None = None,
    to_delete: tuple[str, ...] = (),
) -> Snapshot:
    """Make `state` the snapshot after `parent`, or raise LostRaceError."""
    store.initialise()
    list_name = new_name(f"{SEGMENT_LISTS}/{parent + 1:010d}", ".json.gz")
    snapshot = replace(
        state,
        number=parent + 1,
        run=uuid4().hex,
        time=time.time(),
        operation=operation,
        counts=counts or {},
        to_delete=to_delete,
        total=state.images,
        segment_list=write_segment_list(store, list_name, state.segments),
    )
    header = Header(**{name: getattr(snapshot, name) for name in Header.__struct_fields__})
    name, data = snapshot_name(snapshot.number), encode(header)
    for attempt in range(_COMMIT_TRIES):
        failure = StorageError(f"{name} can be neither created nor read; check the storage.")
        try:
            with store.access("commit to") as backend:
                if backend.create(name, data):
                    return snapshot
        except StorageError as error:
            failure = error
        # A request whose reply was lost may have worked, and its retry then conflicts with it.
        try:
            stored = store.read_if_present(name)
        except StorageError as error:
            raise CommitUnknownError(
                f"Storage failed while snapshot {snapshot.number} was being committed, so it may "
                f"or may not exist; either way the index is whole. {error}"
            ) from error
        if stored is not None:
            if bytes(stored) == data:
                return snapshot
            raise LostRaceError
        time.sleep(0.05 * 2**attempt)
    raise failure


def until_committed(store: Store, attempt: Callable[[int], T]) -> T:
    """Repeat an operation, which must read the head anew, while it loses the race to commit.

    It is given the number of the snapshot that is the latest as it starts.
    """
    for race in range(_RACES):
        latest = latest_number(store)
        try:
            return attempt(latest)
        except LostRaceError:
            pass
        except (DamagedIndexError, SnapshotExpiredError):
            if latest_number(store) == latest:  # or else a vacuum may have deleted a file of ours
                raise
        time.sleep(random.uniform(0, 0.05 * race))
    raise StorageError(
        f"Other runs committed first {_RACES} times in a row; run fewer writers at once."
    )
