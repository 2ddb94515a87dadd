"""One task for each partition: read, hash, decode and describe its files, and write a segment."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.cluster import completed, fetch
from cbir_dist.cluster.limits import limits_of
from cbir_dist.cluster.progress import Progress
from cbir_dist.indexing.builder import Row, SegmentBuilder
from cbir_dist.indexing.describe import Described, Postponed
from cbir_dist.indexing.diff import Work
from cbir_dist.indexing.isolation import Isolated
from cbir_dist.indexing.job import Job
from cbir_dist.indexing.known import Contents, Known
from cbir_dist.indexing.tally import Tally, flags
from cbir_dist.locations import join
from cbir_dist.sources.listing import FILES
from cbir_dist.storage.files import ReadFailure, read_files
from cbir_dist.store import Segment
from cbir_dist.store.segments import write_segment

if TYPE_CHECKING:
    from distributed import Client

_BATCH_FILES, _BATCH_BYTES = 16, 16_000_000
_TICK_SECONDS = 0.5


def extract_all(
    client: Client, job: Job, work: Sequence[Work], known: Known, tally: Tally, shown: bool
) -> list[Segment]:
    """Run the partitions, then run again in isolation any that were on a worker that died."""
    from distributed import KilledWorker

    segments: list[Segment] = []
    with _ticks(client, sum(item.files for item in work), shown) as topic:
        for isolated in (False, True):
            if not work:
                break
            contents = known.load_contents(client, job.destination.store)
            tasks = {
                client.submit(
                    partial(extract, job, item, isolated, topic), contents, pure=False
                ): item
                for item in work
            }
            work = []
            for future in completed(client, list(tasks)):
                try:
                    [(segment, effect)] = fetch(client, [future])
                except (KilledWorker, MemoryError):
                    if isolated:
                        raise
                    work.append(tasks[future])
                else:
                    segments += [segment] if segment else []
                    tally.add(effect)
                future.release()  # or a dying worker would make Dask compute it again
    return sorted(segments, key=lambda segment: (segment.source, segment.first_path))


def extract(
    job: Job, work: Work, isolated: bool, topic: str | None, contents: Contents
) -> tuple[Segment | None, Tally]:
    from distributed import get_worker

    store = job.destination.checked()
    files = store.read_table(work.table)
    builder, tally = SegmentBuilder(job, len(files), contents.segments), Tally()

    for row in files.filter(files["copy"]).to_pylist():  # only their metadata changed
        builder.borrow(row, row["old"]["segment"], row["old"]["row"])
    rows = files.filter(~flags(files["copy"])).select(FILES.names).to_pylist()
    unknown = _read_unknown(job, work, _ticking(rows, topic), rows, contents, builder, tally)
    with closing(Isolated(job, limits_of(get_worker()).memory, isolated)) as describe:
        decoded = _describe_in_batches(unknown, describe, work, builder, tally)
    tally.counts["decoded"] = len(decoded)

    pieces = builder.pieces()
    new = pa.concat_tables(piece.table for piece in pieces)
    was_image = flags(pc.struct_field(files["old"], "is_image"))
    tally.counts["held"] = int((was_image & ~flags(pc.is_in(files["path"], new["path"]))).sum())
    if not len(new):
        return None, tally
    old = pa.Table.from_struct_array(files["old"].take(pc.index_in(new["path"], files["path"])))
    described_again = pc.is_in(old["sha256"], pa.array(decoded, pa.binary(32)))
    current = pc.and_not(old["current"], pc.and_(old["suspect"], described_again))
    old = old.set_column(old.schema.get_field_index("current"), "current", current)
    tally.replace(work.source.id, new.append_column("is_image", new["reason"].is_null()), old)
    return write_segment(store, job.base, work.source.id, job.fingerprint, pieces), tally


def _read_unknown(
    job: Job,
    work: Work,
    ticking: Iterator[Row],
    rows: list[Row],
    contents: Contents,
    builder: SegmentBuilder,
    tally: Tally,
) -> Iterator[tuple[Row, bytes]]:
    """Read files, settle those that need no decoding, and yield the rest."""
    locations = [join(work.source.root, os.fsdecode(row["path"])) for row in rows]
    sizes = [row["size"] for row in rows]
    reads = read_files(locations, sizes, job.destination.store.storage_options)
    tally.counts["read"] = len(rows)
    for row, read in zip(ticking, reads, strict=True):
        if read.token and not row["token"].startswith("version:"):
            row["token"] = read.token  # the file may have changed since it was listed
        if not isinstance(read, ReadFailure):
            row.update(sha256=sha256(read.data).digest(), size=len(read.data))
            if address := contents.find(row["sha256"], read.data):
                builder.borrow(row, *address)
            else:
                yield row, read.data
        elif read.permanent:
            builder.add(row, read.reason)
        elif read.archived:  # it is named, but fails no run
            tally.note_failure(join(work.source.root, os.fsdecode(row["path"])), read.reason)
        else:
            tally.fail(work.source, row["path"], read.reason)


def _describe_in_batches(
    files: Iterator[tuple[Row, bytes]],
    describe: Isolated,
    work: Work,
    builder: SegmentBuilder,
    tally: Tally,
) -> list[bytes]:
    """Returns the hashes of what was decoded. Copies within the partition are decoded once."""
    outcomes: dict[bytes, Described | Postponed | str] = {}
    for batch in _batches(files):
        unseen = {row["sha256"]: data for row, data in batch if row["sha256"] not in outcomes}
        outcomes.update(zip(unseen, describe(list(unseen.values())), strict=True))
        for row, _ in batch:
            if isinstance(outcome := outcomes[row["sha256"]], Postponed):
                tally.fail(work.source, row["path"], outcome.reason)
            else:
                builder.add(row, outcome)
    return list(outcomes)


def _batches(files: Iterator[tuple[Row, bytes]]) -> Iterator[list[tuple[Row, bytes]]]:
    batch, size = [], 0
    for file in files:
        batch.append(file)
        size += len(file[1])
        if len(batch) == _BATCH_FILES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _ticking(rows: list[Row], topic: str | None) -> Iterator[Row]:
    """The rows, telling the client now and then how many have gone by."""
    from distributed import get_worker

    told, when = 0, time.monotonic()
    for done, row in enumerate(rows, 1):
        yield row
        if topic and (done == len(rows) or time.monotonic() - when > _TICK_SECONDS):
            get_worker().log_event(topic, done - told)
            told, when = done, time.monotonic()


@contextmanager
def _ticks(client: Client, files: int, shown: bool) -> Iterator[str | None]:
    """The topic on which tasks report progress, if anybody is looking."""
    if not (shown and files):
        yield None
        return
    topic = f"cbir-progress-{uuid4().hex}"
    with Progress("Indexing", files, "files", shown) as progress:

        def advance(event: tuple[float, Any]) -> None:
            progress.advance(event[1])

        client.subscribe_topic(topic, advance)
        yield topic
        client.unsubscribe_topic(topic)
