"""Which layers an update keeps, and which segments it puts in a new one.

A layer never changes. New segments get a layer of their own, with its own centroids and trials, so
rows unlike the earlier ones are found as well as those. Small layers are built again as one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cbir_dist.cluster import Cluster
from cbir_dist.errors import UsageError
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.lists.layer import build_layer
from cbir_dist.indexing.request import Request
from cbir_dist.indexing.start import StartState
from cbir_dist.metrics import Cosine
from cbir_dist.store import Segment, Snapshot, Source, Store
from cbir_dist.store.layer_files import members_of
from cbir_dist.store.records import DescriptorRecord, Layer

if TYPE_CHECKING:
    from distributed import Client

#: Fewer rows than this are scanned about as fast as a layer is probed.
LEAST_ROWS = 8192
#: A new layer takes in any that is less than so many times its size. Sizes thus fall steeply, so
#: layers are few, and a row is rewritten only a few times however many updates there are.
_RATIO = 4
_TOLERATED_DELETIONS = 0.3


def check_can_have_lists(start: StartState, request: Request) -> None:
    """Before any image is read. A descriptor that cannot tell yet is refused after its fit."""
    if request.approximate and not any(spec.descriptor.may_be_cosine for spec in start.specs):
        raise _needs_cosine(start.specs[0].descriptor.name)


def update_layers(
    client: Client,
    context: TaskContext,
    start: StartState,
    sources: Sequence[Source],
    segments: list[Segment],
    descriptors: Sequence[DescriptorRecord],
    request: Request,
) -> tuple[list[Segment], tuple[Layer, ...] | None]:
    """`with_layers` for an update. The layers are None if the index is not to keep any."""
    head = start.head
    if not (head and head.approximate if request.approximate is None else request.approximate):
        return segments, None
    if request.approximate and not _searchable(descriptors):
        raise _needs_cosine(descriptors[0].name)
    before = {source.id: set(source.exclude) for source in head.sources} if head else {}
    excludes_more = any(set(s.exclude) - before.get(s.id, set(s.exclude)) for s in sources)
    layers = head.layers if head else ()
    return with_layers(
        client, context, layers, segments, descriptors, excludes_more, request.progress
    )


def with_current_layers(
    cluster: Cluster, store: Store, snapshot: Snapshot, purge: bool = False
) -> Snapshot:
    """`with_layers` for a commit that is no update. Workers start only if a layer is due."""
    if not is_layer_due(snapshot, purge):
        kept = [layer for layers, _ in _plans(snapshot, purge) for layer in layers]
        return replace(snapshot, layers=tuple(kept))
    context = TaskContext(store, store.identity(), snapshot.number)
    with cluster.connect() as client:
        client.run(context.checked_store)  # to a worker that cannot see it, it seems damaged
        segments, layers = with_layers(
            client, context, snapshot.layers, snapshot.segments, snapshot.descriptors, purge
        )
    return replace(snapshot, segments=tuple(segments), layers=layers)


def is_layer_due(snapshot: Snapshot, purge: bool = False) -> bool:
    return any(due for _, due in _plans(snapshot, purge))


def _plans(snapshot: Snapshot, purge: bool) -> list[tuple[list[Layer], list[int]]]:
    records = _searchable(snapshot.descriptors) if snapshot.approximate else []
    return [plan_layers(snapshot.layers, snapshot.segments, r.name, purge) for r in records]


def lists_hold_deleted_rows(snapshot: Snapshot) -> bool:
    live = 0
    for record in _searchable(snapshot.descriptors):
        members = members_of(snapshot.layers, snapshot.segments, record.name)
        live += sum(n for layer, n in _live_rows(members, snapshot.segments).items() if layer)
    return live < sum(layer.rows for layer in snapshot.layers)


def plan_layers(
    layers: Sequence[Layer], segments: Sequence[Segment], descriptor: str, purge: bool = False
) -> tuple[list[Layer], list[int]]:
    """The layers to keep, and the positions of the segments that are due for a new one.

    With `purge`, no layer that holds a deleted row is kept.
    """
    members = members_of(layers, segments, descriptor)
    live = _live_rows(members, segments)
    least = 1 if purge else 1 - _TOLERATED_DELETIONS
    kept = [layer for layer in members if layer and live[layer] >= least * layer.rows]
    kept.sort(key=lambda layer: -live[layer])
    due = sum(live.values()) - sum(live[layer] for layer in kept)
    if due < LEAST_ROWS:
        return kept, []
    while kept and live[kept[-1]] < _RATIO * due:
        due += live[kept.pop()]
    return kept, sorted(p for layer in members if layer not in kept for p in members[layer])


def with_layers(
    client: Client,
    context: TaskContext,
    layers: Sequence[Layer],
    segments: Sequence[Segment],
    descriptors: Sequence[DescriptorRecord],
    purge: bool = False,
    progress: bool = False,
) -> tuple[list[Segment], tuple[Layer, ...]]:
    """The segments, each marked with its layer, and the next snapshot's layers."""
    segments, result = list(segments), []
    for record in _searchable(descriptors):
        kept, due = plan_layers(layers, segments, record.name, purge)
        if due:
            kept.append(build_layer(client, context, record, [segments[p] for p in due], progress))
        for number, position in enumerate(due):
            vectors = dict(segments[position].vectors)
            vectors[record.name] = replace(vectors[record.name], member=(kept[-1].id, number))
            segments[position] = replace(segments[position], vectors=vectors)
        result += kept
    return segments, tuple(result)


def _needs_cosine(name: str) -> UsageError:
    return UsageError(
        f"--approximate needs a descriptor with the cosine distance, which {name} lacks; "
        "leave it out, or give --add-descriptor hybrid as well."
    )


def _searchable(descriptors: Sequence[DescriptorRecord]) -> list[DescriptorRecord]:
    return [record for record in descriptors if record.model.metric["name"] == Cosine.name]


def _live_rows(
    members: Mapping[Layer | None, dict[int, int]], segments: Sequence[Segment]
) -> dict[Layer | None, int]:
    return {layer: sum(segments[p].live_images for p in members[layer]) for layer in members}
