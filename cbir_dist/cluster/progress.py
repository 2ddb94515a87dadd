"""Progress on stderr: one line redrawn for a person, an occasional line for a log."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import TracebackType
from typing import TYPE_CHECKING, TypeVar
from uuid import uuid4

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
_REDRAW_SECONDS = 0.2
_REPORT_SECONDS = 0.5
_LOG_SECONDS = 30.0


class Progress:
    """Counts done items, with their rate and the time left. Safe to advance from any thread."""

    def __init__(self, label: str, total: int | None, unit: str, shown: bool) -> None:
        self._label, self._total, self._unit, self._shown = label, total, unit, shown
        self._interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._lock = threading.Lock()
        self._started = self._drawn = time.monotonic()
        self._done = 0

    def __enter__(self) -> Progress:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._lock:
            if kind is None and self._total is not None:
                self._done = self._total  # the workers' last counts may not have arrived yet
            if self._done and (kind is None or self._interactive):
                self._draw("\n")
            self._shown = False

    def advance(self, count: int) -> None:
        with self._lock:
            # A retried task counts its items twice.
            self._done = min(self._done + count, self._total or sys.maxsize)
            interval = _REDRAW_SECONDS if self._interactive else _LOG_SECONDS
            if time.monotonic() - self._drawn >= interval:
                self._draw("" if self._interactive else "\n")

    def _draw(self, end: str) -> None:
        self._drawn = time.monotonic()
        if self._shown:
            from tqdm import tqdm

            elapsed = self._drawn - self._started
            line = tqdm.format_meter(
                self._done, self._total, elapsed, prefix=self._label, unit=f" {self._unit}"
            )
            print(
                f"\r{line:78}" if self._interactive else line, end=end, file=sys.stderr, flush=True
            )


@contextmanager
def worker_progress(client: Client, label: str, files: int, shown: bool) -> Iterator[str | None]:
    """Show progress. Yields the Dask event topic for `counted_for`, or None if not `shown`."""
    if not (shown and files):
        yield None
        return
    topic = f"cbir-progress-{uuid4().hex}"
    with Progress(label, files, "files", shown) as progress:
        client.subscribe_topic(topic, lambda event: progress.advance(event[1]))
        yield topic
        client.unsubscribe_topic(topic)


def counted_for(topic: str | None, items: Sequence[T]) -> Iterator[T]:
    """The items, telling the client now and then how many have gone by. For use in a task."""
    from distributed import get_worker

    told, when = 0, time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if topic and (done == len(items) or time.monotonic() - when > _REPORT_SECONDS):
            get_worker().log_event(topic, done - told)
            told, when = done, time.monotonic()
