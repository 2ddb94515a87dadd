"""One task for each partition: read, hash, decode and describe its files, and write a segment."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.cluster.progress import counted_for, worker_progress
from cbir_dist.indexing.builder import Cells, SegmentBuilder
from cbir_dist.indexing.changes import Changes, flags
from cbir_dist.indexing.compute import Postponed
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.describing import File, Read, describe_into, run_isolating, with_originals
from cbir_dist.indexing.diff import Plan, WorkItem
from cbir_dist.indexing.hash_index import HashIndex
from cbir_dist.indexing.scratch import delete_scratch
from cbir_dist.indexing.start import StartState
from cbir_dist.locations import join
from cbir_dist.sources.listing import FILES, UNUSABLE, identities
from cbir_dist.storage.files import ReadFailure, read_files
from cbir_dist.store import Segment
from cbir_dist.store.segments import write_segment

if TYPE_CHECKING:
    from distributed import Client


class Extracted(NamedTuple):
    segments: list[Segment]
    changes: Changes


def extract_all(
    client: Client, context: TaskContext, start: StartState, plan: Plan, shown: bool
) -> Extracted:
    with worker_progress(client, "Indexing", [item.files for item in plan.work], shown) as topic:
        results = run_isolating(client, context, start.existing, extract, plan.work, topic)
    delete_scratch(context.store, [item.table.name for item in plan.work])
    segments = [segment for result in results for segment in result.segments]
    segments.sort(key=lambda segment: (segment.source, segment.first_path))
    return Extracted(segments, Changes.total([result.changes for result in results]))


def extract(
    context: TaskContext, work: WorkItem, isolated: bool, topic: str | None, hashes: HashIndex
) -> Extracted:
    store, source = context.checked_store(), work.source
    listed = store.read_table(work.table)
    builder = SegmentBuilder(context)
    for row in listed.filter(listed["metadata_only"]).to_pylist():
        builder.add(row, None, (hashes.segments[row["old"]["segment"]], row["old"]["row"]))

    unusable = flags(pc.starts_with(listed["token"], UNUSABLE))
    for row in listed.filter(unusable).select(FILES.names).to_pylist():
        builder.skip(row, row["token"].removeprefix(UNUSABLE))
    rows = (
        listed.filter(~flags(listed["metadata_only"]) & ~unusable).select(FILES.names).to_pylist()
    )
    unmatched: list[bytes] = []
    files = with_originals(context, hashes, _read(context, source.root, rows, topic))
    postponed, decoded = describe_into(builder, context, _noting(files, unmatched), isolated)
    failures = {join(source.root, os.fsdecode(row["path"])): why for row, why in postponed}

    new = builder.rows()
    was_image = flags(pc.struct_field(listed["old"], "is_image"))
    changes = Changes(
        stale=int((was_image & ~flags(pc.is_in(identities(listed), identities(new.table)))).sum()),
        read=len(rows),
        decoded=len(decoded),
        failed=((source.id, sum(why.is_failure for why in failures.values())),),
        failures=tuple((place, why.reason) for place, why in failures.items()),
    )
    if not len(new.table):
        return Extracted([], changes)
    segment = write_segment(store, context.base, source.id, context.columns, [new])
    replaced = _replaced(context, source.id, new.table, listed, unmatched)
    return Extracted([segment], Changes.total([changes, replaced]))


def _read(context: TaskContext, root: str, rows: list[Cells], topic: str | None) -> Iterator[Read]:
    locations = [join(root, os.fsdecode(row["path"])) for row in rows]
    reads = read_files(locations, [row["size"] for row in rows], context.store.storage_options)
    for row, read in zip(counted_for(topic, rows), reads, strict=True):
        if read.token and not row["token"].startswith("version:"):
            row["token"] = read.token  # the file may have changed since it was listed
        if isinstance(read, ReadFailure):
            postponed = Postponed(read.reason, not read.archived)
            yield row, read.reason if read.permanent else postponed
        else:
            yield row, read.data


def _noting(files: Iterator[File], unmatched: list[bytes]) -> Iterator[File]:
    """`unmatched` collects the hashes of the files that have no row to reuse."""
    for file in files:
        if file.original is None and "sha256" in file.row:
            unmatched.append(file.row["sha256"])
        yield file


def _replaced(
    context: TaskContext, source: str, new: pa.Table, listed: pa.Table, unmatched: list[bytes]
) -> Changes:
    old = pa.Table.from_struct_array(
        listed["old"].take(pc.index_in(identities(new), identities(listed)))
    )
    # A suspect row whose features were reused after all does not count as changed.
    misread = pc.and_(old["misread"], pc.is_in(old["sha256"], pa.array(unmatched, pa.binary(32))))
    old = old.drop_columns("misread").append_column("misread", misread)
    new = new.append_column("is_image", new["reason"].is_null())
    return Changes.replacing(source, new, old, context.is_first_build)
