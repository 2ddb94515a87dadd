"""Dynamic batching: requests that come while one is computed are then computed together."""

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
        #: The items that wait, for each function that has a call queued or running.
        self._waiting: dict[_Function, _Batch] = {}

    def submit(
        self, function: Callable[[list[Item]], Sequence[Result]], item: Item
    ) -> Future[Result]:
        """Equal functions share a call, which gives a result for each item or fails for all."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()  # one request cannot cancel the others' call
        with self._lock:
            if function not in self._waiting:
                self._pool.submit(self._run, function)
            self._waiting.setdefault(function, []).append((item, future))
        return future

    def _run(self, function: _Function) -> None:
        with self._lock:
            batch = self._waiting[function][: self._most]
            del self._waiting[function][: self._most]
        try:
            results = list(zip(batch, function([item for item, _ in batch]), strict=True))
        except Exception as error:
            for _, future in batch:
                future.set_exception(error)
        else:
            for (_, future), result in results:
                future.set_result(result)
        with self._lock:
            if self._waiting[function]:  # at the back of the queue, so that others get a turn
                self._pool.submit(self._run, function)
            else:
                del self._waiting[function]
