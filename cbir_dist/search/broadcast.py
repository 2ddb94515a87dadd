"""A search on a cluster (scatter and gather): one call to each worker, outside Dask's queue."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from cbir_dist.cluster.connect import check_workers, cluster_errors, version_mismatch
from cbir_dist.cluster.limits import limits_of
from cbir_dist.cluster.tasks import WorkerWatch
from cbir_dist.errors import CbirError, ClusterError
from cbir_dist.search.hits import as_table, merged
from cbir_dist.search.nearest import search_partitions
from cbir_dist.search.partition_cache import PARTITION_CACHE
from cbir_dist.search.search_request import SearchRequest
from cbir_dist.store import Partition, Store, View
from cbir_dist.store.view import cached_view
from cbir_dist.version import __version__

if TYPE_CHECKING:
    from distributed import Client

#: Positions in `View.partitions`, by worker address.
Shares = dict[str, list[int]]
_ROUNDS = 8
_SLACK = 1.05


@dataclass(frozen=True)
class _Call:
    store: Store
    snapshot: int
    run: str
    using: str
    version: str
    request: SearchRequest
    shares: Shares


class Broadcaster:
    """Asks a client's workers, and asks again elsewhere for the share of any that is lost."""

    def __init__(self, client: Client, view: View) -> None:
        self._client, self._view = client, view
        self._shares: Shares = {}

    def __call__(self, request: SearchRequest) -> pa.Table:
        with cluster_errors(self._client):
            answers = self._ask_until_covered(request)
        return answers[0] if len(answers) == 1 else merged(answers, request.k)

    def _ask_until_covered(self, request: SearchRequest) -> list[pa.Table]:
        view, answers = self._view, []
        shares = self._shares or self._share_out(self._workers())
        for _ in range(_ROUNDS):
            call = _Call(
                view.store,
                view.snapshot.number,
                view.snapshot.run,
                view.record.name,
                __version__,
                request,
                shares,
            )
            replies = self._client.run(_answer, call, on_error="return")
            alive = {w: self._checked(r) for w, r in replies.items() if not isinstance(r, OSError)}
            answers += [answer for answer in alive.values() if answer is not None]
            missing = [p for worker, share in shares.items() if worker not in alive for p in share]
            if alive.keys() != self._shares.keys():
                self._share_out(list(alive) or self._workers())
            if not missing:
                return answers
            shares = assign(view.partitions, missing, list(self._shares))
        raise ClusterError("Workers keep dying during the query; read their logs and try again.")

    def _checked(self, reply: Any) -> pa.Table | None:
        if isinstance(reply, Exception):
            if not isinstance(reply, CbirError):
                check_workers(self._client)
            raise reply
        return reply

    def _workers(self) -> list[str]:
        watch = WorkerWatch("60 seconds")
        while not (workers := list(self._client.nthreads())):
            watch.saw(0)
            time.sleep(0.1)
        return workers

    def _share_out(self, workers: list[str]) -> Shares:
        self._shares = assign(self._view.partitions, range(len(self._view.partitions)), workers)
        return self._shares


def assign(partitions: Sequence[Partition], positions: Sequence[int], workers: list[str]) -> Shares:
    """Rendezvous hashing with a cap on load.

    Every client arrives at the same shares, so they use one cached copy, and few partitions
    change hands when a worker or a segment comes or goes.
    """
    workers = sorted(workers)
    seeds = np.array([xxh3_64_intdigest(worker.encode()) for worker in workers], np.uint64)
    sizes = {position: partitions[position].segment.images for position in positions}
    cap = math.ceil(_SLACK * sum(sizes.values()) / len(workers))
    loads = np.zeros(len(workers), np.int64)
    shares: Shares = {worker: [] for worker in workers}
    for position, size in sizes.items():
        key = np.uint64(xxh3_64_intdigest(partitions[position].segment.folder.encode()))
        scores = (seeds ^ key) * np.uint64(0x9E3779B97F4A7C15)
        fits = loads + size <= cap
        chosen = np.argmax(scores * fits) if fits.any() else np.argmin(loads)
        loads[chosen] += size
        shares[workers[chosen]].append(position)
    return shares


async def _answer(call: _Call, dask_worker: Any) -> pa.Table | CbirError | None:
    """Runs on a worker's event loop, so it need not wait behind tasks, and must not block."""
    if call.version != __version__:
        return version_mismatch(dask_worker.address, __version__, call.version)
    if not (share := call.shares.get(dask_worker.address)):
        return None
    PARTITION_CACHE.fit_worker(dask_worker)
    try:
        return await asyncio.to_thread(_search_share, call, share, limits_of(dask_worker).threads)
    except CbirError as error:
        return error


def _search_share(call: _Call, share: list[int], threads: int) -> pa.Table:
    view = cached_view(call.store, call.snapshot, call.run, call.using)
    return as_table(search_partitions(view, tuple(share), call.request, threads))
