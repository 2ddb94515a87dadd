"""Putting together the next snapshot."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from cbir_dist.arrays import Array, Mask
from cbir_dist.images.formats import REVISION
from cbir_dist.indexing.changes import Changes
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.list_sources import SourceListing
from cbir_dist.indexing.lists.upkeep import is_layer_due
from cbir_dist.indexing.report import counts_of, ignored_in
from cbir_dist.indexing.request import Request
from cbir_dist.indexing.start import StartState
from cbir_dist.store import Segment, Snapshot, Source, history
from cbir_dist.store.records import DescriptorRecord, Layer, Stored

#: A folder may hold any number of extensions, and a snapshot's header must stay small.
_KINDS_RECORDED = 20


def surviving(start: StartState, changes: Changes) -> list[Segment]:
    """The existing segments, committed or not, less the rows that the run leaves out."""
    segments, sources = list(start.existing), {source.id for source in start.sources}
    for position, rows in _by_segment(start, changes.deleted).items():
        segments[position] = segments[position].without(rows)
    # A killed run may have left segments of a source that this run does not have.
    return [segment for segment in segments if segment.live_rows and segment.source in sources]


def is_unchanged(
    start: StartState, sources: tuple[Source, ...], segments: list[Segment], request: Request
) -> bool:
    """Whether the next snapshot would only repeat the latest."""
    head = start.head
    if head is None or head.segment_list is None or request.repair:
        return False
    return (
        (sources, tuple(segments)) == (head.sources, head.segments)
        and start.attributes == head.attributes
        and request.approximate in (None, head.approximate)
        and not is_layer_due(head)
        and [spec.descriptor.spec() for spec in start.specs] == [d.spec for d in head.descriptors]
        and [spec.model for spec in start.specs] == [d.model for d in head.descriptors]
        and not any(spec.needs_fit(0, request.refit) for spec in start.specs)
    )


def commit(
    context: TaskContext,
    start: StartState,
    sources: tuple[Source, ...],
    segments: list[Segment],
    descriptors: tuple[DescriptorRecord, ...],
    layers: tuple[Layer, ...] | None,
    failures: Stored | None,
    listings: Sequence[SourceListing],
    changes: Changes,
) -> Snapshot:
    state = Snapshot(
        descriptors=descriptors,
        attributes=start.attributes,
        sources=sources,
        segments=tuple(segments),
        approximate=layers is not None,
        layers=layers or (),
        failures=failures,
        ignored=dict(islice(ignored_in(listings).items(), _KINDS_RECORDED)),
        decoder=start.head.decoder if start.head and changes.stale else REVISION,
        oldest=start.head.oldest if start.head else 1,
        adopt_from=start.number + 1,
    )
    counts = counts_of(start, listings, changes, segments)
    counts["refitted"] = int(start.is_refitted_by(descriptors))
    return history.commit(context.store, start.number, state, "update", counts)


def _by_segment(start: StartState, addresses: Sequence[Array]) -> dict[int, Mask]:
    """By position, a mask of each segment's rows. Joining the addresses would copy them all."""
    masks: dict[int, Mask] = {}
    for pairs in addresses:
        pairs = pairs[np.argsort(pairs[:, 0])]
        positions, starts = np.unique(pairs[:, 0], return_index=True)
        for position, rows in zip(
            positions.tolist(), np.split(pairs[:, 1], starts[1:]), strict=False
        ):
            if position not in masks:
                masks[position] = np.zeros(start.existing[position].rows, np.bool_)
            masks[position][rows] = True
    return masks
