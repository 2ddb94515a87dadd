"""Adding, moving and removing the sources that a snapshot records."""

import os
from collections.abc import Sequence

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from cbir_dist.errors import SourceError, UsageError
from cbir_dist.images.catalogue import is_catalogue
from cbir_dist.images.exclusion import Exclusion
from cbir_dist.indexing.request import Request
from cbir_dist.locations import PathLike, absolute, recordable, relative_to
from cbir_dist.store import Snapshot, Source, Store, history
from cbir_dist.store.records import SourceKind
from cbir_dist.store.store import new_name, parquet_bytes

DATAFRAME = "dataframe:"


def requested_sources(recorded: Sequence[Source], request: Request) -> list[Source]:
    """The recorded sources and the new ones, with any new exclusions."""
    sources = {source.id: source for source in recorded}
    named = [*request.sources, *(DATAFRAME + name for name in request.dataframes)]
    for location in named:
        source = _at(list(sources.values()), location) or _new(list(sources.values()), location)
        sources[source.id] = source
    if request.exclude is not None:
        for source in list(sources.values()):
            if not named or any(_at([source], location) for location in named):
                sources[source.id] = _excluding(source, request.exclude)
    return list(sources.values())


def _excluding(source: Source, patterns: tuple[str, ...]) -> Source:
    """Excluding its folder is the way to give up on a disk that will not be mounted again."""
    matches = Exclusion(patterns, source.root).matches
    mounts = tuple(m for m in source.mounts if not (m and matches(os.fsdecode(m) + "/")))
    return replace(source, exclude=patterns, mounts=mounts)


def with_dataframe_copy(store: Store, source: Source, request: Request) -> Source:
    """A DataFrame is gone once its script ends, so the index keeps a copy for later updates."""
    table = request.dataframes.get(source.location.removeprefix(DATAFRAME))
    if source.kind != "dataframe" or table is None:
        return source
    # Compared as bytes: a table with a NaN does not equal itself, and Parquet changes some types.
    data = parquet_bytes(table.combine_chunks())
    if source.copy and source.copy.checksum == xxh3_64_hexdigest(data):
        return source
    return replace(source, copy=store.write(new_name("catalogues", ".parquet"), data))


def move_source(store: Store, old: PathLike, new: PathLike) -> Snapshot:
    latest = history.head(store)
    source = _recorded(latest, old)
    location = recordable(new)
    if source.kind != _kind(location):
        raise UsageError(f"{source.location} is a {source.kind}, and can only move to another.")
    others = [other for other in latest.sources if other is not source]
    if _at(others, location):
        raise SourceError(f"{location} is already a source; remove one of the two instead.")
    _check_apart(others, location)
    moved = replace(source, location=location)
    sources = tuple(moved if other is source else other for other in latest.sources)
    store.claim()
    return history.commit(store, latest.number, replace(latest, sources=sources), "move source")


def remove_source(store: Store, location: PathLike) -> Snapshot:
    latest = history.head(store)
    source = _recorded(latest, location)
    state = replace(
        latest,
        sources=tuple(other for other in latest.sources if other is not source),
        segments=tuple(segment for segment in latest.segments if segment.source != source.id),
    )
    if not state.images:
        raise UsageError(
            f"Removing {source.location} would leave no image; add another source first, "
            "or delete the index."
        )
    removed = latest.images - state.images
    state = replace(state, model=replace(state.model, changes=state.model.changes + removed))
    store.claim()
    return history.commit(store, latest.number, state, "remove source", {"removed": removed})


def _kind(location: str) -> SourceKind:
    if location.startswith(DATAFRAME):
        return "dataframe"
    return "catalogue" if is_catalogue(location) else "folder"


def _at(sources: Sequence[Source], location: str) -> Source | None:
    if location.startswith(DATAFRAME):
        return next((s for s in sources if s.location == location), None)
    return next((s for s in sources if relative_to(s.location, location) == ""), None)


def _recorded(snapshot: Snapshot, location: PathLike) -> Source:
    text = os.fspath(location)
    if source := _at(snapshot.sources, text if text.startswith(DATAFRAME) else absolute(text)):
        return source
    known = ", ".join(source.location for source in snapshot.sources)
    raise UsageError(f"{text} is not a source of this index; its sources are {known}.")


def _new(sources: Sequence[Source], location: str) -> Source:
    _check_apart(sources, location)
    # Derived and not random, so that a killed first run and the next one agree on it.
    identity = xxh3_64_hexdigest(os.fsencode(location))
    while any(source.id == identity for source in sources):
        identity = xxh3_64_hexdigest(identity.encode())
    return Source(identity, _kind(location), location)


def _check_apart(sources: Sequence[Source], location: str) -> None:
    """Overlapping folders would index the same file twice."""
    if _kind(location) != "folder":
        return
    for other in (source.location for source in sources if source.kind == "folder"):
        if relative_to(other, location) is not None:
            raise SourceError(f"{location} is already covered by the source {other}; leave it out.")
        if relative_to(location, other) is not None:
            raise SourceError(
                f"{location} contains the source {other}; give only the outer folder, which "
                "`cbir sources INDEX move OLD NEW` can put in the place of a recorded one."
            )
