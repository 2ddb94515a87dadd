"""Waiting for tasks without waiting for ever, and reducing their results in a tree."""

from __future__ import annotations

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from cbir_dist.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")
Item = TypeVar("Item")
_FAN_IN = 8
_POLL_SECONDS = 2
#: `map_reduce` gives a task several items, once that leaves enough tasks for each thread.
_TASKS_PER_THREAD, _MOST_ITEMS_PER_TASK = 4, 16


class WorkerWatch:
    """Gives up on a cluster that has had no worker for `cbir.worker-timeout` (Dask's config)."""

    def __init__(self, default_timeout: str) -> None:
        self._default_timeout = default_timeout
        self._empty_since: float | None = None

    def saw(self, workers: int) -> None:
        if workers:
            self._empty_since = None
            return
        import dask
        from dask.utils import parse_timedelta

        timeout = dask.config.get("cbir.worker-timeout", self._default_timeout)
        if self._empty_since is None:
            self._empty_since = time.monotonic()
            logging.getLogger("cbir_dist").warning("Waiting up to %s for a Dask worker.", timeout)
        elif time.monotonic() - self._empty_since > parse_timedelta(timeout):
            raise ClusterError(
                f"The Dask cluster has had no worker for {timeout}; start one, "
                "or allow longer with DASK_CBIR__WORKER_TIMEOUT."
            )


def thread_count(client: Client) -> int:
    """At least 1, although an adaptive cluster may have no worker just now."""
    return max(sum(client.nthreads().values()), 1)


def completed(client: Client, futures: list[Future[Any]]) -> Iterator[Future[Any]]:
    """Futures as they finish or fail. The caller may append to the list meanwhile."""
    finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    watched = yielded = 0
    try:
        while yielded < len(futures):
            for future in futures[watched:]:
                future.add_done_callback(finished.put)
            watched = len(futures)
            future = _wait(client, finished)
            yielded += 1
            yield future
    finally:
        if yielded < len(futures) and client.scheduler is not None:
            client.cancel(futures)


def submit(client: Client, task: Callable[..., T], *arguments: Any, **futures: Any) -> Future[T]:
    """Submit one task. Pass futures as keywords: Dask neither searches nor hashes `arguments`."""
    return client.submit(partial(task, *arguments), pure=False, **futures)


def map_tasks(client: Client, task: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
    """A task for each item, and their results in order."""
    return gather(client, [submit(client, task, item) for item in items])


def gather(client: Client, futures: Iterable[Future[T]]) -> list[T]:
    """Results in order, or the first error as soon as there is one."""
    futures = list(futures)
    wait(client, futures)
    return fetch(client, futures)


def wait(client: Client, futures: list[Future[Any]]) -> None:
    """Until all have finished, or one has failed. The results stay on the workers."""
    for future in completed(client, futures):
        if future.status != "finished":
            future.result()


def fetch(client: Client, futures: list[Future[T]]) -> list[T]:
    """Download the results of completed futures.

    Plain `client.gather` waits for ever if the last worker dies while it holds one of them.
    """
    outcomes: queue.SimpleQueue[list[T] | BaseException] = queue.SimpleQueue()

    def download() -> None:
        try:
            outcomes.put(client.gather(futures))
        except BaseException as error:
            outcomes.put(error)

    threading.Thread(target=download, daemon=True).start()
    if isinstance(outcome := _wait(client, outcomes), BaseException):
        raise outcome
    return outcome


def _wait(client: Client, outcomes: queue.SimpleQueue[T]) -> T:
    watch = WorkerWatch("30 minutes")  # a batch queue can be slow to start workers
    while True:
        with suppress(queue.Empty):
            return outcomes.get(timeout=_POLL_SECONDS)
        if client.scheduler is not None:  # without a scheduler, Dask cancels the futures itself
            watch.saw(len(client.nthreads()))


def tree_reduce(
    client: Client, merge: Callable[[list[T]], T], futures: Sequence[Future[T]]
) -> Future[T]:
    """Merge results on the workers, a few at a time."""
    while len(futures) > 1:
        groups = [list(futures[i : i + _FAN_IN]) for i in range(0, len(futures), _FAN_IN)]
        futures = client.map(merge, groups, pure=False)
    return futures[0]


def map_reduce(
    client: Client, task: Callable[[Item], T], merge: Callable[[list[T]], T], items: Sequence[Item]
) -> Future[T]:
    """`task` for each item, with the results merged in order on the workers."""
    step = min(len(items) // (_TASKS_PER_THREAD * thread_count(client)), _MOST_ITEMS_PER_TASK) or 1
    groups = (items[start : start + step] for start in range(0, len(items), step))
    return tree_reduce(client, merge, [submit(client, _merged, task, merge, g) for g in groups])


def _merged(task: Callable[[Item], T], merge: Callable[[list[T]], T], items: Sequence[Item]) -> T:
    return merge(list(map(task, items)))
