"""Scanning partitions whole, on one thread or several."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from cbir_dist.metrics import Candidates
from cbir_dist.metrics.blocks import BlockTable
from cbir_dist.metrics.top_k import TopKBuffer
from cbir_dist.search.partition_cache import CacheSession
from cbir_dist.search.search_request import SearchRequest
from cbir_dist.store import View
from cbir_dist.threads import thread_pool

#: Below this many distances, handing work to another thread costs more than it saves.
_LEAST_PER_THREAD = 50_000


def scan_partitions(
    view: View, share: Sequence[int], request: SearchRequest, threads: int, session: CacheSession
) -> Candidates:
    """Block numbers are places in `view.partitions`.

    The first search goes from partition to partition, so that they can stream. If all stay in
    memory, later ones with the same filter scan one table of them.
    """
    key = request.row_filter.plan_key("blocks", view, share)
    whole: BlockTable | None = session.plan(key)
    loaded: list[BlockTable] = []

    def streamed(positions: Iterable[int]) -> Iterator[BlockTable]:
        for position in positions:
            allowed = request.row_filter.allowed(view.partitions[position], session)
            if allowed is None or allowed.any():
                block = session.block(view.partitions[position])
                yield (table := view.metric.table(position, block, allowed))
                if not session.is_crowded:
                    loaded.append(table)

    def scan(part: int) -> Candidates:
        best = TopKBuffer(len(request.queries), request.k, request.max_distance)
        tables = [whole.share(part, threads)] if whole else streamed(share[part::threads])
        view.metric.scan(request.queries, tables, best)
        return best.candidates()

    rows = whole.rows if whole else view.images * len(share) // max(len(view.partitions), 1)
    threads = max(min(threads, len(share), len(request.queries) * rows // _LEAST_PER_THREAD), 1)
    found = on_threads(scan, threads)
    if loaded:
        session.keep_plan(key, BlockTable.joined(loaded))
    return found


def on_threads(find: Callable[[int], Candidates], threads: int) -> Candidates:
    """All that each of so many threads finds, given its number. The caller's is one of them."""
    if threads == 1:
        return find(0)
    others = [thread_pool(threads).submit(find, part) for part in range(1, threads)]
    return joined([find(0), *(other.result() for other in others)])


def joined(parts: Sequence[Candidates]) -> Candidates:
    found = Candidates(*map(np.concatenate, zip(*parts, strict=True)))
    return found.take(np.lexsort((found.distance, found.query)))
