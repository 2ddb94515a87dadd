"""Many storage requests at once: answers in order, retries, and no endless wait."""

import os
import queue
import random
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from cbir_dist.errors import CbirError, UsageError
from cbir_dist.locations import reason_of

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MAX_REQUESTS = 64
MAX_BYTES_IN_FLIGHT = 64 << 20
ATTEMPTS = 5
#: After this many requests in a row have used up their attempts, the host may be down.
_SUSPICIOUS_FAILURES = 8
_PROBES = 4
_SLOWEST_BYTES_PER_TIMEOUT = 256 << 10
_SET_UP_SECONDS = 120
_IDLE_THREAD_SECONDS = 30
_FINAL_ERRORS = (
    CbirError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
    UnicodeError,
)


def timeout() -> float:
    """Seconds of silence after which a request counts as hung. Back-off scales with it."""
    text = os.environ.get("CBIR_STORAGE_TIMEOUT") or "10"
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise UsageError(f"CBIR_STORAGE_TIMEOUT is {text!r}; set it to a number of seconds.")
    return float(text)


def is_transient(outcome: object) -> bool:
    """Whether this is an error that another attempt might not meet."""
    return isinstance(outcome, Exception) and not isinstance(outcome, _FINAL_ERRORS)


def overlapped(
    request: Callable[[Item], Answer],
    items: Sequence[Item],
    *,
    host_of: Callable[[Item], str] = lambda item: "",
    size_of: Callable[[Item], int] = lambda item: 0,
) -> Iterator[Answer | Exception]:
    """`request(item)` or its last error for each item, worked out ahead of the consumer.

    A request must be safe to repeat, as one that hangs is left to itself and made again. Once a
    host is plainly down, its other items fail without a request.
    """
    patience = timeout()
    window: deque[tuple[_Job[Item, Answer], int]] = deque()
    failures: Counter[str] = Counter()
    down: dict[str, Exception] = {}
    started = in_flight = 0
    try:
        for position, item in enumerate(items):
            while started < len(items) and len(window) < MAX_REQUESTS:
                size = size_of(items[started])
                if window and in_flight + size > MAX_BYTES_IN_FLIGHT:
                    break
                job = _Job(request, items[started], patience, ATTEMPTS)
                if down and host_of(job.item) in down:
                    job.settle(down[host_of(job.item)])
                else:
                    _threads.run(job)
                window.append((job, size))
                started, in_flight = started + 1, in_flight + size
            outcome = window[0][0].wait(lambda: [job for job, _ in window])
            in_flight -= window.popleft()[1]
            if isinstance(outcome, Exception) and is_transient(outcome):
                host = host_of(item)
                failures[host] += 1
                if failures[host] == _SUSPICIOUS_FAILURES and host not in down:
                    rest = [other for other in items[position + 1 :] if host_of(other) == host]
                    if not _any_answers(request, rest, patience):
                        down[host] = OSError(f"storage is down ({reason_of(outcome)})")
                        for job, _ in window:
                            if host_of(job.item) == host:
                                job.settle(down[host])
                    del failures[host]
            elif failures:
                del failures[host_of(item)]
            yield outcome
    finally:
        for job, _ in window:
            job.settle(InterruptedError())


def retried(request: Callable[[Item], Answer], item: Item) -> Answer | Exception:
    """One request, with the same patience as many."""
    [outcome] = overlapped(request, [item])
    return outcome


def expect_bytes(size: int) -> None:
    """From inside a request: storage has answered, and may now take a while to send this much."""
    if job := getattr(_running, "job", None):
        job.allow(job.patience * (1 + size / _SLOWEST_BYTES_PER_TIMEOUT))


@contextmanager
def setting_up() -> Iterator[None]:
    """From inside a request: imports and the search for credentials are not a hang."""
    if job := getattr(_running, "job", None):
        job.allow(_SET_UP_SECONDS)
    try:
        yield
    finally:
        expect_bytes(0)


def _any_answers(request: Callable[[Item], Any], items: Sequence[Item], patience: float) -> bool:
    """Try items far apart, lest one run of broken files keep those after it from being read."""
    spread = items[:: -max(1, len(items) // _PROBES)][:_PROBES]
    probes = [_Job(request, item, patience, attempts=1) for item in spread]
    for probe in probes:
        _threads.run(probe)
    return not all(is_transient(probe.wait(lambda: probes)) for probe in probes)


class _Job(Generic[Item, Answer]):
    """One request. Several threads may be trying it; the first outcome stands."""

    __slots__ = ("attempts", "deadline", "item", "outcomes", "patience", "pending", "request")

    def __init__(
        self, request: Callable[[Item], Answer], item: Item, patience: float, attempts: int
    ) -> None:
        self.request, self.item, self.patience, self.attempts = request, item, patience, attempts
        self.outcomes: queue.SimpleQueue[Answer | Exception] = queue.SimpleQueue()
        self.pending = True
        self.allow(patience)

    def allow(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds

    def settle(self, outcome: Answer | Exception) -> None:
        self.pending = False
        self.outcomes.put(outcome)

    def run(self) -> None:
        while self.pending:
            self.allow(self.patience)
            try:
                self.settle(self.request(self.item))
            except Exception as error:
                self.attempts -= 1
                if self.attempts <= 0 or not is_transient(error):
                    return self.settle(error)
                pause = self.patience / 3 / 2**self.attempts * random.uniform(0.7, 1.3)
                self.allow(pause + self.patience)
                time.sleep(pause)
        return None

    def wait(self, watched: Callable[[], list["_Job[Item, Answer]"]]) -> Answer | Exception:
        """The outcome. Meanwhile all watched jobs that hang are restarted, not each in turn."""
        while True:
            try:
                return self.outcomes.get(timeout=self.patience / 10)
            except queue.Empty:
                for job in watched():
                    if job.pending and time.monotonic() > job.deadline:
                        job.restart()

    def restart(self) -> None:
        self.attempts -= 2  # a hang costs far more time than a refusal
        if self.attempts <= 0:
            return self.settle(TimeoutError(f"no answer within {self.patience:g} s"))
        self.allow(self.patience)
        return _threads.run(self)


class _Threads:
    """A pool that grows on demand. Unlike an executor's, a hung thread never blocks the exit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._idle: list[queue.SimpleQueue[_Job[Any, Any]]] = []

    def run(self, job: _Job[Any, Any]) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._work, args=[inbox], name="storage", daemon=True).start()
        inbox.put(job)

    def _work(self, inbox: queue.SimpleQueue[_Job[Any, Any]]) -> None:
        while True:
            try:
                _running.job = inbox.get(timeout=_IDLE_THREAD_SECONDS)
            except queue.Empty:
                try:
                    return self._idle.remove(inbox)
                except ValueError:
                    continue  # taken just now: a job is on its way
            _running.job.run()
            _running.job = None
            self._idle.append(inbox)


_running = threading.local()
_threads = _Threads()
os.register_at_fork(after_in_child=_threads.reset)
