"""What a run starts from: the parts of the latest snapshot that it can keep."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cbir_dist.errors import DamagedIndexError
from cbir_dist.images.revisions import REVISION
from cbir_dist.indexing.damage import find_damage, intact_segments
from cbir_dist.indexing.known import Known
from cbir_dist.indexing.recipe import Recipe, choose_recipe
from cbir_dist.indexing.request import Request
from cbir_dist.indexing.sources import DATAFRAME, requested_sources
from cbir_dist.store import Segment, Snapshot, Source, Store, View, history
from cbir_dist.store.records import ModelRecord, Stored
from cbir_dist.store.segments import finished_segments
from cbir_dist.store.store import MARKER

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Base:
    """With no snapshot yet, the number is 0 and there is nothing to keep."""

    recipe: Recipe
    #: The sources to list, and those that the snapshot has.
    sources: list[Source]
    known: Known
    recorded_sources: tuple[Source, ...] = ()
    number: int = 0
    oldest: int = 1
    adopt_from: int = 0
    #: None when they have to be made anew.
    assets: Stored | None = None
    model: ModelRecord | None = None
    repairing: bool = False

    @property
    def segments(self) -> list[Segment]:
        return list(self.known.segments[: self.known.committed])

    def needs_commit(self, sources: Sequence[Source]) -> bool:
        """Whether there is something to commit even if no row changes."""
        return self.repairing or self.model is None or tuple(sources) != self.recorded_sources


def find_base(client: Client, store: Store, request: Request, adopt_from: int) -> Base:
    if request.repair and not request.dry_run and store.marker_is_damaged():
        store.delete(MARKER)
    if not history.latest_number(store):
        recipe = choose_recipe(request, None, assets_damaged=False)
        known = _known([], finished_segments(store, 0, 0), recipe, REVISION)
        return Base(recipe, requested_sources([], request), known)

    head = history.salvaged_head(store) if request.repair else history.head(store)
    damaged = find_damage(client, store, head) if request.repair else {}
    recipe = choose_recipe(request, View(store, head), head.assets.name in damaged)
    same_features = recipe.fingerprint == head.fingerprint
    keeps_model = same_features and recipe.descriptor.spec() == head.descriptor
    keeps_model &= head.model.file.name not in damaged and _suits_lender(head, request)
    # What a vacuum has deleted is known only from the snapshots that have not expired.
    adopt_from = max(min(adopt_from, head.adopt_from), head.oldest - 1)
    leftovers = [] if request.repair else finished_segments(store, adopt_from, head.number)
    recorded = tuple(_without_damaged_copy(s, damaged, request) for s in head.sources)
    return Base(
        recipe,
        requested_sources(recorded, request),
        _known(intact_segments(head.segments, damaged), leftovers, recipe, head.decoder),
        recorded,
        head.number,
        head.oldest,
        adopt_from,
        assets=head.assets if same_features and head.assets.name not in damaged else None,
        model=head.model if keeps_model else None,
        repairing=request.repair,
    )


def _known(
    committed: list[Segment], finished: list[Segment], recipe: Recipe, decoder: int
) -> Known:
    taken, fingerprint = {segment.folder for segment in committed}, recipe.fingerprint
    leftovers = [s for s in finished if s.fingerprint == fingerprint and s.folder not in taken]
    return Known(committed + leftovers, len(committed), fingerprint, decoder)


def _suits_lender(head: Snapshot, request: Request) -> bool:
    if request.model_from is None:
        return True
    return head.model.pinned and head.model.file.checksum == (
        request.model_from.snapshot.model.file.checksum
    )


def _without_damaged_copy(source: Source, damaged: dict[str, str], request: Request) -> Source:
    if source.copy is None or source.copy.name not in damaged:
        return source
    if source.location.removeprefix(DATAFRAME) not in request.dataframes:
        raise DamagedIndexError(
            f"The index's copy of {source.location} is damaged; "
            "give the DataFrame again, to build(..., repair=True)."
        )
    return replace(source, copy=None)
