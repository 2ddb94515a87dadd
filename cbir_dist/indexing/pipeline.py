"""One indexing run, from listing the sources to committing a snapshot."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from cbir_dist.arrays import Array
from cbir_dist.errors import ClusterError, DamagedIndexError, SnapshotExpiredError, StorageError
from cbir_dist.images.revisions import REVISION
from cbir_dist.indexing import guards
from cbir_dist.indexing.base import Base, find_base
from cbir_dist.indexing.compact import compact
from cbir_dist.indexing.diff import Plan, plan_changes
from cbir_dist.indexing.extract import extract_all
from cbir_dist.indexing.job import Destination, Job
from cbir_dist.indexing.publish import publish_all
from cbir_dist.indexing.reduce import fit_model
from cbir_dist.indexing.report import Outcome, Report
from cbir_dist.indexing.request import Request
from cbir_dist.indexing.sources import with_dataframe_copy
from cbir_dist.indexing.survey import ListingLostError, Survey, survey_sources
from cbir_dist.store import Segment, Snapshot, Store, history
from cbir_dist.store.models import write_model
from cbir_dist.store.records import ModelRecord
from cbir_dist.version import __version__

if TYPE_CHECKING:
    from distributed import Client

#: The model is refitted once the changes since its fit pass this share of the images it saw.
REFIT_SHARE = 0.1
_LISTING_TRIES = 3


class Run:
    def __init__(self, client: Client, store: Store, request: Request) -> None:
        self.client, self.store, self.request = client, store, request
        self._adopt_from = sys.maxsize

    def execute(self) -> Report:
        return history.until_committed(self._attempt)

    def _attempt(self) -> Report:
        """After a lost race, the next attempt adopts the segments that this one wrote."""
        latest = history.latest_number(self.store)
        try:
            base = find_base(self.client, self.store, self.request, self._adopt_from)
            self._adopt_from = base.adopt_from
            return self._index(base)
        except (DamagedIndexError, SnapshotExpiredError):
            if history.latest_number(self.store) != latest:  # a vacuum took a file of ours
                raise history.LostRaceError from None
            if identity := self.store.identity():  # all is missing to a worker that cannot see it
                self.client.run(Destination(self.store, identity, __version__).checked)
            raise

    def _index(self, base: Base) -> Report:
        client, request = self.client, self.request
        surveys, plan, destination = self._plan(base)
        outcome = Outcome(plan.tally, surveys, base.segments)
        if destination is None:
            return outcome.report(base.number, dry_run=True)
        sources = tuple(with_dataframe_copy(self.store, s.source, request) for s in surveys)
        if not (plan.changes_rows or base.needs_commit(sources) or self._refit_due(base, 0)):
            return outcome.report(base.number)

        job = self._job(base, destination)
        written = extract_all(client, job, plan.work, base.known, plan.tally, request.progress)
        self._discard(plan)
        segments = _surviving(base, plan) + written
        outcome.left_behind = sum(
            s.live_images for s in segments if s.fingerprint != job.fingerprint
        )
        segments = [segment for segment in segments if segment.fingerprint == job.fingerprint]
        if not request.allow_removal:
            guards.check_carried_over(outcome.left_behind, plan.tally)
            guards.check_removals(sources, base.segments, plan.tally)
        guards.check_some_image(self.store, segments, plan.tally)
        refit = self._refit_due(base, outcome.changes)
        if segments == base.segments and not (refit or base.needs_commit(sources)):
            return outcome.report(base.number)  # every read failed

        segments = compact(client, job, sources, segments, {segment.folder for segment in written})
        model = (
            fit_model(client, job, segments, base.model)
            if refit
            else self._kept_model(base, outcome.changes)
        )
        model_is_new = base.model is None or model.file != base.model.file
        state = Snapshot(
            descriptor=job.descriptor.spec(),
            fingerprint=job.fingerprint,
            assets=job.assets,
            model=model,
            sources=sources,
            segments=publish_all(client, job, segments, model, model_is_new),
            decoder=base.known.decoder if plan.tally.stale else REVISION,
            oldest=base.oldest,
            adopt_from=base.number + 1,
        )
        outcome.segments = state.segments
        counts = outcome.counts() | {"refitted": int(refit)}
        snapshot = history.commit(self.store, base.number, state, "update", counts)
        return outcome.report(snapshot.number, refitted=refit)

    def _plan(self, base: Base) -> tuple[list[Survey], Plan, Destination | None]:
        client, store, request = self.client, self.store, self.request
        for _ in range(_LISTING_TRIES):
            surveys = survey_sources(client, store, base.sources, request)
            guards.check_new_sources(surveys, base.recorded_sources)
            destination = None
            if not request.dry_run:
                destination = Destination(store, store.identity() or store.claim(), __version__)
            with suppress(ListingLostError):
                size = request.partition_size
                plan = plan_changes(client, store, destination, surveys, base.known, size)
                for survey in surveys:
                    survey.pieces.clear()  # frees the workers' memory
                return surveys, plan, destination
        raise ClusterError("Workers keep dying during the listing; read their logs and try again.")

    def _job(self, base: Base, destination: Destination) -> Job:
        self.store.claim()
        recipe = base.recipe
        assets = base.assets or self.store.write_bundle("assets", recipe.assets)
        width = sum(recipe.descriptor.parts(recipe.assets).values())
        return Job(destination, base.number, recipe.descriptor, assets, recipe.fingerprint, width)

    def _discard(self, plan: Plan) -> None:
        with suppress(StorageError):  # a writer need not be allowed to delete; vacuum will
            for work in plan.work:
                self.store.delete(work.table.name)

    def _refit_due(self, base: Base, changes: int) -> bool:
        if self.request.model_from is not None:
            return False
        if base.model is None or self.request.refit == "now":
            return True
        drifted = base.model.changes + changes > REFIT_SHARE * base.model.fitted_on
        return drifted and self.request.refit == "auto" and not base.model.pinned

    def _kept_model(self, base: Base, changes: int) -> ModelRecord:
        if base.model is not None:
            return replace(base.model, changes=base.model.changes + changes)
        lender = self.request.model_from
        assert lender is not None
        fitted_on = lender.snapshot.model.fitted_on
        return replace(
            write_model(self.store, lender.model, lender.entropies, fitted_on), pinned=True
        )


def _surviving(base: Base, plan: Plan) -> list[Segment]:
    """The snapshot's segments less the deleted rows, and the adopted rows of other segments."""
    segments = list(base.segments)
    for position, rows in _by_segment(plan.tally.deleted).items():
        segments[position] = segments[position].without(rows)
    for position, rows in _by_segment(plan.adopted).items():
        leftover = base.known.segments[position]
        segments.append(leftover.without(np.setdiff1d(np.arange(leftover.rows), rows)))
    return [segment for segment in segments if segment.live_rows]


def _by_segment(addresses: Sequence[Array]) -> dict[int, Array]:
    pairs = np.concatenate([np.empty((0, 2), np.int64), *addresses])
    pairs = pairs[np.argsort(pairs[:, 0])]
    positions, starts = np.unique(pairs[:, 0], return_index=True)
    return dict(zip(positions.tolist(), np.split(pairs[:, 1], starts[1:]), strict=False))
