"""Turning files' bytes into rows. It reuses existing rows, and survives a file that crashes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from cbir_dist.cluster import completed, fetch, submit
from cbir_dist.cluster.limits import limits_of
from cbir_dist.indexing.builder import Cells, SegmentBuilder
from cbir_dist.indexing.compute import Described, Postponed, Wanted
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.hash_index import HashIndex, hash_index_of
from cbir_dist.indexing.isolation import Isolated
from cbir_dist.store import Segment
from cbir_dist.store.records import SIGNATURE
from cbir_dist.threads import thread_pool

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
_BATCH_FILES, _BATCH_BYTES, _BATCH_SECONDS = 16, 16_000_000, 0.5
_LOOKUPS_AHEAD = 64


#: A row, and its file's bytes or why they were not read.
Read = tuple[Cells, bytes | Postponed | str]


class File(NamedTuple):
    row: Cells
    #: What to compute from its bytes, or why it was not read.
    wanted: Wanted | Postponed | str
    #: The existing row with the same bytes, which has the other columns.
    original: tuple[Segment, int] | None


def run_isolating(
    client: Client,
    context: TaskContext,
    existing: Sequence[Segment],
    task: Callable[..., T],
    items: Sequence[Any],
    topic: str | None,
) -> list[T]:
    """A task for each item. Any that was on a worker that died runs again, in isolation."""
    from distributed import KilledWorker

    results: dict[int, T] = {}
    for isolated in (False, True):
        if not (due := [number for number in range(len(items)) if number not in results]):
            break
        with hash_index_of(client, context, existing) as hashes:
            numbers = {
                submit(client, task, context, items[n], isolated, topic, hashes=hashes): n
                for n in due
            }
            for future in completed(client, list(numbers)):
                try:
                    [results[numbers[future]]] = fetch(client, [future])
                except (KilledWorker, MemoryError):
                    if isolated:
                        raise
                future.release()  # or a dying worker would make Dask compute it again
    return [results[number] for number in range(len(items))]


def with_originals(
    context: TaskContext, hashes: HashIndex, reads: Iterable[Read]
) -> Iterator[File]:
    """Each file with the existing row of the same bytes, if any. Remote look-ups run ahead."""
    if not hashes.is_remote:
        yield from (_file_of(context, hashes, *read) for read in reads)
        return
    ahead, held = deque[tuple[Future[File], int]](), 0
    for row, data in reads:
        size = len(data) if isinstance(data, bytes) else 0
        ahead.append(
            (thread_pool(_LOOKUPS_AHEAD).submit(_file_of, context, hashes, row, data), size)
        )
        held += size
        while len(ahead) >= _LOOKUPS_AHEAD or held > _BATCH_BYTES:
            file, size = ahead.popleft()
            held -= size
            yield file.result()
    yield from (file.result() for file, _ in ahead)


def _file_of(
    context: TaskContext, hashes: HashIndex, row: Cells, data: bytes | Postponed | str
) -> File:
    if isinstance(data, Postponed | str):
        return File(row, data, None)
    row.update(sha256=sha256(data).digest(), size=len(data))
    original = hashes.find(row["sha256"], data)
    lacking = original[0].to_compute(context.columns) if original else frozenset(context.columns)
    if context.specs[0].column in lacking:  # the signature is made from the same pixels
        lacking |= {SIGNATURE}
    return File(row, Wanted(data if lacking else b"", lacking), original)


def describe_into(
    builder: SegmentBuilder, context: TaskContext, files: Iterator[File], isolated: bool
) -> tuple[list[tuple[Cells, Postponed]], list[bytes]]:
    """Returns the files that got no row, and the hashes of those that were decoded."""
    from distributed import get_worker

    outcomes: dict[bytes, Described | Postponed | str] = {}  # so that copies are decoded once
    rows, postponed = [], []
    with closing(Isolated(context, limits_of(get_worker()).memory, isolated)) as describe:
        for batch in _batches(files, context):
            unseen = {
                row["sha256"]: wanted
                for row, wanted, _ in batch
                if isinstance(wanted, Wanted) and wanted.columns and row["sha256"] not in outcomes
            }
            outcomes.update(zip(unseen, describe(list(unseen.values())), strict=True))
            for row, wanted, original in batch:
                outcome = outcomes.get(row["sha256"]) if isinstance(wanted, Wanted) else wanted
                rows.append((row, outcome, original))
        describe.flush()  # only now does every description have all its columns
    for row, outcome, original in rows:
        if isinstance(outcome, str) and original and not original[0].lacks(context.columns):
            outcome = Postponed(outcome)  # only an optional column failed, so the old row stays
        if isinstance(outcome, Postponed):
            postponed.append((row, outcome))
        elif isinstance(outcome, str):
            builder.skip(row, outcome)
        else:
            builder.add(row, outcome, original)
    return postponed, list(outcomes)


def _batches(files: Iterator[File], context: TaskContext) -> Iterator[list[File]]:
    """A slow descriptor gets fewer files at a time, so that progress is reported as often."""
    most_files = min(_BATCH_FILES, _BATCH_SECONDS / (context.seconds_per_image or 1e-9))
    batch, size = [], 0
    for file in files:
        batch.append(file)
        size += len(file.wanted.data) if isinstance(file.wanted, Wanted) else 0
        if len(batch) >= most_files or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
