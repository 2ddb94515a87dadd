"""Merging small segments and rewriting those with many deleted rows or an excluded one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from cbir_dist.cluster import map_tasks
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.diff import MAX_PARTITION_ROWS
from cbir_dist.sources.exclusion import excluded_paths
from cbir_dist.store import Segment, Source, Store
from cbir_dist.store.segments import read_rows, write_segment

if TYPE_CHECKING:
    from distributed import Client

#: Small segments merge four at a time with others of their size, so that a row is rewritten only
#: a few times however many updates there are.
_FAN_IN = 4
_SMALL = MAX_PARTITION_ROWS // _FAN_IN
_TOLERATED_DELETIONS = 0.15


def compact(
    client: Client, context: TaskContext, sources: Sequence[Source], segments: Sequence[Segment]
) -> list[Segment]:
    """The segments that have the run's columns, with no other column and few deleted rows."""
    wanted = context.columns
    segments = [
        replace(s, columns={n: c for n, c in s.columns.items() if wanted.get(n) == c.version})
        for s in segments
        if not s.lacks(wanted)
    ]
    alike = defaultdict(list)  # only segments with the same optional columns can merge
    for segment in segments:
        alike[segment.to_compute(wanted)].append(segment)
    groups = [group for same in alike.values() for group in choose_groups(same)]
    grouped = {segment.folder for group in groups for segment in group}
    excluding = {source.id: source for source in sources if source.exclude}
    rest = [s for s in segments if s.deleted and s.source in excluding and s.folder not in grouped]
    found = map_tasks(client, partial(holds_excluded, context.store, excluding), rest)
    groups += [[segment] for segment in compress(rest, found)]
    replaced = {segment.folder for group in groups for segment in group}
    merged = map_tasks(client, partial(merge, context), groups)
    return [segment for segment in segments if segment.folder not in replaced] + merged


def choose_groups(segments: Sequence[Segment]) -> Iterator[list[Segment]]:
    tiers = defaultdict(list)
    for segment in segments:
        size = (min(segment.live_rows, _SMALL).bit_length() + 1) // 2
        tiers[segment.source, size].append(segment)
    for tier in tiers.values():
        small = [segment for segment in tier if segment.live_rows < _SMALL]
        merging = len(small) >= _FAN_IN
        chosen = [s for s in tier if _is_sparse(s) or (merging and s.live_rows < _SMALL)]
        for group in _packed(sorted(chosen, key=lambda segment: segment.first_path)):
            if len(group) > 1 or _is_sparse(group[0]):
                yield group


def holds_excluded(store: Store, sources: Mapping[str, Source], segment: Segment) -> bool:
    """Whether a deleted row is one that the user excluded. Those must be erased, not hidden."""
    source, paths = sources[segment.source], store.read_table(segment.table, ["path"])["path"]
    return bool(excluded_paths(paths.filter(~segment.live()), source.exclude, source.root).any())


def merge(context: TaskContext, segments: Sequence[Segment]) -> Segment:
    store, lacking = context.checked_store(), segments[0].to_compute(context.columns)
    columns = {name: version for name, version in context.columns.items() if name not in lacking}
    pieces = [read_rows(store, s, np.flatnonzero(s.live()), columns) for s in segments]
    return write_segment(store, context.base, segments[0].source, columns, pieces)


def _is_sparse(segment: Segment) -> bool:
    return segment.deleted_rows > _TOLERATED_DELETIONS * segment.rows


def _packed(segments: Sequence[Segment]) -> list[list[Segment]]:
    groups: list[list[Segment]] = []
    room = 0
    for segment in segments:
        if segment.live_rows > room:
            groups.append([])
            room = MAX_PARTITION_ROWS
        groups[-1].append(segment)
        room -= segment.live_rows
    return groups
