"""Many storage requests at once: answers in order, retries, and no endless wait."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cbir_dist.images.storage.attempts import Answer, Item, Job, is_transient, timeout
from cbir_dist.locations import reason_of

MAX_REQUESTS = 64
MAX_BYTES_IN_FLIGHT = 64 << 20
ATTEMPTS = 5
#: After this many requests in a row have used up their attempts, the host may be down.
_SUSPICIOUS_FAILURES = 8
_PROBES = 4


def overlapped(
    request: Callable[[Item], Answer],
    items: Sequence[Item],
    *,
    host_of: Callable[[Item], str] = lambda item: "",
    size_of: Callable[[Item], int] = lambda item: 0,
    at_once: int = MAX_REQUESTS,
) -> Iterator[Answer | Exception]:
    """`request(item)` or its last error for each item, worked out ahead of the consumer.

    A request must be safe to repeat, as one that hangs is left to itself and made again. Once a
    host is plainly down, its other items fail without a request.
    """
    patience = timeout()
    window: deque[tuple[Job[Item, Answer], int]] = deque()
    failures: Counter[str] = Counter()
    down: dict[str, Exception] = {}
    started = in_flight = 0

    def fill_window() -> None:
        nonlocal started, in_flight
        while started < len(items) and len(window) < at_once:
            size = size_of(items[started])
            if window and in_flight + size > MAX_BYTES_IN_FLIGHT:
                return
            job = Job(request, items[started], patience, ATTEMPTS)
            if down and host_of(job.item) in down:
                job.settle(down[host_of(job.item)])
            else:
                job.start()
            window.append((job, size))
            started, in_flight = started + 1, in_flight + size

    try:
        fill_window()
        for position, item in enumerate(items):
            outcome = window[0][0].wait(lambda: [job for job, _ in window])
            in_flight -= window.popleft()[1]
            if isinstance(outcome, Exception) and is_transient(outcome):
                host = host_of(item)
                failures[host] += 1
                if failures[host] == min(_SUSPICIOUS_FAILURES, at_once) and host not in down:
                    rest = [other for other in items[position + 1 :] if host_of(other) == host]
                    if not _any_answers(request, rest, patience):
                        down[host] = OSError(f"storage is down ({reason_of(outcome)})")
                        for job, _ in window:
                            if host_of(job.item) == host:
                                job.settle(down[host])
                    del failures[host]
            elif failures:
                del failures[host_of(item)]
            fill_window()
            yield outcome
    finally:
        for job, _ in window:
            job.settle(InterruptedError())


def retried(request: Callable[[Item], Answer], item: Item) -> Answer | Exception:
    """One request, with the same patience as many."""
    [outcome] = overlapped(request, [item])
    return outcome


def _any_answers(request: Callable[[Item], Any], items: Sequence[Item], patience: float) -> bool:
    """Try items far apart, lest one run of broken files keep those after it from being read."""
    spread = items[:: -max(1, len(items) // _PROBES)][:_PROBES]
    probes = [Job(request, item, patience, attempts=1) for item in spread]
    for probe in probes:
        probe.start()
    return not all(is_transient(probe.wait(lambda: probes)) for probe in probes)
