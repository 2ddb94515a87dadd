"""The nearest images in some partitions: a worker's share, or all of them in one process."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Array, Floats, Mask
from cbir_dist.cluster.threads import thread_pool
from cbir_dist.metrics import Block, Candidates, Metric
from cbir_dist.search.partition_cache import PARTITION_CACHE, CacheSession
from cbir_dist.search.row_filter import RowFilter
from cbir_dist.store import Partition
from cbir_dist.store.view import IMAGES

#: Below this many distances, handing work to another thread costs more than it saves.
_LEAST_PER_THREAD = 50_000


@dataclass(frozen=True, eq=False)
class SearchRequest:
    """A top-k search. Its answer is a table of `query`, `distance` and `columns`."""

    queries: Floats = field(repr=False)
    k: int
    max_distance: float = float("inf")
    row_filter: RowFilter = field(default_factory=RowFilter)
    #: Of `IMAGES`; they must include `path`, which orders ties.
    columns: tuple[str, ...] = tuple(IMAGES.names)


def search_partitions(
    metric: Metric, partitions: Sequence[Partition], request: SearchRequest, threads: int = 1
) -> pa.Table:
    """Each query's k nearest images, in the order of query, distance and path."""
    session = PARTITION_CACHE.session()

    def nearest(share: range) -> Candidates:
        def blocks() -> Iterator[tuple[Block, Mask | None]]:
            for position in share:
                allowed = request.row_filter.allowed(partitions[position], session)
                if allowed is None or allowed.any():
                    scanned.append(position)
                    yield session.block(partitions[position]), allowed

        scanned: list[int] = []
        found = metric.nearest(request.queries, blocks(), request.k, request.max_distance)
        return found._replace(block=np.array(scanned, np.int64)[found.block])

    if threads > 1:
        distances = len(request.queries) * sum(partition.segment.images for partition in partitions)
        threads = min(threads, len(partitions), distances // _LEAST_PER_THREAD)
    if threads > 1:
        shares = [range(start, len(partitions), threads) for start in range(threads)]
        found = _trimmed(list(thread_pool(threads).map(nearest, shares)), request.k)
    else:
        found = nearest(range(len(partitions)))
    return first_k(_with_rows(found, partitions, request.columns, session), request.k)


def first_k(hits: pa.Table, k: int) -> pa.Table:
    names = ("query", "distance", "path", "metadata")  # rows that share a path differ in their key
    keys = [(name, "ascending") for name in names if name in hits.column_names]
    order = pc.sort_indices(hits, keys).to_numpy()
    return hits.take(order[ranks(hits["query"].to_numpy()[order]) < k])


def ranks(queries: Array) -> Array:
    """Each hit's place, from 0, among its query's. `queries` is sorted."""
    places: Array = np.arange(len(queries)) - np.searchsorted(queries, queries)
    return places


def _trimmed(parts: Sequence[Candidates], k: int) -> Candidates:
    """Several threads' candidates, without those beyond the k-th distance. Ties stay."""
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.lexsort((columns[3], columns[0]))
    found = Candidates(*(column[order] for column in columns))
    kth = np.arange(len(order)) - np.maximum(ranks(found.query) - (k - 1), 0)
    return Candidates(*(column[found.distance <= found.distance[kth]] for column in found))


def _with_rows(
    found: Candidates,
    partitions: Sequence[Partition],
    columns: Sequence[str],
    session: CacheSession,
) -> pa.Table:
    order = np.argsort(found.block, kind="stable")
    blocks, rows = found.block[order], found.row[order]
    edges = np.flatnonzero(np.diff(blocks, prepend=-1, append=-1)).tolist()
    pieces = []
    for start, stop in pairwise(edges):
        table = session.table(partitions[blocks[start]])
        if len(columns) < table.num_columns:
            table = table.select(columns)
        # A slice costs a tenth of a take, and most partitions hold one hit of a lone query.
        pieces.append(
            table.slice(rows[start], 1) if stop - start == 1 else table.take(rows[start:stop])
        )
    hits = pa.concat_tables(pieces or [IMAGES.empty_table().select(columns)])
    hits = hits.append_column("query", pa.array(found.query[order].astype(np.int64)))
    return hits.append_column("distance", pa.array(found.distance[order]))
