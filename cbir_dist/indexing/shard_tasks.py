"""One task for each part of a shard: read its images or vectors, and write segments."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import islice
from typing import NamedTuple, TypeVar

import pyarrow as pa

from cbir_dist.cluster.progress import counted_for
from cbir_dist.errors import CbirError
from cbir_dist.images.formats import REVISION
from cbir_dist.indexing.builder import Cells, SegmentBuilder
from cbir_dist.indexing.changes import Changes
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.describing import Read, describe_into, with_originals
from cbir_dist.indexing.diff import MAX_PARTITION_ROWS
from cbir_dist.indexing.hash_index import HashIndex
from cbir_dist.locations import join, reason_of
from cbir_dist.metrics import Cosine
from cbir_dist.sources.catalogue import folder_of
from cbir_dist.sources.containers import container
from cbir_dist.sources.containers.protocol import Bounds, BrokenShardError, Member, Part, Shard
from cbir_dist.sources.containers.tar import is_compressed
from cbir_dist.sources.exclusion import Exclusion
from cbir_dist.sources.keys import key_of
from cbir_dist.sources.metadata import merged_types, record_json
from cbir_dist.sources.vectors import listing_of_vectors, read_vectors
from cbir_dist.storage.protocol import ArchivedError
from cbir_dist.store import Segment, Source
from cbir_dist.store.segments import ROWS, Rows, write_segment

T = TypeVar("T")
_VECTOR_SEGMENT_BYTES = 32 << 20


class ShardWork(NamedTuple):
    source: Source
    #: Relative to the source's folder.
    name: str
    #: The token of its rows: 16 digits from its name, then 16 from its state. The rows of a tar
    #: add their block's number, which tells apart members of one name.
    token: str
    shard: Shard
    #: The table of metadata that goes with a .npy file.
    beside: Shard | None
    part: Part
    #: The client's working directory, where a DataFrame's relative paths start.
    folder: str = ""

    @property
    def id(self) -> str:
        return self.token[:16]


@dataclass
class PartResult:
    segments: list[Segment] = field(default_factory=list)
    changes: Changes = field(default_factory=Changes)
    types: dict[str, str] = field(default_factory=dict)
    ignored: Counter[str] = field(default_factory=Counter)
    bounds: Bounds = field(default_factory=Bounds)
    #: Why not all of it was indexed.
    error: str | None = None


def read_part(
    context: TaskContext, work: ShardWork, isolated: bool, topic: str | None, hashes: HashIndex
) -> PartResult:
    store, result = context.checked_store(), PartResult()
    if work.source.has_vectors:
        groups = _grouped(_vector_rows(context, work, topic, result))
    else:
        groups = ([rows] for rows in _image_rows(context, work, isolated, topic, hashes, result))
    for pieces in groups:
        if any(len(rows.table) for rows in pieces):
            segment = write_segment(store, context.base, work.source.id, context.columns, pieces)
            result.segments.append(segment)
    return result


def _until_broken(items: Iterator[T], result: PartResult) -> Iterator[T]:
    """What was read before a fault is kept, and the fault is named."""
    try:
        yield from items
    except (BrokenShardError, ArchivedError) as error:
        result.error = reason_of(error)
    except (CbirError, MemoryError):
        raise
    except Exception as error:  # each format and storage has its own root exception
        result.error = reason_of(error)


def _image_rows(
    context: TaskContext,
    work: ShardWork,
    isolated: bool,
    topic: str | None,
    hashes: HashIndex,
    result: PartResult,
) -> Iterator[Rows]:
    source, has_ranges = work.source, not is_compressed(work.name)

    reader, wants = container(str(source.format)), _wanted(work, result.ignored)
    members = _until_broken(reader.members(work.shard, work.part, wants, result.bounds), result)

    def read(member: Member) -> Read:
        metadata, types = record_json(member.metadata)
        if not types.items() <= result.types.items():
            result.types = merged_types([result.types, types])
        path = f"{work.name}/{member.name}"
        token = work.token + ("" if member.offset is None else f"{member.offset >> 9:09x}")
        row: Cells = {"path": os.fsencode(path), "token": token, "metadata": metadata}
        row["offset"] = member.offset if has_ranges else None
        if source.key:
            row["key"] = key_of(member.metadata, source.key, join(source.root, path))
        return row, member.data

    reads = map(read, counted_for(topic, members, lambda m: round(len(m.data) / 1000)))
    files, count = with_originals(context, hashes, reads), MAX_PARTITION_ROWS
    while count == MAX_PARTITION_ROWS:
        builder = SegmentBuilder(context)
        postponed, decoded = describe_into(builder, context, islice(files, count), isolated)
        rows = builder.rows()
        count = len(rows.table) + len(postponed)
        result.changes = Changes.total([result.changes, Changes(read=count, decoded=len(decoded))])
        for row, why in postponed:
            result.error = result.error or f"{os.fsdecode(row['path'])}: {why.reason}"
        yield rows


def _wanted(work: ShardWork, ignored: Counter[str]) -> Callable[[str], bool]:
    """Members are left out as the files of a folder are. A table's rows need no extension."""
    exclusion = Exclusion(work.source.exclude, work.source.root)

    def wants(name: str) -> bool:
        reason = exclusion.of_path(f"{work.name}/", name)
        if work.source.format == "parquet" and reason != "excluded":
            return True
        ignored.update([reason] if reason else [])
        return not reason

    return wants


def _grouped(batches: Iterator[Rows]) -> Iterator[list[Rows]]:
    """Batches of vectors of one length, gathered so that small row groups make few segments."""
    group, size, length = list[Rows](), 0, 0
    for rows in batches:
        (vectors,) = rows.columns.values()
        if group and (size >= _VECTOR_SEGMENT_BYTES or vectors.shape[1] != length):
            yield group
            group, size = [], 0
        group.append(rows)
        size, length = size + vectors.nbytes + rows.table.nbytes, vectors.shape[1]
    yield group


def _vector_rows(
    context: TaskContext, work: ShardWork, topic: str | None, result: PartResult
) -> Iterator[Rows]:
    source = work.source
    if source.format == "npy" and work.beside is None:
        result.error = "its table of metadata is missing"
        return
    table, matrix = (work.beside, work.shard) if work.beside else (work.shard, None)
    name = join(source.location if source.kind == "dataframe" else source.folder, work.name)
    read = read_vectors(
        name, table, source.vector_column, matrix, source.key, work.part, MAX_PARTITION_ROWS
    )
    folder = folder_of(name) if source.folder else work.folder
    for first, vectors, others in counted_for(
        topic, _until_broken(read, result), lambda rows: rows.vectors.nbytes // 1000
    ):
        listing, kept = listing_of_vectors(
            others, name, folder, range(first, first + len(vectors)), source.key, source.exclude
        )
        result.types = merged_types([result.types, listing.types])
        result.ignored += listing.ignored
        vectors = Cosine().canonical(vectors if kept.all() else vectors[kept])
        hashes = pa.py_buffer(b"".join([sha256(vector).digest() for vector in vectors]))
        cells = {name: listing.files[name] for name in ("path", "key", "metadata")} | {
            "decoder": pa.repeat(str(REVISION), len(vectors)),
            "token": pa.repeat(work.token, len(vectors)),
            "sha256": pa.Array.from_buffers(pa.binary(32), len(vectors), [None, hashes]),
        }
        arrays = [cells.get(f.name, pa.nulls(len(vectors), f.type)) for f in ROWS]
        yield Rows(pa.Table.from_arrays(arrays, schema=ROWS), {context.specs[0].column: vectors})
