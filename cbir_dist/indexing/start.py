"""What a run starts from: the latest snapshot, as the request wants it changed."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import structs

from cbir_dist.attributes import quality, signature, thumbnail
from cbir_dist.descriptors.ready_made import ReadyMade, no_pixels
from cbir_dist.errors import UsageError
from cbir_dist.indexing.damage import find_damage, without_damage
from cbir_dist.indexing.recorded_sources import requested_sources
from cbir_dist.indexing.request import Request
from cbir_dist.indexing.specs import FeatureSpec, choose_specs
from cbir_dist.store import Segment, Snapshot, Source, Store, history
from cbir_dist.store.records import (
    QUALITY,
    SIGNATURE,
    THUMBNAIL,
    DescriptorRecord,
    Stored,
)
from cbir_dist.store.segments import finished_segments
from cbir_dist.store.store import MARKER

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class StartState:
    #: The latest snapshot, less what a repair found damaged. None before the first commit.
    head: Snapshot | None
    #: The descriptors and the sources that the next snapshot is to have.
    specs: tuple[FeatureSpec, ...]
    sources: tuple[Source, ...]
    #: The name and version of each of its columns that belongs to no descriptor.
    attributes: dict[str, str]
    #: Segments that were finished and never committed, by runs from snapshot `adopt_from` on.
    leftovers: tuple[Segment, ...]
    adopt_from: int
    #: A run in which a larger share of any source's files failed is incomplete.
    max_failed: float
    #: The segments that this run has written from shards, once it has.
    from_shards: tuple[Segment, ...] = ()

    @property
    def number(self) -> int:
        return self.head.number if self.head else 0

    @property
    def failures(self) -> Stored | None:
        return self.head.failures if self.head else None

    @property
    def segments(self) -> tuple[Segment, ...]:
        return self.head.segments if self.head else ()

    @cached_property
    def existing(self) -> tuple[Segment, ...]:
        """During a run, a row's address is its segment's position here, and its row in that."""
        return self.segments + self.leftovers + self.from_shards

    @property
    def columns(self) -> dict[str, str]:
        """The name and version of each column that every image is to have."""
        return {spec.column: spec.fingerprint for spec in self.specs} | self.attributes

    def is_refitted_by(self, descriptors: Sequence[DescriptorRecord]) -> bool:
        """Whether a model was fitted, other than the first model of an added descriptor."""
        held = {record.name for record in self.head.descriptors} if self.head else set()
        return any(
            not record.model.pinned
            and (spec.model is None or spec.model.file != record.model.file)
            and (record.name in held or record is descriptors[0])
            for spec, record in zip(self.specs, descriptors, strict=True)
        )


def load_head(client: Client, store: Store, request: Request, adopt_from: int) -> StartState:
    if request.repair and not request.dry_run and store.marker_is_damaged():
        store.delete(MARKER)
    if not history.latest_number(store):
        sources = requested_sources((), request, store.storage_options)
        specs = choose_specs((), {}, _for_sources(request, sources))
        attributes = _attributes({QUALITY}, sources, request)
        leftovers = tuple(finished_segments(store, 0, 0))
        return StartState(None, specs, sources, attributes, leftovers, 0, request.max_failed)

    head = history.salvaged_head(store) if request.repair else history.head(store)
    damaged = find_damage(client, store, head) if request.repair else {}
    head = without_damage(head, damaged, request)
    sources = requested_sources(head.sources, request, store.storage_options)
    specs = choose_specs(head.descriptors, damaged, _for_sources(request, sources))
    attributes = _attributes(head.attributes, sources, request)
    if not attributes.items() <= head.attributes.items():  # every shard must be read again
        sources = tuple(structs.replace(source, shards=None) for source in sources)
    # What a vacuum has deleted is known only from the snapshots that have not expired.
    adopt_from = max(min(adopt_from, head.adopt_from), head.oldest - 1)
    finished = [] if request.repair else finished_segments(store, adopt_from, head.number)
    committed = {segment.folder for segment in head.segments}
    leftovers = tuple(segment for segment in finished if segment.folder not in committed)
    return StartState(head, specs, sources, attributes, leftovers, adopt_from, request.max_failed)


def _attributes(
    usual: Collection[str], sources: Sequence[Source], request: Request
) -> dict[str, str]:
    """An optional column is kept if the request says so, or else if it is among the `usual`."""
    if sources[0].has_vectors:
        if request.quality or request.thumbnails:
            option = "--quality" if request.quality else "--thumbnails"
            raise UsageError(
                f"{option} needs pixels, and this index holds only ready-made vectors; drop it."
            )
        return {}
    attributes = {SIGNATURE: signature.VERSION}
    for name, version, asked in (
        (QUALITY, quality.VERSION, request.quality),
        (THUMBNAIL, thumbnail.VERSION, request.thumbnails),
    ):
        if name in usual if asked is None else asked:
            attributes[name] = version
    return attributes


def _for_sources(request: Request, sources: Sequence[Source]) -> Request:
    """An index holds either images or ready-made vectors, which bring their own descriptor."""
    names = {name.lower() for name in (request.descriptor, *request.add_descriptors) if name}
    if not any(source.has_vectors for source in sources):
        if ReadyMade.name in names:
            raise UsageError(
                "Ready-made vectors are no descriptor to choose; give --vector-column."
            )
        return request
    if not all(source.has_vectors for source in sources):
        raise UsageError("Images and ready-made vectors cannot be compared; use two indexes.")
    if names - {ReadyMade.name} or request.model_from:
        raise no_pixels("Another descriptor")
    return replace(request, descriptor=ReadyMade.name)
