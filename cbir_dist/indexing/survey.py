"""Listing the sources on the workers. The listings stay there; the client gets their summaries."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import uuid4

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.cluster import completed, fetch
from cbir_dist.cluster.progress import Progress
from cbir_dist.images.catalogue import catalogue_files, fill_tokens, load_catalogue
from cbir_dist.images.formats import EXTENSIONS
from cbir_dist.indexing.overlap import check_listed_once
from cbir_dist.indexing.ranges import Extent, extent_of, sample_step
from cbir_dist.indexing.request import Request
from cbir_dist.indexing.sources import DATAFRAME
from cbir_dist.locations import join
from cbir_dist.sources.folder import list_folder, remembered_mounts
from cbir_dist.sources.listing import DANGLING_LINK, FILES, Listing
from cbir_dist.store import Source, Store

if TYPE_CHECKING:
    from distributed import Client, Future

_CATALOGUE_ROWS_PER_TASK = 10_000


class ListingLostError(Exception):
    """A worker died with part of a listing. Listed again, it need not fit the other parts."""


class Listed(NamedTuple):
    attempt: str
    listing: Listing

    def files(self, attempt: str) -> pa.Table:
        if attempt != self.attempt:
            raise ListingLostError
        return self.listing.files


@dataclass
class Survey:
    """What is at one source now."""

    source: Source
    #: Each piece of the listing that has files, with the attempt that the client saw.
    pieces: list[tuple[tuple[Future[Listed], str], Extent]] = field(default_factory=list)
    files: int = 0
    unproven: dict[bytes, str] = field(default_factory=dict)
    ignored: Counter[str] = field(default_factory=Counter)

    def absorb(self, listing: Listing) -> None:
        self.unproven |= listing.unlisted
        self.ignored += listing.ignored
        mounts = tuple(sorted({*self.source.mounts, *listing.mounts}))
        self.source = msgspec.structs.replace(self.source, mounts=mounts)

    def unlisted(self) -> list[bytes]:
        """A dangling link is no failure in itself: only the images indexed through it are."""
        return [path for path, reason in self.unproven.items() if reason != DANGLING_LINK]

    def unlisted_files(self) -> list[bytes]:
        """Those of `unlisted` that name one image, and not a folder."""
        if self.source.kind != "folder":
            return self.unlisted()
        return [p for p in self.unlisted() if Path(os.fsdecode(p)).suffix.lower() in EXTENSIONS]

    def place(self, path: bytes) -> tuple[str, str]:
        """The location of an unproven path, and what went wrong there."""
        location = join(self.source.root, os.fsdecode(path)) if path else self.source.location
        return location, self.unproven[path]


def survey_sources(
    client: Client, store: Store, sources: Sequence[Source], request: Request
) -> list[Survey]:
    surveys = [Survey(msgspec.structs.replace(source, mounts=())) for source in sources]
    summaries: list[Future[Any]] = []
    origins: dict[Any, tuple[Source, Survey, Future[Listed]]] = {}
    spread = 2 * max(sum(client.nthreads().values()), 1)

    def submit(source: Source, survey: Survey, task: Callable[[], Listing]) -> None:
        listed = client.submit(partial(_list, task), key=f"list-{uuid4().hex}")
        summaries.append(client.submit(partial(_summarise, sample_step()), listed, pure=False))
        origins[summaries[-1].key] = source, survey, listed

    catalogues = {
        survey.source.location: _catalogue_files(store, survey, request)
        for survey in surveys
        if survey.source.kind != "folder"
    }
    check_listed_once(catalogues, [source for source in sources if source.kind == "folder"])
    for source, survey in zip(sources, surveys, strict=True):
        if source.kind == "folder":
            submit(source, survey, _folder_task(store, source, [b""]))
        else:
            for task in _token_tasks(store, catalogues.pop(source.location)):
                submit(source, survey, task)

    with Progress("Listing", None, "files", request.progress) as progress:
        for future in completed(client, summaries):
            source, survey, listed = origins[future.key]
            [(attempt, extent, listing)] = fetch(client, [future])
            if extent.rows:
                survey.pieces.append(((listed, attempt), extent))
            survey.files += extent.rows
            survey.absorb(listing)
            progress.advance(extent.rows)
            remaining = listing.remaining
            run = max(math.ceil(len(remaining) / spread), 1)
            for start in range(0, len(remaining), run):
                submit(source, survey, _folder_task(store, source, remaining[start : start + run]))
    return surveys


def _folder_task(store: Store, source: Source, prefixes: list[bytes]) -> Callable[[], Listing]:
    mounts = remembered_mounts(source.location, source.mounts)  # by the client's environment
    return lambda: list_folder(
        source.location,
        prefixes,
        exclude=source.exclude,
        known_mounts=mounts,
        skip=[store.location],
        storage_options=store.storage_options,
    )


def _catalogue_files(store: Store, survey: Survey, request: Request) -> pa.Table:
    """The client reads a catalogue, which workers may not see; they ask storage about its rows."""
    source = survey.source
    if source.kind == "catalogue":
        table = load_catalogue(source.location, store.storage_options)
    elif (table := request.dataframes.get(source.location.removeprefix(DATAFRAME))) is None:
        assert source.copy is not None
        table = store.read_table(source.copy)
    listing, columns = catalogue_files(table, source.exclude)
    survey.absorb(listing)
    survey.source = msgspec.structs.replace(survey.source, columns=columns)
    return listing.files


def _token_tasks(store: Store, files: pa.Table) -> list[Callable[[], Listing]]:
    rows = pc.sort_indices(files["path"])  # so that a piece meets few of the diff's ranges
    # `take` copies, whereas a pickled slice would carry the whole table with it.
    return [
        partial(_fill_tokens, store, files.take(rows[i : i + _CATALOGUE_ROWS_PER_TASK]))
        for i in range(0, len(rows), _CATALOGUE_ROWS_PER_TASK)
    ]


def _fill_tokens(store: Store, files: pa.Table) -> Listing:
    return fill_tokens(files, store.storage_options)


def _list(task: Callable[[], Listing]) -> Listed:
    return Listed(uuid4().hex, task())


def _summarise(step: int, listed: Listed) -> tuple[str, Extent, Listing]:
    extent = extent_of(listed.listing.files["path"], step)
    return listed.attempt, extent, replace(listed.listing, files=FILES.empty_table())
