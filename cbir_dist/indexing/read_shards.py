"""Reading the shards that are new or changed.

A shard's rows are known only once it is read, and it should be read only once. So its tasks write
segments straight away. The diff takes their rows as the source's listing, and adopts them as it
would those of a killed run.
"""

from __future__ import annotations

import logging
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from cbir_dist.cluster import thread_count
from cbir_dist.cluster.progress import worker_progress
from cbir_dist.errors import SourceError, UnreadableSourceError
from cbir_dist.images.formats import REVISION
from cbir_dist.indexing.changes import Changes
from cbir_dist.indexing.checks import left_out
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.describing import run_isolating
from cbir_dist.indexing.frames import write_frame
from cbir_dist.indexing.list_sources import Piece, ShardIds, SourceListing, files_of
from cbir_dist.indexing.recorded_sources import given_frame
from cbir_dist.indexing.request import Request
from cbir_dist.indexing.scratch import delete_scratch
from cbir_dist.indexing.shard_tasks import PartResult, ShardWork, read_part
from cbir_dist.indexing.source_formats import shard_format
from cbir_dist.indexing.start import StartState
from cbir_dist.locations import join
from cbir_dist.sources.containers.protocol import Part, Shard
from cbir_dist.sources.containers.tar import is_compressed
from cbir_dist.sources.metadata import merged_types
from cbir_dist.sources.vectors import BadVectorError, table_beside
from cbir_dist.store import Segment, Source

if TYPE_CHECKING:
    from distributed import Client

_LEAST_BYTES, _MOST_BYTES = 1_000_000, 256_000_000
_PARTS_PER_THREAD = 4


class Listed(NamedTuple):
    """What the diff needs. A source of shards has no `files`: its rows are in `start`."""

    start: StartState
    listings: list[SourceListing]
    files: dict[str, list[Piece]]
    changes: Changes


def read_shards(
    client: Client,
    context: TaskContext,
    start: StartState,
    listings: Sequence[SourceListing],
    files: Mapping[str, list[Piece]],
    request: Request,
) -> Listed:
    summaries, pieces, segments, changes = [], dict(files), list[Segment](), []
    for listing in listings:
        if listing.source.format:
            shards = _shards_of(client, context, listing.source, files[listing.source.id], request)
            known = _whole_shards(context, start, listing.source)
            due = [shard for shard in shards or () if shard.token not in known]
            if request.dry_run and due:
                logging.getLogger("cbir_dist").warning("%d shards would be read.", len(due))
            try:
                read = _read(
                    client, context, start, [] if request.dry_run else due, request.progress
                )
            finally:
                if listing.source.kind == "dataframe":
                    root = join(context.store.location, "")
                    names = [work.shard.location.removeprefix(root) for work in shards or ()]
                    delete_scratch(context.store, names)
            written = [s for parts in read.values() for part in parts for s in part.segments]
            pieces[listing.source.id] = []
            listing = _summary(context, listing, shards, read, known)
            changes += [part.changes for parts in read.values() for part in parts]
            changes.append(Changes(failures=tuple(map(listing.place, listing.failed_paths()))))
            if not (written or request.dry_run):
                _check_not_new(start, listing)
            segments += written
        summaries.append(listing)
    if segments:
        _check_lengths(context, start, segments)
        start = replace(start, from_shards=tuple(segments))
    return Listed(start, summaries, pieces, Changes.total(changes))


def _check_not_new(start: StartState, listing: SourceListing) -> None:
    """A new source that gave no row is an error, and is not recorded."""
    source = listing.source
    if start.head and any(other.id == source.id for other in start.head.sources):
        return
    for place, reason in map(listing.place, listing.unlisted):
        raise UnreadableSourceError(f"Cannot read {place}: {reason}; check or replace the file.")
    raise SourceError(
        f"There is no {'vector' if source.has_vectors else 'image'} in {source.location}"
        f"{left_out(listing.ignored)}; check the source."
    )


def _shards_of(
    client: Client, context: TaskContext, source: Source, pieces: list[Piece], request: Request
) -> list[ShardWork] | None:
    """None for a DataFrame that was not given again."""
    options, found = context.store.storage_options, {}
    if source.kind != "dataframe":
        for row in files_of(client, pieces).to_pylist():
            name = os.fsdecode(row["path"])
            place = join(source.folder, name)
            found[name] = Shard(place, row["size"] or 0, row["token"], source.image_column, options)
    elif not request.dry_run and (frame := given_frame(source, request)) is not None:
        found = write_frame(client, context, frame)
    else:
        return None
    # A shard is read again if it changes, or if one of these does.
    settings: tuple[object, ...] = (
        REVISION,
        source.exclude,
        source.key,
        source.image_column,
        source.vector_column,
    )
    settings += (source.folder,) * source.has_vectors  # rows of vectors hold absolute paths
    work = []
    for name, shard in sorted(found.items()):
        beside = found.get(table_beside(name) or "")
        if source.kind == "dataframe" or shard_format(name) == source.format:
            state = repr((shard.token, beside and beside.token, settings)).encode()
            token = xxh3_64_hexdigest(os.fsencode(name)) + xxh3_64_hexdigest(state)
            work.append(ShardWork(source, name, token, shard, beside, Part(), str(Path.cwd())))
    return work


def _whole_shards(context: TaskContext, start: StartState, source: Source) -> set[str]:
    """The tokens of the shards that the index holds all of, with every column."""
    own = (segment for segment in start.segments if segment.source == source.id)
    if source.shards is None or any(segment.lacks(context.columns) for segment in own):
        return set()
    return set(context.store.read_table(source.shards)["token"].to_pylist())


def _read(
    client: Client, context: TaskContext, start: StartState, due: list[ShardWork], shown: bool
) -> dict[str, list[PartResult]]:
    """By token, the results of each shard's parts."""
    share = sum(work.shard.size for work in due) / (_PARTS_PER_THREAD * thread_count(client))
    most = _MOST_BYTES / max(100 * context.seconds_per_image, 1)  # a slow descriptor gets less
    existing = start.existing if start.attributes else ()  # vectors have nothing to reuse
    results: dict[str, list[PartResult]] = {}
    for target in (max(min(share, most), _LEAST_BYTES), math.inf):
        if not due:
            break
        parts = [part for work in due for part in _parts(work, target)]
        sizes = [part.shard.size // (1000 * part.part.of) for part in parts]
        with worker_progress(client, "Indexing", sizes, shown, "kB") as topic:
            done = run_isolating(client, context, existing, read_part, parts, topic)
        results |= {work.token: [] for work in due}
        for work, result in zip(parts, done, strict=True):
            earlier = results[work.token][-1:]
            # Once a part of a tar has failed, we cannot check where the later ones started.
            if not (earlier and earlier[0].bounds.end is None and work.source.format == "tar"):
                results[work.token].append(result)
        # A part may start at the header of a tar inside the tar. That shard is read again, whole.
        due = [work for work in due if not _fit_together(results[work.token])]
    return results


def _parts(work: ShardWork, target: float) -> list[ShardWork]:
    count = 1 if is_compressed(work.shard.location) else max(math.ceil(work.shard.size / target), 1)
    return [work._replace(part=Part(number, count)) for number in range(count)]


def _fit_together(parts: list[PartResult]) -> bool:
    return all(one.bounds.end == other.bounds.start for one, other in pairwise(parts))


def _summary(
    context: TaskContext,
    listing: SourceListing,
    shards: list[ShardWork] | None,
    read: dict[str, list[PartResult]],
    known: set[str],
) -> SourceListing:
    source = listing.source
    if shards is None:
        return replace(listing, shards=ShardIds(everything=True))
    results = [part for parts in read.values() for part in parts]
    errors = {w.name: p.error for w in shards for p in reversed(read.get(w.token, ())) if p.error}
    types = [part.types for part in results]
    if errors or len(read) < len(shards) or listing.unlisted:  # some rows stay as they are
        types.insert(0, source.columns)
    whole = sorted(work.token for work in shards if work.name not in errors)
    if b"" in listing.unlisted and not shards:  # an outage is no reason to read them all again
        whole = sorted(known)
    source = msgspec.structs.replace(source, columns=merged_types(types))
    if not context.is_dry_run:
        tokens = pa.table({"token": pa.array(whole, pa.string())})
        file = context.store.write_table_if_changed(source.shards, tokens)
        source = msgspec.structs.replace(source, shards=file)
    ids = ShardIds(
        unchanged=[work.id for work in shards if work.token not in read],
        read=[work.id for work in shards if work.token in read and work.name not in errors],
        failed=[work.id for work in shards if work.name in errors],
    )
    unlisted = listing.unlisted | {os.fsencode(name): error for name, error in errors.items()}
    ignored = sum((part.ignored for part in results), Counter(listing.ignored))
    return SourceListing(source, listing.files, unlisted, ignored, ids)


def _check_lengths(context: TaskContext, start: StartState, new: list[Segment]) -> None:
    """Ready-made vectors must be as long as those that the index has, or as most new ones."""
    if start.attributes:
        return
    column, lengths = context.specs[0].column, Counter[int]()
    for segment in start.segments or new:
        lengths[segment.columns[column].shape[1]] += segment.images
    [(usual, _)] = lengths.most_common(1)
    for segment in new:
        if (length := segment.columns[column].shape[1]) != usual:
            raise BadVectorError(
                f"The vector of {os.fsdecode(segment.first_path)} has {length} numbers and the "
                f"others have {usual}; correct it, or use a new index. Nothing was changed."
            )
