"""Reading files, each with the change token of the bytes that were read."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cbir_dist.errors import SourceError, UsageError
from cbir_dist.images import formats
from cbir_dist.images.storage import Storages, requests_at_once
from cbir_dist.images.storage.attempts import Answer, is_transient
from cbir_dist.images.storage.base import FileContent, Status, TooLargeError, admit
from cbir_dist.images.storage.disk import mount_points, prefetch
from cbir_dist.images.storage.overlap import overlapped, retried
from cbir_dist.locations import StorageOptions, join, origin_of, protocol_of, reason_of, redact

__all__ = ["FileContent", "ReadFailure", "read_file", "read_files", "read_statuses"]

_FIRST_GUESS_BYTES = 8 << 20
#: Indexing reads a batch at a time, so the next batch must be on its way by the end of this one.
_PREFETCHED_FILES = 24


@dataclass(frozen=True, slots=True)
class ReadFailure:
    """Why a file was not read. If `permanent`, it will stay so while it has this token."""

    reason: str
    permanent: bool = False
    token: str | None = None


def read_files(
    locations: Sequence[str], sizes: Sequence[int | None], storage_options: StorageOptions
) -> Iterator[FileContent | ReadFailure]:
    """Each file in order. Remote ones are fetched while the consumer works on earlier ones."""
    storages = Storages(storage_options)
    guess = _FIRST_GUESS_BYTES

    def read(row: int) -> FileContent:
        nonlocal guess
        storage = storages.of(locations[row])
        if (sizes[row] or 0) > formats.MAX_BYTES:
            size, token = storage.status(locations[row])
            admit(size or 0, token)
        content = storage.read(locations[row])
        guess = max(len(content.data), guess * 7 // 8)
        return content

    for outcome in _for_each(locations, read, size_of=lambda row: sizes[row] or guess, reads=True):
        if isinstance(outcome, TooLargeError):
            yield ReadFailure(reason_of(outcome), permanent=True, token=outcome.token)
        else:
            yield ReadFailure(reason_of(outcome)) if isinstance(outcome, Exception) else outcome


def read_statuses(
    locations: Sequence[str], storage_options: StorageOptions
) -> Iterator[Status | Exception]:
    """Each file's size and token, in order."""
    storages = Storages(storage_options)
    return _for_each(locations, lambda row: storages.of(locations[row]).status(locations[row]))


def read_file(location: str, storage_options: StorageOptions) -> bytes:
    """One file's bytes."""
    storages = Storages(storage_options)
    outcome = retried(lambda location: storages.of(location).read(location), location)
    if isinstance(outcome, UsageError):
        raise outcome
    if isinstance(outcome, Exception):
        raise SourceError(
            f"Cannot read {redact(location)}: {reason_of(outcome)}; check the location and "
            "your access to it."
        ) from outcome
    return outcome.data


def _for_each(
    locations: Sequence[str],
    request: Callable[[int], Answer],
    size_of: Callable[[int], int] = lambda row: 0,
    reads: bool = False,
) -> Iterator[Answer | Exception]:
    row = 0
    # On a local disk threads cost more than they save, until there is trouble to retry.
    for _ in locations if _all_on_local_disks(locations) else ():
        if reads and row + _PREFETCHED_FILES < len(locations):
            prefetch(locations[row + _PREFETCHED_FILES])
        outcome: Answer | Exception
        try:
            outcome = request(row)
        except Exception as error:
            if is_transient(error):
                break
            outcome = error
        row += 1
        yield outcome
    yield from overlapped(
        request,
        range(row, len(locations)),
        host_of=lambda row: origin_of(locations[row]),
        size_of=size_of,
        at_once=requests_at_once(locations[row:]),
    )


def _all_on_local_disks(locations: Sequence[str]) -> bool:
    if any(map(protocol_of, locations)):
        return False
    network = tuple(join(point, "") for point, remote in mount_points().items() if remote)
    if not network:
        return True
    # A link may lead to a mount, and following it there may hang.
    real = retried(
        lambda ends: list(map(os.path.realpath, ends)), [*locations[:1], *locations[-1:]]
    )
    if isinstance(real, Exception):
        return False
    return not any(location.startswith(network) for location in (*locations, *real))
