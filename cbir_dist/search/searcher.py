"""Searching one snapshot, in this process or on a cluster, and looking up its images."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Floats
from cbir_dist.errors import UsageError
from cbir_dist.metrics.top_k import ranks
from cbir_dist.search.hits import Hits, as_table
from cbir_dist.search.nearest import search_partitions
from cbir_dist.search.partition_cache import PARTITION_CACHE
from cbir_dist.search.search_request import SearchRequest
from cbir_dist.sources.keys import key_text
from cbir_dist.store import Partition, View
from cbir_dist.store.view import IMAGES

if TYPE_CHECKING:
    from distributed import Client

#: Bounds on one call's queries, and on the hits that it can bring back.
_QUERIES_AT_ONCE, _HITS_AT_ONCE = 1024, 1 << 20
#: With more images than this in no list, a cluster does the scanning.
_MOST_UNLISTED = 50_000


class Searcher:
    def __init__(self, view: View, client: Client | None = None, threads: int = 1) -> None:
        self.view, self._on_cluster = view, client is not None
        self._has_keys = any(source.key for source in view.snapshot.sources)
        self._here = partial(search_partitions, view, range(len(view.partitions)), threads=threads)
        self._broadcast: Callable[[SearchRequest], pa.Table] | None = None
        if client is not None:
            from cbir_dist.search.broadcast import Broadcaster

            self._broadcast = Broadcaster(client, view)

    def search(self, request: SearchRequest, excluded: Sequence[set[bytes]] = ()) -> pa.Table:
        """The hits of every query. `excluded` has, for each, the paths that it must not return."""
        return as_table(self.hits(request, excluded))

    def hits(self, request: SearchRequest, excluded: Sequence[set[bytes]] = ()) -> Hits | pa.Table:
        """Like `search`, but it makes a table only if it has to."""
        if not len(request.queries):
            return search_partitions(self.view, (), replace(request, k=1, recall=1.0))
        spare = max(map(len, excluded), default=0)
        if spare and self._has_keys:  # a path can then have several rows
            ids = self._ids_at(set().union(*excluded))
            spare = max(sum(len(ids.get(path, ())) for path in paths) for paths in excluded)
        k = min(request.k + spare, self.view.images)
        step = max(min(_QUERIES_AT_ONCE, _HITS_AT_ONCE // k), 1)
        run = self._here if self._broadcast is None or self._is_light(request) else self._broadcast
        if k == request.k and not spare and len(request.queries) <= step:
            return run(request)
        batches = []
        for start in range(0, len(request.queries), step):
            queries = request.queries[start : start + step]
            hits = as_table(run(replace(request, queries=queries, k=k)))
            if start:
                position = hits.schema.get_field_index("query")
                hits = hits.set_column(position, "query", pc.add(hits["query"], start))
            batches.append(_without(hits, excluded, request.k) if spare else hits)
        return pa.concat_tables(batches)

    def _is_light(self, request: SearchRequest) -> bool:
        """A few lists cost less than a round trip. A filter needs the rows that workers have."""
        is_probed = request.is_approximate and self.view.unlisted <= _MOST_UNLISTED
        return is_probed and request.row_filter.allows_all

    def rows(self, ids: Sequence[int]) -> pa.Table:
        """The stored rows of images, in the order given."""
        session = PARTITION_CACHE.session()
        rows = [session.table(partition).slice(row, 1) for partition, row in map(self._locate, ids)]
        return pa.concat_tables(rows) if rows else IMAGES.empty_table()

    def vectors(self, ids: Sequence[int]) -> Floats:
        """The search vectors of images, in the order given."""
        wanted = defaultdict(list)
        for place, (partition, row) in enumerate(map(self._locate, ids)):
            wanted[partition].append((place, row))
        session = PARTITION_CACHE.session()
        vectors = np.empty((len(ids), self.view.record.model.dimensions), np.float32)
        for partition, pairs in wanted.items():
            places, rows = np.array(pairs).T
            if self._on_cluster:  # a worker has the partition in memory, so read only these rows
                vectors[places] = partition.vectors(rows)
            else:
                vectors[places] = self.view.metric.vectors(session.block(partition), rows.copy())
        return vectors

    def ids(self, paths: Sequence[str]) -> list[int]:
        """The ids of images by absolute path. Of the rows that share a path, the first."""
        found = self._ids_at(set(map(os.fsencode, paths)))
        for path in paths:
            if os.fsencode(path) not in found:
                raise UsageError(f"{path} is not in the index; query with the file itself.")
        return [found[os.fsencode(path)][0] for path in paths]

    def ids_by_key(self, keys: Sequence[object]) -> list[int]:
        if not self._has_keys:
            raise UsageError("The index has no keys; run `cbir update INDEX --key COLUMN`.")
        texts = [os.fsencode(key_text(key)) for key in keys]
        found, wanted, session = defaultdict(list), sorted(set(texts)), PARTITION_CACHE.session()
        for partition in self.view.partitions:
            if possible := partition.may_hold_keys(wanted):
                for text, row in partition.rows_with(session.keys(partition)["key"], possible):
                    found[text].append(partition.first_id + row)
        for key, text in zip(keys, texts, strict=True):
            if not found[text]:
                raise UsageError(f"No image has the key {key!r}; check it, or update the index.")
            if len(found[text]) > 1:
                raise UsageError(f"Several sources have the key {key!r}; find it by its path.")
        return [found[text][0] for text in texts]

    def _ids_at(self, paths: set[bytes]) -> dict[bytes, list[int]]:
        wanted, session, found = sorted(paths), PARTITION_CACHE.session(), defaultdict(list)
        for partition in self.view.partitions:
            if possible := partition.may_hold(wanted):
                for path, row in partition.rows_with(session.table(partition)["path"], possible):
                    found[path].append(partition.first_id + row)
        return dict(found)

    def _locate(self, image_id: int) -> tuple[Partition, int]:
        partitions = self.view.partitions
        partition = partitions[bisect_right(partitions, image_id, key=lambda p: p.first_id) - 1]
        row = image_id - partition.first_id
        if not (0 <= row < partition.segment.images and partition.live[row]):
            raise UsageError(f"Snapshot {self.view.snapshot.number} has no image {image_id}.")
        return partition, row


def _without(hits: pa.Table, excluded: Sequence[set[bytes]], k: int) -> pa.Table:
    pairs = zip(hits["query"].to_pylist(), hits["path"].to_pylist(), strict=True)
    hits = hits.filter(np.array([path not in excluded[query] for query, path in pairs], np.bool_))
    return hits.filter(ranks(hits["query"].to_numpy()) < k)
