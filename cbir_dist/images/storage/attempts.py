"""One storage request, tried in other threads until it is answered or patience runs out."""

import os
import queue
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from cbir_dist.errors import CbirError, UsageError

Item = TypeVar("Item")
Answer = TypeVar("Answer")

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


class Job(Generic[Item, Answer]):
    """One request. Several threads may be trying it; the first outcome stands."""

    __slots__ = ("attempts", "deadline", "item", "outcomes", "patience", "pending", "request")

    def __init__(
        self, request: Callable[[Item], Answer], item: Item, patience: float, attempts: int
    ) -> None:
        self.request, self.item, self.patience, self.attempts = request, item, patience, attempts
        self.outcomes: queue.SimpleQueue[Answer | Exception] = queue.SimpleQueue()
        self.pending = True

    def start(self) -> None:
        self.allow(self.patience)
        _threads.run(self)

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

    def wait(self, watched: Callable[[], list["Job[Item, Answer]"]]) -> Answer | Exception:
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
        return self.start()


class _Threads:
    """A pool that grows on demand. Unlike an executor's, a hung thread never blocks the exit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._idle: list[queue.SimpleQueue[Job[Any, Any]]] = []

    def run(self, job: Job[Any, Any]) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._work, args=[inbox], name="storage", daemon=True).start()
        inbox.put(job)

    def _work(self, inbox: queue.SimpleQueue[Job[Any, Any]]) -> None:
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
