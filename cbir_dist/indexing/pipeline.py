"""One indexing run, from listing the sources to committing a snapshot.

Each stage has a module of its own, runs its tasks on the workers and returns a frozen value.
Listings, pixels and features stay on the workers; the client sees counts and file records.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from cbir_dist.errors import ClusterError, DamagedIndexError, SnapshotExpiredError
from cbir_dist.indexing.changes import Changes
from cbir_dist.indexing.checks import check_safe_to_commit
from cbir_dist.indexing.commit import commit, is_unchanged, surviving
from cbir_dist.indexing.compact import compact
from cbir_dist.indexing.context import TaskContext, open_for_writing
from cbir_dist.indexing.diff import diff
from cbir_dist.indexing.extract import extract_all
from cbir_dist.indexing.fit import fit_where_due
from cbir_dist.indexing.list_sources import ListingLostError, ShardsFoundError, list_sources
from cbir_dist.indexing.lists.upkeep import check_can_have_lists, update_layers
from cbir_dist.indexing.read_shards import read_shards
from cbir_dist.indexing.recorded_sources import sources_to_record
from cbir_dist.indexing.report import Report, all_failures, report
from cbir_dist.indexing.request import Request
from cbir_dist.indexing.start import StartState, load_head
from cbir_dist.indexing.transform import transform_all
from cbir_dist.store import Store, history
from cbir_dist.store.failures import write_failures

if TYPE_CHECKING:
    from distributed import Client

_LISTING_TRIES = 3


def update(client: Client, store: Store, start: StartState, request: Request) -> Report:
    check_can_have_lists(start, request)
    listings, files = list_sources(client, store, start, request)
    context = open_for_writing(store, start, request)
    start, listings, files, read = read_shards(client, context, start, listings, files, request)
    plan = diff(client, context, start, listings, files, request)
    del files  # frees the workers' memory
    if request.dry_run:
        return report(start, listings, plan.changes, surviving(start, plan.changes), None)

    new = extract_all(client, context, start, plan, request.progress)  # read, decode, describe
    changes = Changes.total([read, plan.changes, new.changes])
    kept = surviving(start, changes)
    check_safe_to_commit(context, start, kept, new.segments, changes, request)
    sources = sources_to_record(store, [listing.source for listing in listings], request)
    failures = write_failures(store, start.failures, all_failures(listings, changes))
    if failures == start.failures and is_unchanged(start, sources, kept + new.segments, request):
        return report(start, listings, changes, kept, start.head)

    segments = compact(client, context, sources, kept) + new.segments
    descriptors = fit_where_due(client, context, segments, changes, request)  # the tree reduction
    segments = transform_all(client, context, segments, descriptors)
    segments, layers = update_layers(
        client, context, start, sources, segments, descriptors, request
    )
    snapshot = commit(
        context, start, sources, segments, descriptors, layers, failures, listings, changes
    )
    return report(start, listings, changes, segments, snapshot)


def run(client: Client, store: Store, request: Request) -> Report:
    """`update`, started again if it loses a listing or the race to commit.

    A later attempt adopts the segments that an earlier one wrote.
    """
    starts: list[int] = []

    def attempt(latest: int) -> Report:
        nonlocal request
        try:
            for _ in range(_LISTING_TRIES + len(request.sources)):
                start = load_head(client, store, request, min(starts, default=latest))
                starts.append(start.adopt_from)
                try:
                    return update(client, store, start, request)
                except ListingLostError:
                    continue
                except ShardsFoundError as found:
                    formats = request.found_formats | dict([found.args])
                    request = replace(request, found_formats=formats)
        except (DamagedIndexError, SnapshotExpiredError):
            if identity := store.identity():  # a worker may not see the index at all
                client.run(TaskContext(store, identity).checked_store)
            raise
        raise ClusterError("Workers keep dying during the listing; read their logs and try again.")

    return history.until_committed(store, attempt)
