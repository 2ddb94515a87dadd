"""Listing the sources on the workers. The files stay there; the client gets summaries."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import uuid4

import msgspec
import pyarrow as pa

from cbir_dist.cluster import completed, fetch, gather, submit, thread_count
from cbir_dist.cluster.progress import Progress
from cbir_dist.errors import UnreadableSourceError, UsageError
from cbir_dist.images.formats import EXTENSIONS
from cbir_dist.indexing.checks import left_out
from cbir_dist.indexing.overlap import check_listed_once
from cbir_dist.indexing.ranges import Extent, extent_of, sample_step
from cbir_dist.indexing.recorded_sources import lister_of
from cbir_dist.indexing.request import Request
from cbir_dist.indexing.source_formats import format_among
from cbir_dist.indexing.start import StartState
from cbir_dist.locations import join
from cbir_dist.sources.catalogue_parts import CatalogueParts
from cbir_dist.sources.folder import Folder
from cbir_dist.sources.listing import DANGLING_LINK, FILES, Listing, identities
from cbir_dist.sources.metadata import merged_types
from cbir_dist.sources.protocol import ListingTask
from cbir_dist.store import Source, Store

if TYPE_CHECKING:
    from distributed import Client, Future


class ListingLostError(Exception):
    """A worker died with part of a listing. Listed again, it need not fit the other parts."""


class ShardsFoundError(Exception):
    """A new folder has shards and no image, so the run starts again with its format known."""


class ShardIds(NamedTuple):
    """Which shards of a source were in which state. A row's token starts with its shard's id."""

    unchanged: Sequence[str] = ()
    read: Sequence[str] = ()
    failed: Sequence[str] = ()
    #: Nothing was looked at, and all rows stay.
    everything: bool = False


class Piece(NamedTuple):
    """Part of a listing, on a worker. `attempt` changes if Dask has to compute it again."""

    result: Future[tuple[str, Listing]]
    attempt: str
    extent: Extent


@dataclass(frozen=True)
class SourceListing:
    """What is at one source now, without the files themselves."""

    #: With the mount points and metadata types that were seen.
    source: Source
    files: int
    unlisted: dict[bytes, str]
    ignored: Counter[str]
    shards: ShardIds | None = None

    def failed_paths(self) -> list[bytes]:
        """A dangling link is no failure in itself: only the images indexed through it are."""
        return [path for path, reason in self.unlisted.items() if reason != DANGLING_LINK]

    def failed_files(self) -> list[bytes]:
        """Those of `failed_paths` that name one image, and not a folder."""
        if self.source.kind != "folder":
            return [] if self.source.format else self.failed_paths()
        return [p for p in self.failed_paths() if Path(os.fsdecode(p)).suffix.lower() in EXTENSIONS]

    def place(self, path: bytes) -> tuple[str, str]:
        """The location of an unlisted path, and what went wrong there."""
        location = join(self.source.folder, os.fsdecode(path)) if path else self.source.location
        return location, self.unlisted[path]


def list_sources(
    client: Client, store: Store, start: StartState, request: Request
) -> tuple[list[SourceListing], dict[str, list[Piece]]]:
    """Each source's summary; and, by its id, the pieces that hold its files."""
    listers = {
        source.id: lister_of(store, source, start.failures, request) for source in start.sources
    }
    found = {source: [lister.begin()] for source, lister in listers.items()}
    check_listed_once([(source, found[source.id][0].files) for source in start.sources])
    pieces: dict[str, list[Piece]] = {source: [] for source in listers}
    threads = thread_count(client)
    folders = [source for source in start.sources if source.kind == "folder"]
    on_workers = {
        source.id: (source, *folders)
        for source in start.sources
        if isinstance(listers[source.id], CatalogueParts)
    }
    summaries: list[Future[Any]] = []
    origins = {}  # of the pieces that are under way

    def watch(source: str, result: Future[tuple[str, Listing]]) -> None:
        summaries.append(submit(client, summarise_piece, sample_step(), result=result))
        origins[summaries[-1].key] = source, result

    def go_on(source: str) -> None:
        # Split only for idle threads, or a large tree would make tens of thousands of tiny tasks.
        idle = max(threads - len(origins) // 2, 1)
        for task in listers[source].tasks_after(found[source][-1], idle):
            watch(source, submit(client, list_piece, task, *on_workers.get(source, ())))
        found[source][-1] = replace(found[source][-1], files=FILES.empty_table())

    for source in listers:
        go_on(source)
    with Progress("Listing", None, "files", request.progress) as progress:
        for future in completed(client, summaries):
            source, result = origins.pop(future.key)
            [(attempt, extent, listing)] = fetch(client, [future])
            pieces[source] += [Piece(result, attempt, extent)] if extent.rows else []
            found[source].append(listing)
            progress.advance(extent.rows)
            go_on(source)
            for number in range(len(listing.unexamined)):
                batch = submit(client, unexamined_in, number, attempt, result=result)
                arguments = listers[source], *on_workers.get(source, ())
                watch(source, submit(client, examine_piece, *arguments, batch=batch))
    listings = [_summary(s, found[s.id], pieces[s.id]) for s in start.sources]
    _check_new_sources(store, listings, start.head.sources if start.head else (), request)
    if request.key and not any(source.key for source in start.sources):
        raise UsageError("A folder has no column to take keys from; give --key with a catalogue.")
    return listings, pieces


def files_of(client: Client, pieces: Sequence[Piece]) -> pa.Table:
    """A listing that is small enough for the client, as one of shards is."""
    results = gather(client, [piece.result for piece in pieces])
    listings = map(listing_in, results, (piece.attempt for piece in pieces))
    return pa.concat_tables([FILES.empty_table(), *(listing.files for listing in listings)])


def list_piece(task: ListingTask, *to_check: Source) -> tuple[str, Listing]:
    """`to_check` are the piece's catalogue and the folders, unless the client has compared them."""
    listing = task()
    check_listed_once([(source, listing.files) for source in to_check])
    return uuid4().hex, listing


def unexamined_in(number: int, attempt: str, result: tuple[str, Listing]) -> bytes:
    return listing_in(result, attempt).unexamined[number]


def examine_piece(
    lister: Folder | CatalogueParts, *to_check: Source, batch: bytes
) -> tuple[str, Listing]:
    return list_piece(partial(lister.examine, batch), *to_check)


def listing_in(result: tuple[str, Listing], attempt: str) -> Listing:
    """A piece's listing, if it is still the one that the client had a summary of."""
    if result[0] != attempt:
        raise ListingLostError
    return result[1]


def summarise_piece(step: int, result: tuple[str, Listing]) -> tuple[str, Extent, Listing]:
    attempt, listing = result
    extent = extent_of(identities(listing.files), step)
    emptied = [b"" for _ in listing.unexamined]
    return attempt, extent, replace(listing, files=FILES.empty_table(), unexamined=emptied)


def _summary(source: Source, found: Sequence[Listing], pieces: Sequence[Piece]) -> SourceListing:
    # Tasks end in any order, and the order of the columns must not depend on that.
    found = sorted(found, key=lambda listing: sorted(listing.types.items()))
    mounts = tuple(sorted({mount for listing in found for mount in listing.mounts}))
    return SourceListing(
        msgspec.structs.replace(
            source,
            mounts=mounts,
            columns=source.columns if source.format else merged_types(item.types for item in found),
        ),
        sum(piece.extent.rows for piece in pieces),
        {path: reason for listing in found for path, reason in listing.unlisted.items()},
        sum((listing.ignored for listing in found), Counter()),
    )


def _check_new_sources(
    store: Store, listings: Sequence[SourceListing], recorded: Sequence[Source], request: Request
) -> None:
    """A mistyped source is an error, and is not recorded."""
    for listing in listings:
        source = listing.source
        is_frame = source.kind == "dataframe" and source.has_vectors
        if listing.files or is_frame or any(other.id == source.id for other in recorded):
            continue
        may_choose = source.kind == "folder" and not (request.format or listing.unlisted)
        if may_choose and (
            found := format_among(source.location, listing.ignored, store.storage_options)
        ):
            raise ShardsFoundError(source.location, found)
        if listing.unlisted:
            place, reason = listing.place(next(iter(listing.unlisted)))
            raise UnreadableSourceError(
                f"Cannot list {place}: {reason}; check the location and your access."
            )
        raise UnreadableSourceError(
            f"There is no {source.format or 'image'} file in {source.location}"
            f"{left_out(listing.ignored)}; check the location."
        )
