"""Merging small segments and rewriting those with many deleted rows or an excluded one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from cbir_dist.cluster import gather
from cbir_dist.indexing.diff import MAX_PARTITION_ROWS
from cbir_dist.indexing.job import Job
from cbir_dist.sources.exclusion import excluded_paths
from cbir_dist.store import Segment, Source
from cbir_dist.store.segments import read_rows, write_segment

if TYPE_CHECKING:
    from distributed import Client

#: Small segments merge four at a time with others of their size, so that a row is rewritten only
#: a few times however many updates there are.
_FAN_IN = 4
_SMALL = MAX_PARTITION_ROWS // _FAN_IN
_TOLERATED_DELETIONS = 0.15


def compact(
    client: Client,
    job: Job,
    sources: Sequence[Source],
    segments: Sequence[Segment],
    fresh: Collection[str],
) -> list[Segment]:
    """Segments in `fresh` were just written, and are left alone."""
    groups = list(choose_groups([s for s in segments if s.folder not in fresh]))
    grouped = {segment.folder for group in groups for segment in group}
    excluding = {source.id: source for source in sources if source.exclude}
    suspects = [
        s for s in segments if s.deleted and s.source in excluding and s.folder not in grouped
    ]
    checks = [partial(holds_excluded, job, excluding[s.source], s) for s in suspects]
    found = gather(client, [client.submit(check, pure=False) for check in checks])
    groups += [[segment] for segment in compress(suspects, found)]
    merged = [client.submit(partial(merge, job, group), pure=False) for group in groups]
    replaced = {segment.folder for group in groups for segment in group}
    return [s for s in segments if s.folder not in replaced] + gather(client, merged)


def choose_groups(segments: Sequence[Segment]) -> Iterator[list[Segment]]:
    tiers = defaultdict(list)
    for segment in segments:
        tiers[segment.source, (min(segment.live_rows, _SMALL).bit_length() + 1) // 2].append(
            segment
        )
    for tier in tiers.values():
        small = [segment for segment in tier if segment.live_rows < _SMALL]
        merging = len(small) >= _FAN_IN
        chosen = [s for s in tier if _is_sparse(s) or (merging and s.live_rows < _SMALL)]
        for group in _packed(sorted(chosen, key=lambda segment: segment.first_path)):
            if len(group) > 1 or _is_sparse(group[0]):
                yield group


def holds_excluded(job: Job, source: Source, segment: Segment) -> bool:
    """What the user has excluded must leave the files, and not only be marked as deleted."""
    deleted = job.destination.store.read_table(segment.table, ["path"]).filter(~segment.live())
    return bool(excluded_paths(deleted["path"], source.exclude, source.root).any())


def merge(job: Job, segments: Sequence[Segment]) -> Segment:
    store = job.destination.checked()
    pieces = [read_rows(store, segment, np.flatnonzero(segment.live())) for segment in segments]
    return write_segment(store, job.base, segments[0].source, job.fingerprint, pieces)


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
