"""Duplicates, clusters and audits run in the background, as they can take minutes."""

import threading
from concurrent.futures import Future
from typing import Any

from cbir_dist.web.grouped_rows import GroupedRows
from cbir_dist.web.service import OpenSnapshot

#: Each result may hold a row for every image.
_RESULTS_KEPT = 4


class _Task:
    def __init__(self, snapshot: OpenSnapshot, name: str, options: dict[str, Any]) -> None:
        self.snapshot, self.name, self.delivered = snapshot, name, False
        self.rows: Future[GroupedRows] = Future()
        # A daemon thread, as Python would wait for a pool's threads after Ctrl-C.
        threading.Thread(target=self._run, args=(options,), daemon=True).start()

    def _run(self, options: dict[str, Any]) -> None:
        try:
            found = getattr(self.snapshot.index, self.name)(**options)
            self.rows.set_result(GroupedRows(self.snapshot, self.name, found))
        except Exception as error:
            self.rows.set_exception(error)


class Background:
    """Runs one task at a time, which a request starts, and keeps the last results."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        #: By name and options, the most recently asked for last.
        self._tasks: dict[tuple[Any, ...], _Task] = {}

    def rows(
        self, latest: OpenSnapshot, name: str, options: dict[str, Any], renew: bool
    ) -> GroupedRows | str:
        """The result of the index's method `name`; or, until it is ready, the running task's name.

        `renew` starts again on a newer snapshot, but only once the last result has been seen:
        otherwise an index that is updated often would never show one.
        """
        key = name, *options.items()
        with self._lock:
            task = self._tasks.pop(key, None)
            has_failed = task and task.rows.done() and task.rows.exception()
            may_restart = task and (has_failed or (renew and task.delivered))
            if task is None or (may_restart and task.snapshot is not latest):
                if running := [other for other in self._tasks.values() if not other.rows.done()]:
                    return running[0].name
                task = _Task(latest, name, options)
            is_done = task.rows.done()
            if not (is_done and task.rows.exception()):  # after an error, the next request retries
                self._tasks[key] = task
            if len(self._tasks) > _RESULTS_KEPT:
                del self._tasks[next(iter(self._tasks))]
            task.delivered = is_done
        return task.rows.result() if is_done else name
