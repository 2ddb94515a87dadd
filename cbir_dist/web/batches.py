"""Dynamic batching: requests that would wait for a thread anyway are computed together."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_Function = Callable[[list[Any]], Sequence[Any]]
_Batch = list[tuple[Any, Future[Any]]]


class Batches:
    """No item waits for others to come, so a lone one is not delayed."""

    def __init__(self, pool: Executor, most: int = 64) -> None:
        self._pool, self._most, self._lock = pool, most, threading.Lock()
        #: For each function, the batch in the pool's queue that still takes items.
        self._open: dict[_Function, _Batch] = {}

    def submit(
        self, function: Callable[[list[Item]], Sequence[Result]], item: Item
    ) -> Future[Result]:
        """Equal functions share a call, which gives a result for each item or fails for all."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()  # one request cannot cancel the others' call
        with self._lock:
            batch = self._open.get(function)
            if batch is None or len(batch) == self._most:
                batch = self._open[function] = []
                self._pool.submit(self._run, function, batch)
            batch.append((item, future))
        return future

    def _run(self, function: _Function, batch: _Batch) -> None:
        with self._lock:
            if self._open.get(function) is batch:
                del self._open[function]
        try:
            results = list(zip(batch, function([item for item, _ in batch]), strict=True))
        except Exception as error:
            for _, future in batch:
                future.set_exception(error)
        else:
            for (_, future), result in results:
                future.set_result(result)
