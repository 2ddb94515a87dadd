"""Finding damaged files on the workers, and what is left of a snapshot without them."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cbir_dist.cluster import map_tasks
from cbir_dist.errors import DamagedIndexError
from cbir_dist.indexing.recorded_sources import given_frame, lacks_frame
from cbir_dist.indexing.request import Request
from cbir_dist.store import Segment, Snapshot, Source, Store
from cbir_dist.store.records import OPTIONAL
from cbir_dist.store.verify import damaged_files

if TYPE_CHECKING:
    from distributed import Client

_FILES_PER_TASK = 32


def find_damage(client: Client, store: Store, snapshot: Snapshot) -> dict[str, str]:
    files = snapshot.files()
    runs = [files[i : i + _FILES_PER_TASK] for i in range(0, len(files), _FILES_PER_TASK)]
    found = {
        name for part in map_tasks(client, partial(damaged_files, store), runs) for name in part
    }
    # A worker that cannot see the index finds everything missing, so the client has the last word.
    return damaged_files(store, [file for file in files if file.name in found])


def without_damage(snapshot: Snapshot, damaged: Collection[str], request: Request) -> Snapshot:
    """Damaged vectors can be made again from features; a segment's other files need the images."""
    if not damaged:
        return snapshot
    segments = tuple(
        segment
        for segment in map(partial(_without_damaged_extras, damaged), snapshot.segments)
        if not any(file.name in damaged for file in (segment.table, *segment.columns.values()))
    )
    kept = {segment.folder for segment in segments}
    hurt = {segment.source for segment in snapshot.segments if segment.folder not in kept}
    for source in snapshot.sources:
        if source.id in hurt and lacks_frame(source, request):
            raise _frame_needed(source)
    sources = tuple(_without_damaged_copy(source, damaged, request) for source in snapshot.sources)
    layers = tuple(
        layer
        for layer in snapshot.layers
        if not any(file.name in damaged for file in (layer.directory, *layer.files))
    )
    return replace(snapshot, segments=segments, sources=sources, layers=layers, failures=None)


def _without_damaged_extras(damaged: Collection[str], segment: Segment) -> Segment:
    """Damage to its search vectors or to an optional column does not cost a segment its rows."""
    columns = {
        name: column
        for name, column in segment.columns.items()
        if not (name in OPTIONAL and column.name in damaged)
    }
    intact = {
        name: vectors
        for name, vectors in segment.vectors.items()
        if not any(array.name in damaged for array in vectors.arrays.values())
    }
    return replace(segment, columns=columns, vectors=intact)


def _without_damaged_copy(source: Source, damaged: Collection[str], request: Request) -> Source:
    source = replace(source, shards=None)  # so that they are all read again
    if source.copy is None or source.copy.name not in damaged:
        return source
    if given_frame(source, request) is None:
        raise _frame_needed(source)
    return replace(source, copy=None)


def _frame_needed(source: Source) -> DamagedIndexError:
    return DamagedIndexError(
        f"The index's copy of {source.location} is damaged; "
        "give the DataFrame again, to build(..., repair=True)."
    )
