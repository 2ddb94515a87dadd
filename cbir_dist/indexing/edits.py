"""Commits that read no image: moving or removing a source, and purging deleted rows."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from cbir_dist.cluster import Cluster, Runner
from cbir_dist.errors import NotAnIndexError, SourceError, StorageError, UsageError
from cbir_dist.indexing.lists.upkeep import lists_hold_deleted_rows, with_current_layers
from cbir_dist.indexing.recorded_sources import check_apart, kind_of, recorded_source, source_at
from cbir_dist.indexing.transform import with_vectors
from cbir_dist.locations import PathLike, protocol_of, recordable
from cbir_dist.sources.catalogue import folder_of, load_catalogue, resolve
from cbir_dist.sources.exclusion import moved_patterns
from cbir_dist.store import Segment, Snapshot, Source, Store, history
from cbir_dist.store.records import DescriptorRecord
from cbir_dist.store.segments import Rows, read_rows, write_segment

if TYPE_CHECKING:
    from distributed import Client

_THREADS = 4


def move_source(store: Store, old: PathLike, new: PathLike, cluster: Cluster) -> Snapshot:
    latest = history.head(store)
    source = recorded_source(latest, old)
    location = recordable(new)
    is_on_storage = source.kind in ("shard", "shards", "parts")  # whatever its name ends with
    if not is_on_storage and source.kind != kind_of(location):
        raise UsageError(f"{source.location} is a {source.kind}, and can only move to another.")
    others = [other for other in latest.sources if other is not source]
    if source_at(others, location):
        raise SourceError(f"{location} is already a source; remove one of the two instead.")
    check_apart(others, replace(source, location=location))
    roots, segments = (source.location, location), latest.segments
    if source.kind == "shard":
        if Path(location).name != Path(source.location).name:
            raise UsageError(
                "A shard's name is part of its images' paths; move it under that name."
            )
        roots = source.folder, folder_of(location)
        _check_present(Store(roots[1], store.storage_options))
    elif source.folder or source.kind == "parts":
        _check_present(Store(location, store.storage_options))
    elif source.kind == "catalogue":
        roots = folder_of(source.location), folder_of(location)
        segments = _following_catalogue(store, latest, source, location)
    moved = replace(source, location=location, exclude=moved_patterns(source.exclude, *roots))
    sources = tuple(moved if other is source else other for other in latest.sources)
    state = replace(latest, sources=sources, segments=segments)
    if segments != latest.segments:  # the rewritten ones are in no list
        state = with_current_layers(cluster, store, state)
    return history.commit(store, latest.number, state, "move source")


def remove_source(store: Store, location: PathLike, cluster: Cluster) -> Snapshot:
    latest = history.head(store)
    source = recorded_source(latest, location)
    state = replace(
        latest,
        failures=None,  # they may name its files
        sources=tuple(other for other in latest.sources if other is not source),
        segments=tuple(segment for segment in latest.segments if segment.source != source.id),
    )
    if not state.images:
        raise UsageError(
            f"Removing {source.location} would leave no image; add another source first, "
            "or delete the index."
        )
    removed = latest.images - state.images
    descriptors = tuple(replace(d, model=d.model.after(removed)) for d in state.descriptors)
    state = replace(state, descriptors=descriptors)
    state = with_current_layers(cluster, store, state, purge=True)  # none keeps its vectors
    return history.commit(store, latest.number, state, "remove source", {"removed": removed})


def purge(store: Store, client: Client | None) -> None:
    """Commit a snapshot whose files hold no deleted row, unless the latest is one."""
    latest = history.head(store)
    due = [segment for segment in latest.segments if segment.deleted_rows]
    if due or lists_hold_deleted_rows(latest):
        state = replace(latest, segments=_rewritten(store, client, latest, due, None))
        state = with_current_layers(Cluster(client), store, state, purge=True)
        history.commit(store, latest.number, state, "purge")


def _check_present(folder: Store) -> None:
    """Storage that only the workers can reach is taken on trust."""
    with suppress(NotAnIndexError):  # it is a file
        try:
            if folder.children(""):
                return
        except StorageError:
            return
    raise SourceError(
        f"{folder.location} is missing, empty or not a folder; check the location, and move the "
        "files there first."
    )


def _following_catalogue(
    store: Store, latest: Snapshot, source: Source, location: str
) -> tuple[Segment, ...]:
    """Rows hold whole paths, so those that the catalogue gives as relative must be renamed."""
    catalogue = load_catalogue(location, store.storage_options, for_index=True)
    listed = set(map(os.fsdecode, catalogue["path"].to_pylist()))
    old, new = folder_of(source.location), folder_of(location)
    own = [segment for segment in latest.segments if segment.source == source.id]
    indexed = {
        segment.folder: store.read_table(segment.table, ["path"]).filter(segment.live())["path"]
        for segment in own
    }
    known = {os.fsdecode(path) for paths in indexed.values() for path in paths.to_pylist()}
    unclaimed, names = listed - known, {}
    for path in known - listed:
        same_storage = protocol_of(path) == protocol_of(old)
        if same_storage and (name := resolve(posixpath.relpath(path, old), new)) in unclaimed:
            unclaimed.remove(name)
            names[os.fsencode(path)] = os.fsencode(name)
    due = [s for s in own if not names.keys().isdisjoint(indexed[s.folder].to_pylist())]
    return _rewritten(store, None, latest, due, lambda path: names.get(path, path))


def _rewritten(
    store: Store,
    client: Client | None,
    latest: Snapshot,
    due: Sequence[Segment],
    rename: Callable[[bytes], bytes] | None,
) -> tuple[Segment, ...]:
    """The snapshot's segments, with a copy of its live rows in place of each that is due."""
    task = partial(_rewrite, store, latest.number, latest.descriptors, rename)
    copies = Runner(client, _THREADS).map(task, due)
    copy_of = dict(zip((segment.folder for segment in due), copies, strict=True))
    return tuple(copy_of.get(segment.folder, segment) for segment in latest.segments)


def _rewrite(
    store: Store,
    base: int,
    descriptors: Sequence[DescriptorRecord],
    rename: Callable[[bytes], bytes] | None,
    segment: Segment,
) -> Segment:
    rows = read_rows(store, segment, np.flatnonzero(segment.live()), segment.columns)
    if rename:
        paths = pa.array(map(rename, rows.table["path"].to_pylist()), pa.binary())
        rows = Rows(rows.table.set_column(0, "path", paths), rows.columns)
    versions = {name: column.version for name, column in segment.columns.items()}
    copy = write_segment(store, base, segment.source, versions, [rows])
    return with_vectors(store, descriptors, copy)
