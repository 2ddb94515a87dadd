"""Comparing the listing with the existing rows, and cutting the work into partitions.

Each partition is a small table in the index's scratch folder. Left in a worker's memory it could
be lost, and a second listing would cut the partitions elsewhere.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Mask
from cbir_dist.cluster import gather, submit, thread_count
from cbir_dist.indexing.changes import Changes, equal_or_both_null, flags, row_addresses
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.existing import cut_ranges, rows_by_range
from cbir_dist.indexing.list_sources import Piece, SourceListing, listing_in
from cbir_dist.indexing.ranges import PathRange, by_range
from cbir_dist.indexing.repeats import check_unchanged_shards, in_shards, without_repeats
from cbir_dist.indexing.request import Request
from cbir_dist.indexing.start import StartState
from cbir_dist.sources.listing import FILES, RESTING, Listing, identities
from cbir_dist.store import Source
from cbir_dist.store.backends import SCRATCH
from cbir_dist.store.records import Stored
from cbir_dist.store.store import new_name

if TYPE_CHECKING:
    from distributed import Client

MAX_PARTITION_ROWS = 8192
# A partition's cost is its bytes, plus a fixed amount for each file. The bounds keep a task worth
# scheduling, and a killed one cheap to repeat.
_FILE_COST, _UNKNOWN_SIZE = 30_000, 200_000
#: The cost of one second in a descriptor. The largest partition then takes about three minutes.
_SECOND_COST = 5e6
_LEAST_COST, _GREATEST_COST = 4e6, 1e9
_PARTITIONS_PER_THREAD = 4


class WorkItem(NamedTuple):
    """One partition's files. The table has the columns of `FILES`, and two more.

    `old` is the existing row of that path or key. `metadata_only` says that its file is the same.
    """

    source: Source
    table: Stored
    files: int


class Plan(NamedTuple):
    work: tuple[WorkItem, ...]
    changes: Changes


@dataclass(frozen=True)
class _Rules:
    context: TaskContext
    listing: SourceListing
    #: Positions in `StartState.existing`: where the snapshot's segments end, and where those that
    #: this run has written from shards begin.
    committed: int
    from_shards: int
    #: This range's share of the cluster's threads.
    threads: int
    partition_size: int | None


def diff(
    client: Client,
    context: TaskContext,
    start: StartState,
    listings: Sequence[SourceListing],
    files: Mapping[str, Sequence[Piece]],
    request: Request,
) -> Plan:
    threads = thread_count(client)
    from_shards, tasks = len(start.existing) - len(start.from_shards), []
    for listing in listings:
        source, pieces = listing.source.id, [(p, p.extent) for p in files[listing.source.id]]
        ranges = cut_ranges(client, context, start, source, [extent for _, extent in pieces])
        share = math.ceil(threads / len(ranges))
        rules = _Rules(
            context, listing, len(start.segments), from_shards, share, request.partition_size
        )
        met = by_range(ranges, pieces), rows_by_range(client, context, start, source, ranges)
        for paths, touching, (read_rows, more_rows) in zip(ranges, *met, strict=True):
            listed = [
                submit(client, listed_in, paths, p.attempt, result=p.result) for p in touching
            ]
            tasks.append(
                submit(client, diff_range, rules, read_rows, more=more_rows, listed=listed)
            )
    plans = gather(client, tasks)
    work = tuple(item for plan in plans for item in plan.work)
    return Plan(work, Changes.total([plan.changes for plan in plans]))


def listed_in(paths: PathRange, attempt: str, result: tuple[str, Listing]) -> pa.Table:
    return paths.rows_of(listing_in(result, attempt).files)


def diff_range(
    rules: _Rules, read_rows: Callable[[], pa.Table], more: list[pa.Table], listed: list[pa.Table]
) -> Plan:
    """Decide, for one range of paths, what to remove, adopt, copy and read."""
    rows, source = pa.concat_tables([read_rows(), *more]), rules.listing.source
    files, repeated = without_repeats(
        source, pa.concat_tables(listed or [_from_shards(rules, rows)])
    )
    is_committed = pc.less(rows["segment"], rules.committed)
    committed = rows.filter(is_committed).combine_chunks()
    uncommitted = rows.filter(pc.invert(is_committed))

    matches = pc.index_in(identities(files), identities(committed))
    is_missing = np.ones(len(committed), np.bool_)
    is_missing[matches.drop_null().to_numpy()] = False
    changes = [repeated, *_of_missing(rules.listing, committed.filter(is_missing))]

    old = committed.take(matches)
    check_unchanged_shards(rules.listing, files, old)
    same_file = flags(pc.equal(files["token"], old["token"])) & flags(old["current"])
    same_file &= flags(pc.equal(files["path"], old["path"])) & ~flags(old["misread"])
    same_metadata = equal_or_both_null(files["metadata"], old["metadata"])
    rests = flags(pc.equal(files["token"], RESTING))
    changes.append(Changes(stale=int((rests & flags(old["is_image"])).sum())))
    differs = ~(rests | same_file & (same_metadata | ~flags(old["is_image"])))
    files = files.append_column("metadata_only", pa.array(same_file)).filter(differs)
    old = old.filter(differs)

    adopt, adoption = _adopting(rules, files, old, uncommitted)
    changes += adoption

    files, old, work = files.filter(~adopt), old.filter(~adopt), []
    if rules.context.is_dry_run:
        replaced = int(flags(old["is_image"]).sum())
        changes.append(Changes(changed=replaced, expected=len(files) - replaced))
    elif len(files):
        store = rules.context.checked_store()
        files = files.append_column("old", old.to_struct_array()).sort_by("path")
        for first, stop in pairwise(_cuts(files["size"], rules)):
            table = store.write_table(new_name(SCRATCH), files[first:stop])
            work.append(WorkItem(source, table, stop - first))
    return Plan(tuple(work), Changes.total(changes))


def _from_shards(rules: _Rules, rows: pa.Table) -> pa.Table:
    """The rows that this run has read from shards, as a listing. They are never read as files."""
    rows = rows.filter(pc.greater_equal(rows["segment"], rules.from_shards))
    return rows.append_column("size", pa.nulls(len(rows), pa.int64())).select(FILES.names)


def _adopting(
    rules: _Rules, files: pa.Table, old: pa.Table, uncommitted: pa.Table
) -> tuple[Mask, list[Changes]]:
    """Which files have a finished row in an uncommitted segment, and the effect of taking those.

    Nearly all uncommitted rows are taken, so it is the others whose addresses go to the client.
    """
    usable = np.flatnonzero(flags(uncommitted["current"]) & ~flags(uncommitted["misread"]))
    matches = pc.index_in(_state(files), _state(uncommitted).take(usable))
    adopt, taken = flags(matches.is_valid()), usable[matches.drop_null().to_numpy()]
    is_left = np.ones(len(uncommitted), np.bool_)
    is_left[taken] = False
    source, new = rules.listing.source.id, uncommitted.take(taken)
    return adopt, [
        Changes.replacing(source, new, old.filter(adopt), rules.context.is_first_build),
        Changes(adopted=len(taken), deleted=(row_addresses(uncommitted.filter(is_left)),)),
    ]


def _of_missing(listing: SourceListing, missing: pa.Table) -> list[Changes]:
    """A row that was not listed is removed, unless the listing failed at or above it."""
    if (ids := listing.shards) is None and listing.source.folder:
        unlisted = _at_or_below(missing["path"], listing.unlisted)
    elif ids is None:  # a catalogue, in which a dead URL says nothing of those below it
        names = identities(missing) if listing.source.key else missing["path"]
        unlisted = flags(pc.is_in(names, pa.array(listing.unlisted, pa.binary())))
    else:
        missing = missing.filter(~(in_shards(missing, ids.unchanged) | ids.everything))
        unlisted = in_shards(missing, ids.failed)
        if len(listing.unlisted) > len(ids.failed):  # a folder failed, whose shards are unknown
            unlisted = ~in_shards(missing, ids.read)
            if listing.source.root:  # a path starts with its shard's
                unlisted &= _at_or_below(missing["path"], listing.unlisted)
    source = listing.source.id
    stale = missing["path"].filter(unlisted & flags(missing["is_image"]))
    named = pc.is_in(stale, pa.array(listing.failed_files(), pa.binary()))  # counted by the report
    failed = ((source, len(stale) - int(flags(named).sum())),)
    removed = Changes.removing(source, missing.filter(~unlisted))
    return [removed, Changes(stale=len(stale), failed=failed)]


def _state(rows: pa.Table) -> pa.ChunkedArray:
    """Path, key, token and metadata as one value. No path holds a zero byte."""
    parts = [rows[name].cast(pa.binary()) for name in ("path", "key", "token", "metadata")]
    return pc.binary_join_element_wise(*parts, b"\0", null_handling="replace")


def _at_or_below(paths: pa.ChunkedArray, places: Collection[bytes]) -> Mask:
    if not places:
        return np.zeros(len(paths), np.bool_)

    def is_covered(path: bytes) -> bool:
        while path not in places and path:
            path = path.rpartition(b"/")[0]
        return path in places

    return np.fromiter(map(is_covered, paths.to_pylist()), np.bool_, len(paths))


def _cuts(sizes: pa.ChunkedArray, rules: _Rules) -> list[int]:
    """Boundaries of partitions of about equal cost."""
    if rules.partition_size:
        return [*range(0, len(sizes), rules.partition_size), len(sizes)]
    file_cost = _FILE_COST + _SECOND_COST * rules.context.seconds_per_image
    costs = sizes.fill_null(_UNKNOWN_SIZE).to_numpy() + file_cost
    wanted = _PARTITIONS_PER_THREAD * rules.threads
    target = np.clip(costs.sum() / wanted, _LEAST_COST, _GREATEST_COST)
    filled = np.cumsum(np.maximum(costs / target, 1 / MAX_PARTITION_ROWS))
    count = math.ceil(filled[-1] - 1e-6)
    if count > rules.threads:  # or most threads would wait while the odd ones finish
        count += -count % rules.threads
    marks = np.linspace(0, filled[-1], count + 1)
    return sorted({0, *filled.searchsorted(marks[1:-1]).tolist(), len(sizes)})
