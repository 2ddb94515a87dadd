"""Concurrent storage requests, with timeouts, exponential backoff and a circuit breaker.

Requests run in threads that can be abandoned, because a call to a hung mount never returns.
"""

import math
import os
import random
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from cbir_dist.errors import CbirError, UsageError
from cbir_dist.locations import reason_of

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MAX_REQUESTS = 64
MAX_BYTES_IN_FLIGHT = 64 << 20
ATTEMPTS = 5
#: A throttled request is repeated for this many timeouts.
_THROTTLED_TIMEOUTS = 12
_SLOWEST_BYTES_PER_TIMEOUT = 256 << 10
#: After this many failures in a row on one host, a few probes decide whether it is down.
_FAILURES_IN_A_ROW, _PROBES = 8, 4
_FINAL = CbirError | FileNotFoundError | NotADirectoryError | PermissionError | UnicodeError


class ThrottledError(OSError):
    """Storage asks for fewer requests. That is no outage, so it uses up no attempt."""


class OutageError(OSError):
    """The circuit breaker is open. The cause is the failure that opened it."""


def timeout() -> float:
    """Seconds of silence after which a request counts as hung. The backoff scales with it."""
    text = os.environ.get("CBIR_STORAGE_TIMEOUT") or "10"
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise UsageError(f"CBIR_STORAGE_TIMEOUT is {text!r}; set it to a number of seconds.")
    return float(text)


def is_transient(outcome: object) -> bool:
    """Whether this is an error that another attempt might not meet."""
    return isinstance(outcome, Exception) and not isinstance(outcome, _FINAL)


def extend_timeout(size: int = 0, seconds: float = 0) -> None:
    """From inside a request: restart its timeout, with time to move `size` bytes, or `seconds`."""
    if request := _current.get(None):
        seconds += request.timeout * (1 + size / _SLOWEST_BYTES_PER_TIMEOUT)
        request.deadline = time.monotonic() + seconds


class _Request:
    """After a timeout several threads may be trying it. The first outcome stands."""

    def __init__(self, call: Callable[[Any], Any], item: Any, timeout: float, attempts: int):
        self.call, self.item, self.timeout, self.attempts = call, item, timeout, attempts
        self.outcomes: SimpleQueue[Any] = SimpleQueue()
        self.pending, self.deadline = True, math.inf

    def finish(self, outcome: object) -> None:
        self.pending = False
        self.outcomes.put(outcome)

    def run(self) -> None:
        _current.set(self)
        started, backoff = time.monotonic(), self.timeout / 50
        while self.pending:
            extend_timeout()
            try:
                self.finish(self.call(self.item))
            except Exception as error:
                in_time = time.monotonic() - started < _THROTTLED_TIMEOUTS * self.timeout
                self.attempts -= not (in_time and isinstance(error, ThrottledError))
                if self.attempts <= 0 or not is_transient(error):
                    self.finish(error)
                else:
                    extend_timeout(seconds=2 * backoff)
                    time.sleep(backoff * random.uniform(0.7, 1.3))
                    backoff = min(2 * backoff, self.timeout / 3)


_current: ContextVar[_Request] = ContextVar("request")


class _Pool:
    """Threads made on demand. Unlike an executor's, a hung one never blocks the exit."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[_Request | None] = SimpleQueue()
        self._idle, self._threads = threading.Semaphore(0), 0

    def submit(self, request: _Request) -> _Request:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="storage", daemon=True).start()
            self._threads += 1
        self._queue.put(request)
        return request

    def wait(self, requests: Sequence[_Request]) -> Any:
        """The first one's outcome. Meanwhile all that hang are restarted, not each in turn."""
        while True:
            try:
                return requests[0].outcomes.get(timeout=requests[0].timeout / 10)
            except Empty:
                for hung in [r for r in requests if r.pending and time.monotonic() > r.deadline]:
                    hung.attempts -= 2  # a hang costs far more time than a refusal
                    hung.deadline = math.inf
                    if hung.attempts > 0:
                        self.submit(hung)
                    else:
                        hung.finish(TimeoutError(f"no answer within {hung.timeout:g} s"))

    def close(self) -> None:
        for _ in range(self._threads):
            self._queue.put(None)

    def _work(self) -> None:
        for request in iter(self._queue.get, None):
            request.run()
            self._idle.release()


def retried(call: Callable[[], Answer], attempts: int = ATTEMPTS, timeouts: float = 1) -> Answer:
    """One request's answer, or its last error raised. It may be silent for `timeouts` timeouts."""
    with closing(_Pool()) as pool:
        request = _Request(lambda _: call(), None, timeouts * timeout(), attempts)
        outcome: Answer | Exception = pool.wait([pool.submit(request)])
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def concurrently(
    call: Callable[[Item], Answer],
    items: Sequence[Item],
    *,
    host_of: Callable[[Item], str] = lambda item: "",
    size_of: Callable[[Item], int] = lambda item: 0,
    at_once: int = MAX_REQUESTS,
) -> Iterator[Answer | Exception]:
    """`call(item)` or its last error for each item, in order, worked out ahead of the consumer.

    A call must be safe to repeat. Once a host is down, its other items fail without a request.
    """
    seconds, pool = timeout(), _Pool()
    window: deque[_Request] = deque()
    sizes: deque[int] = deque()
    failures: Counter[str] = Counter()
    down: dict[str, OutageError] = {}

    def fill_window(position: int) -> None:
        in_flight = sum(sizes)
        for item in items[position + len(window) : position + at_once]:
            size = size_of(item)
            if window and in_flight + size > MAX_BYTES_IN_FLIGHT:
                return
            in_flight += size
            sizes.append(size)
            window.append(_Request(call, item, seconds, ATTEMPTS))
            if down and host_of(item) in down:
                window[-1].finish(down[host_of(item)])
            else:
                pool.submit(window[-1])

    def check_host(host: str, position: int, error: Exception) -> None:
        """Probe items far apart, so that a run of broken files does not pass for an outage."""
        rest = [item for item in items[position:] if host_of(item) == host]
        spread = rest[:: -max(1, len(rest) // _PROBES)][:_PROBES]
        probes = [pool.submit(_Request(call, item, seconds, attempts=1)) for item in spread]
        if all(is_transient(pool.wait(probes[i:])) for i in range(len(probes))):
            down[host] = OutageError(f"storage is down ({reason_of(error)})")
            down[host].__cause__ = error
            for request in window:
                if host_of(request.item) == host:
                    request.finish(down[host])

    try:
        fill_window(0)
        for position, item in enumerate(items, 1):
            outcome = pool.wait(window)
            del window[0], sizes[0]
            if is_transient(outcome) and (host := host_of(item)) not in down:
                failures[host] += 1
                if failures[host] % min(_FAILURES_IN_A_ROW, at_once) == 0:
                    check_host(host, position, outcome)
            elif failures:
                del failures[host_of(item)]
            if len(window) <= at_once * 3 // 4:  # refill several at a time
                fill_window(position)
            yield outcome
    finally:
        for request in window:
            request.pending = False
        pool.close()
