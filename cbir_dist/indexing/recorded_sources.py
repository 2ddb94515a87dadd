"""The sources that a snapshot records, and what a request adds to them."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from cbir_dist.errors import SourceError, UsageError
from cbir_dist.images.formats import EXTENSIONS
from cbir_dist.indexing.request import Request
from cbir_dist.indexing.source_formats import LISTED_AS, with_format
from cbir_dist.locations import PathLike, StorageOptions, absolute
from cbir_dist.sources.catalogue import Catalogue, is_catalogue, load_catalogue
from cbir_dist.sources.catalogue_parts import CatalogueParts, parts_in
from cbir_dist.sources.containers.protocol import Shard
from cbir_dist.sources.exclusion import Exclusion, excluded_paths
from cbir_dist.sources.folder import Folder, OneFile, remembered_mounts
from cbir_dist.sources.protocol import Lister
from cbir_dist.storage.files import read_statuses, relative_to
from cbir_dist.store import Snapshot, Source, Store
from cbir_dist.store.failures import resting_urls
from cbir_dist.store.records import SourceKind, Stored

DATAFRAME = "dataframe:"
#: The client reads a catalogue up to this size, so that the workers need not see it.
CLIENT_BYTES = 32 << 20


def requested_sources(
    recorded: Sequence[Source], request: Request, options: StorageOptions
) -> tuple[Source, ...]:
    """The recorded sources and the new ones, with any new exclusions and key."""
    sources = {source.id: source for source in recorded}
    named = [*request.sources, *(DATAFRAME + name for name in request.dataframes)]
    for location in named:
        if source_at(others := list(sources.values()), location) is None:
            source = with_format(_new(others, location), request, options)
            check_apart(others, source)
            sources[source.id] = source
    meant = [s for s in sources.values() if not named or any(source_at([s], n) for n in named)]
    for source in meant:
        _check_same_format(source, request)
        if request.exclude is not None:
            source = _excluding(source, request.exclude)
        if request.key is not None and source.kind != "folder":
            source = replace(source, key=request.key or None)
        if source != sources[source.id] and lacks_frame(source, request):
            raise UsageError(
                f"The index keeps no copy of {source.location}; to change its key or exclusions, "
                "give the DataFrame again, to build()."
            )
        sources[source.id] = source
    return tuple(sources.values())


def given_frame(source: Source, request: Request) -> Any:
    """The DataFrame that the request gives for this source, or None."""
    return request.dataframes.get(source.location.removeprefix(DATAFRAME))


def lacks_frame(source: Source, request: Request) -> bool:
    """Whether this is a DataFrame of vectors that was not given again, and so cannot be read."""
    is_given = given_frame(source, request) is not None
    return source.kind == "dataframe" and source.has_vectors and not is_given


def _check_same_format(source: Source, request: Request) -> None:
    for name in ("format", "image_column", "vector_column"):
        held = getattr(source, name) or ("files" if name == "format" else None)
        if getattr(request, name) not in (None, held):
            raise UsageError(
                f"{source.location} is read with the {name.replace('_', ' ')} {held}; leave the "
                "option out, or remove the source and add it again."
            )


def _excluding(source: Source, given: tuple[str, ...]) -> Source:
    """Patterns add to those recorded. An empty pattern, or an empty list, clears those."""
    kept = source.exclude if given and all(given) else ()
    # The last pattern that matches decides, so one that is given again moves to the end.
    patterns = (*(p for p in kept if p not in given), *filter(None, given))
    # Excluding its folder is the way to give up on a disk that will not be mounted again.
    matches = Exclusion(patterns, source.folder).matches
    below = [m for m in source.mounts if m and not m.startswith(b"/")]
    mounts = tuple(m for m in source.mounts if not (m in below and matches(os.fsdecode(m) + "/")))
    return replace(source, exclude=patterns, mounts=mounts)


def lister_of(store: Store, source: Source, failures: Stored | None, request: Request) -> Lister:
    options, resting = store.storage_options, partial(resting_urls, store, failures)
    if source.kind in ("folder", "shards"):
        mounts = remembered_mounts(source.location, source.mounts)
        endings = frozenset(LISTED_AS[source.format]) if source.format else EXTENSIONS
        endings |= {".parquet"} if source.format == "npy" else set()
        return Folder(source.location, source.exclude, mounts, [store.location], options, endings)
    if source.kind == "shard":
        return OneFile(source.location, options)
    if source.has_vectors:  # a DataFrame, which `read_shards` takes from the request
        return Catalogue(pa.table({"path": pa.array([], pa.binary())}), "", None, (), dict, options)
    if (parts := _parts_of(store, source)) is not None:
        return CatalogueParts(parts, source.key, source.exclude, resting, options)
    if source.kind == "catalogue":
        table = load_catalogue(source.location, options, for_index=True)
    elif (table := given_frame(source, request)) is None:
        assert source.copy is not None
        table = store.read_table(source.copy)
    name = source.location if source.kind == "catalogue" else "The catalogue"
    return Catalogue(table, name, source.key, source.exclude, resting, options)


def _parts_of(store: Store, source: Source) -> list[Shard] | None:
    """The files of a catalogue that the workers are to read."""
    options = store.storage_options
    if source.kind == "parts":
        return parts_in(source.location, options, [store.location])
    if source.kind == "catalogue":
        (status,) = read_statuses([source.location], options)
        if not isinstance(status, Exception) and (status.size or 0) > CLIENT_BYTES:
            return [Shard(source.location, status.size or 0, status.token, None, options)]
    return None


def sources_to_record(store: Store, listed: list[Source], request: Request) -> tuple[Source, ...]:
    return tuple(_with_dataframe_copy(store, source, request) for source in listed)


def _with_dataframe_copy(store: Store, source: Source, request: Request) -> Source:
    """A DataFrame is gone once its script ends, so the index keeps a copy for later updates."""
    table = given_frame(source, request)
    if source.copy and table is None and source.exclude:
        table = store.read_table(source.copy)
    if source.kind != "dataframe" or source.has_vectors or table is None:
        return source
    if (excluded := excluded_paths(table["path"], source.exclude, "")).any():
        table = table.filter(~excluded)
    elif not request.dataframes:
        return source
    # Compared as bytes: a table with a NaN does not equal itself, and Parquet changes some types.
    return replace(source, copy=store.write_table_if_changed(source.copy, table.combine_chunks()))


def kind_of(location: str) -> SourceKind:
    if location.startswith(DATAFRAME):
        return "dataframe"
    return "catalogue" if is_catalogue(location) else "folder"


def source_at(sources: Sequence[Source], location: str) -> Source | None:
    if location.startswith(DATAFRAME):
        return next((s for s in sources if s.location == location), None)
    return next((s for s in sources if relative_to(s.location, location) == ""), None)


def recorded_source(snapshot: Snapshot, location: PathLike) -> Source:
    text = os.fspath(location)
    if source := source_at(
        snapshot.sources, text if text.startswith(DATAFRAME) else absolute(text)
    ):
        return source
    known = ", ".join(source.location for source in snapshot.sources)
    raise UsageError(f"{text} is not a source of this index; its sources are {known}.")


def _new(sources: Sequence[Source], location: str) -> Source:
    # Derived and not random, so that a killed first run and the next one agree on it.
    identity = xxh3_64_hexdigest(os.fsencode(location))
    while any(source.id == identity for source in sources):
        identity = xxh3_64_hexdigest(identity.encode())
    return Source(identity, kind_of(location), location)


def check_apart(sources: Sequence[Source], new: Source) -> None:
    """Overlapping folders would index the same file twice."""
    location = new.location
    for other in (
        s.location for s in sources if s.folder and new.folder and s.format == new.format
    ):
        if relative_to(other, location) is not None:
            raise SourceError(f"{location} is already covered by the source {other}; leave it out.")
        if relative_to(location, other) is not None:
            raise SourceError(
                f"{location} contains the source {other}; give only the outer folder, which "
                "`cbir sources INDEX move OLD NEW` can put in the place of a recorded one."
            )
