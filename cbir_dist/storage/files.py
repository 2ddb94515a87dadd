"""Reading and writing files wherever they are, with retries and timeouts."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cbir_dist.errors import SourceError, UsageError
from cbir_dist.locations import StorageOptions, join, origin_of, protocol_of, reason_of, redact
from cbir_dist.storage import protocol
from cbir_dist.storage.clients import Storages, requests_at_once
from cbir_dist.storage.disk import mount_points, prefetch
from cbir_dist.storage.protocol import ArchivedError, FileContent, Status, Storage, TooLargeError
from cbir_dist.storage.retry import (
    Answer,
    OutageError,
    concurrently,
    extend_timeout,
    is_transient,
    retried,
)

_FIRST_GUESS_BYTES = 8 << 20
#: Indexing reads a batch at a time, so the next batch must be on its way by the end of this one.
_PREFETCHED_FILES = 24
#: A failed request to the index ends a whole run, so it gets more attempts than an image.
_INDEX_ATTEMPTS = 8
#: A disk may have to spin up, or a file server to fail over.
_MOUNT_TIMEOUTS = 6


@dataclass(frozen=True, slots=True)
class ReadFailure:
    """Why a file was not read. If `permanent`, it will stay so while it has this token."""

    reason: str
    permanent: bool = False
    token: str | None = None
    #: It waits in cold storage, which is no fault of the run.
    archived: bool = False


def read_files(
    locations: Sequence[str], sizes: Sequence[int | None], storage_options: StorageOptions
) -> Iterator[FileContent | ReadFailure]:
    """Each file in order. Remote ones are fetched while the consumer works on earlier ones."""
    storages, guess = Storages(storage_options), _FIRST_GUESS_BYTES

    def read(row: int) -> FileContent:
        nonlocal guess
        storage = storages.of(locations[row])
        if (sizes[row] or 0) > protocol.MAX_BYTES:
            size, token = storage.stat(locations[row])
            protocol.check_size(size or 0, token)
        content = storage.read(locations[row])
        guess = max(len(content.data), guess * 7 // 8)
        return content

    for outcome in _for_each(locations, read, size_of=lambda row: sizes[row] or guess):
        if not isinstance(outcome, Exception):
            yield outcome
        elif isinstance(outcome, TooLargeError):
            yield ReadFailure(reason_of(outcome), permanent=True, token=outcome.token)
        else:
            yield ReadFailure(reason_of(outcome), archived=isinstance(outcome, ArchivedError))


def read_statuses(
    locations: Sequence[str], storage_options: StorageOptions
) -> Iterator[Status | Exception]:
    """Each file's size and token, in order."""
    storages = Storages(storage_options)
    return _for_each(locations, lambda row: storages.of(locations[row]).stat(locations[row]))


def read_file(location: str, storage_options: StorageOptions) -> bytes:
    """One file's bytes."""
    try:
        return retried(lambda: Storages(storage_options).of(location).read(location)).data
    except UsageError:
        raise
    except Exception as error:  # each storage library has its own root exception
        raise unreadable(location, reason_of(error)) from error


def unreadable(location: str, reason: str) -> SourceError:
    return SourceError(
        f"Cannot read {redact(location)}: {reason}; check the location and your access to it."
    )


def request(
    location: str, options: StorageOptions, call: Callable[[Storage], Answer], size: int = 0
) -> Answer:
    """One call to the storage of an index or an output, which sends `size` bytes."""

    def attempt() -> Answer:
        storage = Storages(options).of(location)
        extend_timeout(size)
        return call(storage)

    # A write to a disk is not safe to repeat.
    return retried(attempt, _INDEX_ATTEMPTS) if protocol_of(location) else attempt()


def unless_hung(location: str, call: Callable[[], Answer]) -> Answer:
    """A call that may touch a mount. A long one reports progress with `extend_timeout`."""
    try:
        return retried(call, attempts=1, timeouts=_MOUNT_TIMEOUTS)
    except TimeoutError as error:
        raise _hung(location, error) from error


def relative_to(root: str, location: str) -> str | None:
    """The inverse of `join`, through links: "" for the root itself, None for a place outside it."""
    if protocol_of(root) is None and protocol_of(location) is None:
        root, location = _real_path(root), _real_path(location)
    prefix = join(root, "")
    return location[len(prefix) :] if join(location, "").startswith(prefix) else None


def _real_path(path: str) -> str:
    return unless_hung(path, lambda: os.path.realpath(path))


def _hung(location: str, error: BaseException) -> SourceError:
    return SourceError(
        f"The disk or mount that holds {location} hangs: {reason_of(error)}; bring its server "
        "back, or raise CBIR_STORAGE_TIMEOUT if it is only slow. Nothing was changed."
    )


def _for_each(
    locations: Sequence[str],
    call: Callable[[int], Answer],
    size_of: Callable[[int], int] | None = None,
) -> Iterator[Answer | Exception]:
    """`call(row)` or its error for each location. Calls that read the file have a `size_of`."""
    done = 0
    # On a local disk threads cost more than they save, until there is trouble to retry.
    for row in range(len(locations) if _all_on_local_disks(locations) else 0):
        if size_of and row + _PREFETCHED_FILES < len(locations):
            prefetch(locations[row + _PREFETCHED_FILES])
        outcome: Answer | Exception
        try:
            outcome = call(row)
        except Exception as error:
            if is_transient(error):
                break
            outcome = error
        done += 1
        yield outcome
    rows = range(done, len(locations))
    outcomes = concurrently(
        call,
        rows,
        host_of=lambda row: origin_of(locations[row]),
        size_of=size_of or (lambda row: 0),
        at_once=requests_at_once(locations[done:]),
    )
    for row, outcome in zip(rows, outcomes, strict=True):
        # A hung mount ends the run: each further task would wait as long again.
        cause = outcome.__cause__ if isinstance(outcome, OutageError) else None
        if isinstance(cause, TimeoutError) and not protocol_of(locations[row]):
            raise _hung(locations[row], cause)
        yield outcome


def _all_on_local_disks(locations: Sequence[str]) -> bool:
    if not locations or any(map(protocol_of, locations)):
        return False
    network = tuple(point for point, is_remote in mount_points().items() if is_remote)
    if not network or any(location.startswith(network) for location in locations):
        return not network
    # A link may lead to a mount, and following it there may hang.
    places = {locations[0], locations[-1], *(place.rpartition("/")[0] for place in locations)}
    try:
        return not retried(
            lambda: any(join(os.path.realpath(p), "").startswith(network) for p in places), 1
        )
    except (OSError, ValueError):
        return False
