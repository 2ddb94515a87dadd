"""Finding duplicates in the background, as it can take minutes, and paging through them."""

import os
import threading
from concurrent.futures import Future
from itertools import groupby

import numpy as np
import pyarrow as pa

from cbir_dist.display.gallery import copy_badge
from cbir_dist.web.service import IndexService, OpenSnapshot, Record


class _DuplicatesTask:
    def __init__(self, snapshot: OpenSnapshot) -> None:
        self.snapshot, self.delivered = snapshot, False
        self.table: Future[pa.Table] = Future()
        # A daemon thread, as Python would wait for a pool's threads after Ctrl-C.
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        try:
            self.table.set_result(self.snapshot.index.duplicates().to_arrow())
        except Exception as error:
            self.table.set_exception(error)


class DuplicatesService:
    """One task at a time, started by the first request."""

    def __init__(self, service: IndexService) -> None:
        self._library, self._lock = service, threading.Lock()
        self._task: _DuplicatesTask | None = None

    def page(self, offset: int, limit: int) -> Record | None:
        """Some rows of the result, or None while the task runs.

        Only a first page starts again on a newer snapshot, and only once the last result has
        been seen: otherwise an index that is updated often would never show one.
        """
        latest = self._library.latest()
        with self._lock:
            task = self._task
            if task is None or (task.delivered and not offset and task.snapshot is not latest):
                task = self._task = _DuplicatesTask(latest)
            if not task.table.done():
                return None
            task.delivered = True
            if task.table.exception():
                self._task = None  # the next request tries again
        table = task.table.result()
        sizes = np.bincount(table["group"].to_numpy())
        columns = ["id", "group", "keep", "kind", "distance", "reason", "copy_of"]
        ends, files = np.cumsum(sizes), []
        shown = table.select(columns)[offset:][:limit].to_pylist()
        for group, run in groupby(shown, lambda row: row["group"]):
            rows, size = list(run), int(sizes[group])
            paths = table["path"][ends[group] - size : ends[group]].to_pylist()
            hits = task.snapshot.index.find([row["id"] for row in rows])
            records = task.snapshot.records(hits, among=map(os.fsdecode, paths))
            files += [
                row | record | {"group_size": size, "badge": copy_badge(row)}
                for row, record in zip(rows, records, strict=True)
            ]
        counts = {"total": len(table), "groups": int(np.count_nonzero(sizes))}
        return {**task.snapshot.version, **counts, "files": files}
