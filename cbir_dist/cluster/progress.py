"""Progress: one line redrawn for a person, an occasional line for a log."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

from cbir_dist.cluster.tasks import thread_count
from cbir_dist.messages import COMPILING_TOPIC, in_notebook, progress_stream, say_compiling

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
_REDRAW_SECONDS = 0.2
_REPORT_SECONDS = 0.5
_LOG_SECONDS = 30.0
#: A run that will take longer than this says so, once its tasks have been timed for a moment each.
_LONG_SECONDS, _SAMPLE_SECONDS = 60.0, 2.0


class Progress:
    """Counts done items, with their rate and the time left. Safe to advance from any thread."""

    def __init__(self, label: str, total: int | None, unit: str, shown: bool) -> None:
        self._label, self._total, self._unit, self._shown = label, total, unit, shown
        self._interactive = sys.stderr.isatty() or in_notebook()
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

    def say(self, sentence: str) -> None:
        """A line of its own, above the count."""
        with self._lock:
            if self._shown:
                line = f"\r{sentence:78}" if self._interactive else sentence
                print(line, file=progress_stream(), flush=True)

    def _draw(self, end: str) -> None:
        self._drawn = time.monotonic()
        if self._shown:
            from tqdm import tqdm

            elapsed = self._drawn - self._started
            line = tqdm.format_meter(
                self._done, self._total, elapsed, prefix=self._label, unit=f" {self._unit}"
            )
            line = f"\r{line:78}" if self._interactive else line
            print(line, end=end, file=progress_stream(), flush=True)


class Forecast:
    """How long a run will take, from the pace of its first tasks once they have started up."""

    def __init__(self, total: int, threads: int, unit: str = "files") -> None:
        self._total, self._threads, self._unit = total, threads, unit
        self._files, self._seconds = 0, 0.0

    def add(self, files: int, seconds: float | None) -> str | None:
        """Count one task's report. Once, and only for a long run, it returns the time to expect."""
        enough = _SAMPLE_SECONDS * self._threads
        if seconds is None or self._seconds >= enough:
            return None
        self._files, self._seconds = self._files + files, self._seconds + seconds
        expected = self._total * self._seconds / self._files / self._threads
        if self._seconds < enough or expected <= _LONG_SECONDS:
            return None
        minutes = math.ceil(expected / 60)
        duration = f"{minutes} minutes" if minutes < 120 else f"{expected / 3600:,.1f} hours"
        threads = "one thread" if self._threads == 1 else f"{self._threads:,} threads"
        return f"{self._total:,} {self._unit} will take about {duration} on {threads}."


@contextmanager
def worker_progress(
    client: Client, label: str, files_by_task: Sequence[int], shown: bool, unit: str = "files"
) -> Iterator[str | None]:
    """Show progress. Yields the Dask event topic for `counted_for`, or None if not `shown`."""
    if not (shown and (files := sum(files_by_task))):
        yield None
        return
    topic = f"cbir-progress-{uuid4().hex}"
    forecast = Forecast(files, min(thread_count(client), len(files_by_task)), unit)
    with Progress(label, files, unit, shown) as progress:

        def receive(report: tuple[int, float | None]) -> None:
            count, seconds = report
            if sentence := forecast.add(count, seconds):
                progress.say(f"{label} {sentence}")
            progress.advance(count)

        with _subscribed(client, topic, receive):
            yield topic


def compile_notice(client: Client) -> AbstractContextManager[None]:
    """Tell the user if a worker compiles kernels."""
    return _subscribed(client, COMPILING_TOPIC, lambda _: say_compiling())


@contextmanager
def _subscribed(client: Client, topic: str, receive: Callable[[Any], None]) -> Iterator[None]:
    # Events arrive on the client's thread. The context tells a notebook which cell is printing.
    context = copy_context()
    client.subscribe_topic(topic, lambda event: context.run(receive, event[1]))
    try:
        yield
    finally:
        if client.status == "running":
            client.unsubscribe_topic(topic)


def counted_for(
    topic: str | None, items: Iterable[T], units: Callable[[T], int] = lambda _: 1
) -> Iterator[T]:
    """The items, telling the client now and then how many have gone by. For use in a task."""
    from distributed import get_worker

    untold, has_told, when = 0, False, time.monotonic()
    for item in items:
        yield item
        untold += units(item)
        if topic and untold and (seconds := time.monotonic() - when) > _REPORT_SECONDS:
            # The first report may include loading a model, so it says nothing of the pace.
            get_worker().log_event(topic, (untold, seconds if has_told else None))
            untold, has_told, when = 0, True, time.monotonic()
    if topic and untold:
        get_worker().log_event(topic, (untold, time.monotonic() - when if has_told else None))
