"""One task for each partition: read, hash, decode and describe its files, and write a segment."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.cluster import completed, fetch, submit
from cbir_dist.cluster.limits import limits_of
from cbir_dist.cluster.progress import counted_for, worker_progress
from cbir_dist.errors import StorageError
from cbir_dist.indexing.builder import Cells, SegmentBuilder
from cbir_dist.indexing.changes import NAMED_FAILURES, Changes, flags
from cbir_dist.indexing.compute import Described, Postponed, Wanted
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.diff import Plan, WorkItem
from cbir_dist.indexing.hash_index import HashIndex, load_hash_index
from cbir_dist.indexing.isolation import Isolated
from cbir_dist.indexing.start import StartState
from cbir_dist.locations import join
from cbir_dist.sources.listing import FILES, identities
from cbir_dist.storage.files import ReadFailure, read_files
from cbir_dist.store import Segment
from cbir_dist.store.records import SIGNATURE
from cbir_dist.store.segments import write_segment

if TYPE_CHECKING:
    from distributed import Client

_BATCH_FILES, _BATCH_BYTES, _BATCH_SECONDS = 16, 16_000_000, 0.5


class Extracted(NamedTuple):
    segments: list[Segment]
    changes: Changes


class _File(NamedTuple):
    row: Cells
    #: What to compute from its bytes, or why it was not read.
    wanted: Wanted | Postponed | str
    #: The existing row with the same bytes, which has the other columns.
    original: tuple[Segment, int] | None


def extract_all(
    client: Client, context: TaskContext, start: StartState, plan: Plan, shown: bool
) -> Extracted:
    """Run the partitions, then run again in isolation any that were on a worker that died."""
    from distributed import KilledWorker

    results, due = [], list(plan.work)
    with worker_progress(client, "Indexing", [item.files for item in due], shown) as topic:
        for isolated in (False, True):
            if not due:
                break
            hashes = load_hash_index(client, context, start.existing)
            tasks = {
                submit(client, extract, context, w, isolated, topic, hashes=hashes): w for w in due
            }
            due = []
            for future in completed(client, list(tasks)):
                try:
                    results += fetch(client, [future])
                except (KilledWorker, MemoryError):
                    if isolated:
                        raise
                    due.append(tasks[future])
                future.release()  # or a dying worker would make Dask compute it again
    with suppress(StorageError):  # a writer need not be allowed to delete; vacuum will
        for item in plan.work:
            context.store.delete(item.table.name)
    segments = [segment for result in results for segment in result.segments]
    segments.sort(key=lambda segment: (segment.source, segment.first_path))
    return Extracted(segments, Changes.total([result.changes for result in results]))


def extract(
    context: TaskContext, work: WorkItem, isolated: bool, topic: str | None, hashes: HashIndex
) -> Extracted:
    from distributed import get_worker

    store, source = context.checked_store(), work.source
    listed = store.read_table(work.table)
    builder, failures = SegmentBuilder(context), {}
    for row in listed.filter(listed["metadata_only"]).to_pylist():
        builder.add(row, None, (hashes.segments[row["old"]["segment"]], row["old"]["row"]))

    rows = listed.filter(~flags(listed["metadata_only"])).select(FILES.names).to_pylist()
    outcomes: dict[bytes, Described | Postponed | str] = {}  # so that copies are decoded once
    files = []
    with closing(Isolated(context, limits_of(get_worker()).memory, isolated)) as describe:
        for batch in _batches(_read(context, source.root, rows, topic, hashes), context):
            unseen = {
                row["sha256"]: wanted
                for row, wanted, _ in batch
                if isinstance(wanted, Wanted) and wanted.columns and row["sha256"] not in outcomes
            }
            outcomes.update(zip(unseen, describe(list(unseen.values())), strict=True))
            for row, wanted, original in batch:
                outcome = outcomes.get(row["sha256"]) if isinstance(wanted, Wanted) else wanted
                files.append((row, outcome, original))
        describe.flush()  # only now does every description have all its columns
    for row, outcome, original in files:
        if isinstance(outcome, Postponed):
            failures[join(source.root, os.fsdecode(row["path"]))] = outcome
        elif isinstance(outcome, str):
            builder.skip(row, outcome)
        else:
            builder.add(row, outcome, original)

    new = builder.rows()
    was_image = flags(pc.struct_field(listed["old"], "is_image"))
    changes = Changes(
        stale=int((was_image & ~flags(pc.is_in(identities(listed), identities(new.table)))).sum()),
        read=len(rows),
        decoded=len(outcomes),
        failed=((source.id, sum(why.is_failure for why in failures.values())),),
        failures=tuple((place, why.reason) for place, why in failures.items())[:NAMED_FAILURES],
    )
    if not len(new.table):
        return Extracted([], changes)
    segment = write_segment(store, context.base, source.id, context.columns, [new])
    replaced = _replaced(source.id, new.table, listed, list(outcomes))
    return Extracted([segment], Changes.total([changes, replaced]))


def _read(
    context: TaskContext, root: str, rows: list[Cells], topic: str | None, hashes: HashIndex
) -> Iterator[_File]:
    locations = [join(root, os.fsdecode(row["path"])) for row in rows]
    reads = read_files(locations, [row["size"] for row in rows], context.store.storage_options)
    all_columns = frozenset(context.columns)
    for row, read in zip(counted_for(topic, rows), reads, strict=True):
        if read.token and not row["token"].startswith("version:"):
            row["token"] = read.token  # the file may have changed since it was listed
        if isinstance(read, ReadFailure):
            postponed = Postponed(read.reason, not read.archived)
            yield _File(row, read.reason if read.permanent else postponed, None)
            continue
        row.update(sha256=sha256(read.data).digest(), size=len(read.data))
        original = hashes.find(row["sha256"], read.data)
        lacking = original[0].lacks(context.columns) if original else all_columns
        if context.specs[0].column in lacking:  # the signature follows the default's pixels
            lacking |= {SIGNATURE}
        yield _File(row, Wanted(read.data if lacking else b"", lacking), original)


def _batches(files: Iterator[_File], context: TaskContext) -> Iterator[list[_File]]:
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


def _replaced(source: str, new: pa.Table, listed: pa.Table, decoded: list[bytes]) -> Changes:
    old = pa.Table.from_struct_array(
        listed["old"].take(pc.index_in(identities(new), identities(listed)))
    )
    # A row that was only suspected of being misread has been reused, and not decoded.
    misread = pc.and_(old["misread"], pc.is_in(old["sha256"], pa.array(decoded, pa.binary(32))))
    old = old.drop_columns("misread").append_column("misread", misread)
    return Changes.replacing(source, new.append_column("is_image", new["reason"].is_null()), old)
