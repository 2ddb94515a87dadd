"""A Dask cluster on this machine, on loopback only, that no other user can connect to.

Workers are plain subprocesses and not Dask's nannies: `multiprocessing` would run the user's
script again in each of them, and these start while the client is still importing Dask.
"""

from __future__ import annotations

import json
import logging
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from cbir_dist.messages import NOTICE_VARIABLE

if TYPE_CHECKING:
    from distributed import Client

LOOPBACK = "127.0.0.1"
#: What Dask measures only for its dashboard, which this cluster lacks.
UNMONITORED = {
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "1s",
    "distributed.worker.profile.enabled": False,
}
#: Those to which Dask gives a level of their own.
_DASK_LOGGERS = ("distributed", "distributed.client", "distributed.gc")
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


def start_module(module: str, stdout: int) -> subprocess.Popen[bytes]:
    """Run `python -m module` with this process's import path, one thread, and a pipe as stdin."""
    environment = os.environ | dict.fromkeys(_THREAD_LIMITS, "1") | {NOTICE_VARIABLE: "0"}
    environment["PYTHONPATH"] = os.pathsep.join(path or "." for path in sys.path)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=stdout,
        env=environment,
        # Ctrl-C must reach the parent alone. The child ends when its stdin closes.
        start_new_session=os.name == "posix",
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # Windows
    )


class _WorkerProcess:
    """One worker, started again whenever it dies."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stopped = False
        self._process = self._start()

    @staticmethod
    def _start() -> subprocess.Popen[bytes]:
        return start_module("cbir_dist.cluster.worker", subprocess.DEVNULL)

    def serve(self, settings: str) -> None:
        """`settings` hold the cluster's key, so they go through the pipe and nowhere else."""
        threading.Thread(target=self._supervise, args=(settings,), daemon=True).start()

    def _supervise(self, settings: str) -> None:
        while True:
            # The write fails if the worker has died already.
            with suppress(OSError, ValueError), self._process as process:
                assert process.stdin is not None
                process.stdin.write(f"{settings}\n".encode())
                process.stdin.flush()
                process.wait()
            with self._lock:
                if self._stopped:
                    return
                self._process = self._start()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
        self._process.kill()
        self._process.wait()


class LocalWorkers:
    """One-thread worker processes, by default one for each core, that end with `stack`."""

    def __init__(self, count: int | None, stack: ExitStack) -> None:
        from dask.system import CPU_COUNT  # unlike os.cpu_count, it respects a container's quota

        self._stack = stack
        self._processes: list[_WorkerProcess] = []
        stack.callback(self._stop)
        self._processes.extend(_WorkerProcess() for _ in range(count or CPU_COUNT))

    def connect(self) -> Client:
        """Start their scheduler in this process."""
        import dask
        from distributed import Client, SpecCluster

        from cbir_dist.cluster.security import Credentials, PrivateScheduler

        folder = TemporaryDirectory(prefix="cbir-", ignore_cleanup_errors=True)
        scratch, credentials = self._stack.enter_context(folder), Credentials.generate()
        security = credentials.security()
        options = {"host": LOOPBACK, "port": 0, "protocol": "tls", "scratch": scratch}
        self._silence_dask()
        with dask.config.set(UNMONITORED):
            cluster = SpecCluster(
                scheduler={"cls": PrivateScheduler, "options": options | {"security": security}},
                security=security,
            )
        self._stack.enter_context(cluster)
        client: Client = self._stack.enter_context(Client(cluster, set_as_default=False))
        self._stack.callback(self._stop)  # workers stop first, or the scheduler would wait for them
        settings = json.dumps([cluster.scheduler_address, scratch, *credentials])
        for process in self._processes:
            process.serve(settings)
        client.wait_for_workers(len(self._processes), timeout=300)
        return client

    def _silence_dask(self) -> None:
        """Dask's `silence_logs` acts on its own handler, which `basicConfig` does away with."""
        for logger in map(logging.getLogger, _DASK_LOGGERS):
            if logger.level < logging.CRITICAL:
                self._stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)

    def _stop(self) -> None:
        for process in self._processes:
            process.stop()
