"""Finding duplicates in the background, as it can take minutes, and paging through them."""

import threading
from concurrent.futures import Future

import numpy as np
import pyarrow as pa

from cbir_dist.web.library import Edition, Library, Record


class _Job:
    def __init__(self, edition: Edition) -> None:
        self.edition, self.delivered = edition, False
        self.table: Future[pa.Table] = Future()
        # Not in a pool, which Ctrl-C would have to wait for.
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        try:
            self.table.set_result(self.edition.index.duplicates().to_arrow())
        except Exception as error:
            self.table.set_exception(error)


class Copies:
    """One job at a time, started by the first request."""

    def __init__(self, library: Library) -> None:
        self._library, self._lock = library, threading.Lock()
        self._job: _Job | None = None

    def page(self, offset: int, limit: int) -> Record | None:
        """None while the job runs.

        Only a first page starts again on a newer snapshot, and only once the last result has
        been seen: otherwise an index that is updated often would never show one.
        """
        latest = self._library.latest()
        with self._lock:
            job = self._job
            if job is None or (job.delivered and not offset and job.edition is not latest):
                job = self._job = _Job(latest)
            if not job.table.done():
                return None
            job.delivered = True
            if job.table.exception():
                self._job = None  # the next request tries again
        table = job.table.result()
        sizes = np.bincount(table["group"].to_numpy())
        columns = ["id", "group", "keep", "kind", "distance", "reason", "copy_of"]
        rows = table.select(columns)[offset:][:limit]
        records = job.edition.records(rows["id"].to_pylist())
        return {
            "snapshot": job.edition.number,
            "total": len(table),
            "groups": int(np.count_nonzero(sizes)),
            "files": [
                row | record | {"group_size": int(sizes[row["group"]])}
                for row, record in zip(rows.to_pylist(), records, strict=True)
            ],
        }
