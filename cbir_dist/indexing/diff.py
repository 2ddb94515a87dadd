"""Comparing the listing with the known rows, on the workers, and cutting the work into partitions.

Each partition is a small table in the index's scratch folder. Left in a worker's memory it could
be lost, and a second listing would cut the partitions elsewhere.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Array, Mask
from cbir_dist.cluster import gather
from cbir_dist.indexing.job import Destination
from cbir_dist.indexing.known import Known
from cbir_dist.indexing.ranges import PathRange, by_range, cut
from cbir_dist.indexing.survey import Listed, Survey
from cbir_dist.indexing.tally import Tally, equal_or_both_null, flags, row_addresses
from cbir_dist.sources.listing import FILES
from cbir_dist.store import Source, Store
from cbir_dist.store.backends import SCRATCH
from cbir_dist.store.records import Stored
from cbir_dist.store.store import new_name

if TYPE_CHECKING:
    from distributed import Client

MAX_PARTITION_ROWS = 8192
# A partition's cost is its bytes, plus a fixed amount for each file. The bounds keep a task worth
# scheduling, and a killed one cheap to repeat.
_FILE_COST, _UNKNOWN_SIZE = 30_000, 200_000
_LEAST_COST, _GREATEST_COST = 4e6, 1e9
_PARTITIONS_PER_THREAD = 4


class Work(NamedTuple):
    """One partition. Its table is `FILES`, then `copy` and the known row of each file as `old`."""

    source: Source
    table: Stored
    files: int


@dataclass
class Plan:
    tally: Tally = field(default_factory=Tally)
    work: list[Work] = field(default_factory=list)
    #: The rows taken from segments that were never committed.
    adopted: list[Array] = field(default_factory=list)

    @property
    def changes_rows(self) -> bool:
        return bool(self.work) or any(map(len, self.adopted + self.tally.deleted))


@dataclass(frozen=True)
class _Rules:
    source: Source
    unproven: list[bytes]
    unlisted_files: list[bytes]
    committed: int
    #: None in a dry run, which writes nothing.
    destination: Destination | None
    #: This range's share of the cluster's threads.
    threads: int
    partition_size: int | None


def plan_changes(
    client: Client,
    store: Store,
    destination: Destination | None,
    surveys: Sequence[Survey],
    known: Known,
    partition_size: int | None,
) -> Plan:
    threads = max(sum(client.nthreads().values()), 1)
    diffs = []
    for survey in surveys:
        source = survey.source
        ranges = cut([e for _, e in survey.pieces], [e for _, e in known.extents(source.id)])
        share = math.ceil(threads / len(ranges))
        doubts = list(survey.unproven), survey.unlisted_files()
        rules = _Rules(source, *doubts, known.committed, destination, share, partition_size)
        met = by_range(ranges, survey.pieces), known.rows_by_range(client, store, source.id, ranges)
        for paths, pieces, (read_known, shared) in zip(ranges, *met, strict=True):
            listed = [
                client.submit(partial(listed_in, paths, attempt), piece, pure=False)
                for piece, attempt in pieces
            ]
            diffs.append(
                client.submit(partial(diff, rules, read_known), shared, listed, pure=False)
            )
    plan = Plan()
    for part in gather(client, diffs):
        plan.tally.add(part.tally)
        plan.work += part.work
        plan.adopted += part.adopted
    return plan


def listed_in(paths: PathRange, attempt: str, listed: Listed) -> pa.Table:
    return paths.rows_of(listed.files(attempt))


def diff(
    rules: _Rules,
    read_known: Callable[[], pa.Table],
    more_known: list[pa.Table],
    listings: list[pa.Table],
) -> Plan:
    """Decide, for one range of paths, what to remove, adopt, copy and read."""
    files = pa.concat_tables([FILES.empty_table(), *listings])
    rows = pa.concat_tables([read_known(), *more_known])
    is_committed = pc.less(rows["segment"], rules.committed)
    committed = rows.filter(is_committed).combine_chunks()
    leftovers = rows.filter(pc.and_not(rows["current"], pc.or_(is_committed, rows["suspect"])))
    plan, source = Plan(), rules.source.id

    matches = pc.index_in(files["path"], committed["path"])
    is_missing = np.ones(len(committed), np.bool_)
    is_missing[matches.drop_null().to_numpy()] = False
    missing = committed.filter(is_missing)
    unproven = _at_or_below(missing["path"], rules.unproven)
    plan.tally.remove(source, missing.filter(~unproven))
    unseen = missing["path"].filter(unproven & flags(missing["is_image"]))
    plan.tally.counts["unseen"] = len(unseen)
    named = pc.is_in(unseen, pa.array(rules.unlisted_files, pa.binary()))
    plan.tally.failed[source] = len(unseen) - int(flags(named).sum())

    old = committed.take(matches)
    same_file = flags(pc.equal(files["token"], old["token"])) & flags(old["current"])
    same_file &= ~flags(old["suspect"])
    same_metadata = equal_or_both_null(files["metadata"], old["metadata"])
    differs = ~(same_file & (same_metadata | ~flags(old["is_image"])))
    files = files.append_column("copy", pa.array(same_file)).filter(differs)
    # A folder that is written to while it is listed can give a name twice.
    once = pc.index_in(files["path"], files["path"]).to_numpy() == np.arange(len(files))
    files, old = files.filter(once), old.filter(differs).filter(once)

    finished = leftovers.take(pc.index_in(_state(files), _state(leftovers)))
    adopt = flags(finished["row"].is_valid())
    plan.tally.replace(source, finished.filter(adopt), old.filter(adopt))
    plan.tally.counts["adopted"] = int(adopt.sum())
    plan.adopted.append(row_addresses(finished.filter(adopt)))

    files, old = files.filter(~adopt), old.filter(~adopt)
    if rules.destination is None:
        replaced = int(flags(old["is_image"]).sum())
        plan.tally.counts.update(changed=replaced, expected=len(files) - replaced)
    elif len(files):
        store = rules.destination.checked()
        files = files.append_column("old", old.to_struct_array()).sort_by("path")
        for start, stop in pairwise(_cuts(files["size"], rules)):
            table = store.write_table(new_name(SCRATCH), files[start:stop])
            plan.work.append(Work(rules.source, table, stop - start))
    return plan


def _state(rows: pa.Table) -> pa.ChunkedArray:
    """Path, token and metadata as one key. No path holds a zero byte."""
    parts = [rows[name].cast(pa.binary()) for name in ("path", "token", "metadata")]
    return pc.binary_join_element_wise(*parts, b"\0", null_handling="replace")


def _at_or_below(paths: pa.ChunkedArray, places: list[bytes]) -> Mask:
    if not places:
        return np.zeros(len(paths), np.bool_)
    lookup = set(places)

    def is_covered(path: bytes) -> bool:
        while path not in lookup and path:
            path = path.rpartition(b"/")[0]
        return path in lookup

    return np.fromiter(map(is_covered, paths.to_pylist()), np.bool_, len(paths))


def _cuts(sizes: pa.ChunkedArray, rules: _Rules) -> list[int]:
    """Boundaries of partitions of about equal cost."""
    if rules.partition_size:
        return [*range(0, len(sizes), rules.partition_size), len(sizes)]
    costs = sizes.fill_null(_UNKNOWN_SIZE).to_numpy() + _FILE_COST
    wanted = _PARTITIONS_PER_THREAD * rules.threads
    target = np.clip(costs.sum() / wanted, _LEAST_COST, _GREATEST_COST)
    filled = np.cumsum(np.maximum(costs / target, 1 / MAX_PARTITION_ROWS))
    count = math.ceil(filled[-1] - 1e-6)
    if count > rules.threads:  # or most threads would wait while the odd ones finish
        count += -count % rules.threads
    marks = np.linspace(0, filled[-1], count + 1)
    return sorted({0, *filled.searchsorted(marks[1:-1]).tolist(), len(sizes)})
