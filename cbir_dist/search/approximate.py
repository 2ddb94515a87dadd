"""Approximate search: the inverted lists near each query, and exact scans of whatever is left.

Left are the segments that no layer holds yet, and those of a layer in which a filter allows few.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cbir_dist.arrays import Array, Floats, Mask
from cbir_dist.errors import DamagedIndexError
from cbir_dist.metrics import Candidates
from cbir_dist.metrics.base import read_only
from cbir_dist.metrics.blocks import address_of
from cbir_dist.metrics.list_scan import scan_lists
from cbir_dist.metrics.reach import TRIAL_K
from cbir_dist.metrics.top_k import TopKBuffer
from cbir_dist.search.exact import joined, on_threads, scan_partitions
from cbir_dist.search.partition_cache import CacheSession
from cbir_dist.search.resident_layer import ResidentLayer
from cbir_dist.search.row_filter import RowFilter
from cbir_dist.search.search_request import SearchRequest
from cbir_dist.store import View

#: A filter is narrow if it allows at most this share of a layer.
_NARROW = 0.01
_LEAST_PER_THREAD = 8


class _Probed(NamedTuple):
    layer: ResidentLayer
    #: As `scan_lists` takes them, and the masks that they point to.
    members: Array
    masks: list[Mask | None]
    is_filtered: bool


class _Plan(NamedTuple):
    #: The largest first, as it gives the best cutoff for the others.
    probed: list[_Probed]
    scanned: tuple[int, ...]


def probe_lists(
    view: View, share: Sequence[int], request: SearchRequest, threads: int, session: CacheSession
) -> Candidates:
    """Like `scan_partitions`, with the request's recall."""
    key, count = request.row_filter.plan_key("lists", view, share), len(request.queries)
    threads = max(min(threads, count // _LEAST_PER_THREAD), 1)

    def probe(part: int) -> Candidates:
        start, stop = count * part // threads, count * (part + 1) // threads
        found = _probe(plan.probed, read_only(request.queries[start:stop], np.float32), request)
        return found._replace(query=found.query + start) if start else found

    try:
        if (plan := session.plan(key)) is None:
            session.keep_plan(key, plan := _plan(view, share, request.row_filter, session))
        found = on_threads(probe, threads)
    except DamagedIndexError:
        with view.reading():  # entered only now, as that takes a share of a query's time
            raise
    if request.max_distance < np.inf:
        found = found.take(np.flatnonzero(found.distance <= np.float64(request.max_distance)))
    if plan.scanned:
        found = joined([found, scan_partitions(view, plan.scanned, request, threads, session)])
    return found


def _plan(view: View, share: Sequence[int], row_filter: RowFilter, session: CacheSession) -> _Plan:
    probed, scanned, own = [], [], set(share)
    for layer, numbers in view.layers.items():
        positions = [position for position in numbers if position in own]
        masks = [row_filter.allowed(view.partitions[position], session) for position in positions]
        allowed = sum(
            view.partitions[position].segment.images if mask is None else np.count_nonzero(mask)
            for position, mask in zip(positions, masks, strict=True)
        )
        if layer is None or allowed <= _NARROW * layer.rows:
            scanned += positions
            continue
        members = np.tile(np.array([-1, 0], np.int64), (layer.members, 1))
        for position, mask in zip(positions, masks, strict=True):
            members[numbers[position]] = position, address_of(mask)
        resident = ResidentLayer.of(view.store, layer, session)
        probed.append(_Probed(resident, members, masks, bool(allowed < layer.rows)))
    return _Plan(sorted(probed, key=lambda each: -len(each.layer.sizes)), tuple(scanned))


def _probe(probed: Sequence[_Probed], queries: Floats, request: SearchRequest) -> Candidates:
    """`max_distance` is left to the caller: the reach was calibrated for the k-th distance."""
    best = TopKBuffer(len(queries), max(request.k, TRIAL_K))
    for layer, members, _, is_filtered in probed:
        reach = layer.reach(request.recall, is_filtered or request.k > 2 * TRIAL_K)
        scan_lists(queries, layer, members, reach, best)
    return best.candidates()
