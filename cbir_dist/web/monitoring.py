"""Metrics in Prometheus's text format, and the access log.

The format is written here, because installing prometheus_client would also open a /metrics page
on every Dask worker.
"""

import json
import logging
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

import psutil
from tornado.web import RequestHandler

from cbir_dist.web.service import IndexService

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, "+Inf")


class Monitor:
    """Counts and logs finished requests. Only the event loop's thread may use it."""

    def __init__(self, service: IndexService, log: logging.Handler | None) -> None:
        self._service, self._log = service, log
        self._requests = Counter[tuple[str, int]]()
        self._buckets = Counter[tuple[str, int]]()
        self._seconds: dict[str, float] = {}

    def finished(self, handler: RequestHandler) -> None:
        """A request is known by its route's name. What a client wrote could hold a secret."""
        request, status = handler.request, handler.get_status()
        route, seconds = getattr(handler, "route", "other"), request.request_time()
        self._requests[route, status] += 1
        self._buckets[route, bisect_left(_BUCKETS[:-1], seconds)] += 1
        self._seconds[route] = self._seconds.get(route, 0) + seconds
        if self._log:
            line = {
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "client": request.remote_ip,
                "method": request.method if request.method in handler.SUPPORTED_METHODS else None,
                "route": route,
                "status": status,
                "seconds": round(seconds, 4),
            }
            self._log.handle(logging.makeLogRecord({"msg": json.dumps(line)}))

    def text(self) -> str:
        return "".join(f"{line}\n" for line in (*self._of_requests(), *self._of_the_server()))

    def _of_requests(self) -> Iterator[str]:
        name = "cbir_requests_total"
        yield from _heading(name, "counter", "Requests answered.")
        for (route, status), count in sorted(self._requests.items()):
            yield f'{name}{{route="{route}",status="{status}"}} {count}'
        name = "cbir_request_duration_seconds"
        yield from _heading(name, "histogram", "Time from a request's headers to its answer.")
        for route, seconds in sorted(self._seconds.items()):
            count = 0
            for position, bound in enumerate(_BUCKETS):
                count += self._buckets[route, position]
                yield f'{name}_bucket{{route="{route}",le="{bound}"}} {count}'
            yield f'{name}_sum{{route="{route}"}} {seconds}'
            yield f'{name}_count{{route="{route}"}} {count}'

    def _of_the_server(self) -> Iterator[str]:
        snapshot, pictures = self._service.current.view.snapshot, self._service.pictures
        failing, memory = int(bool(self._service.warning)), psutil.Process().memory_info().rss
        for name, value, meaning in (
            ("cbir_images", snapshot.total, "Searchable images."),
            ("cbir_snapshot", snapshot.number, "The number of the snapshot that answers."),
            ("cbir_snapshot_timestamp_seconds", snapshot.time, "When it was committed."),
            ("cbir_snapshot_check_failing", failing, "1 if the last look for a newer one failed."),
            ("cbir_picture_cache_bytes", pictures.size, "The size of the cached pictures."),
            ("cbir_picture_cache_hits_total", pictures.hits, "Pictures served from the cache."),
            ("cbir_picture_cache_misses_total", pictures.misses, "Pictures that were decoded."),
            ("process_resident_memory_bytes", memory, "The server's resident memory."),
        ):
            yield from _heading(name, "counter" if name.endswith("_total") else "gauge", meaning)
            yield f"{name} {value}"


def _heading(name: str, kind: str, meaning: str) -> tuple[str, str]:
    return f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"
