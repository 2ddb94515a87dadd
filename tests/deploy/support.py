"""Real `dask scheduler` and `dask worker` processes, and the tools that check manifests."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support import Finished

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
#: Dask's own time limits are for idle machines.
PATIENT = {
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "120s",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "120s",
    "CBIR_STORAGE_TIMEOUT": "120",
}


def tool(name):
    """A program's path. Without it the test is skipped."""
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH; see .ci/tools")


def environment_with(variables):
    """Like a container's: nothing is inherited that could name another cluster or store."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    fixed = {"PATH": path, "AWS_EC2_METADATA_DISABLED": "true", "DASK_CONFIG": os.devnull}
    return fixed | threads | PATIENT | {name: str(value) for name, value in variables.items()}


def run(command, variables=None, **options):
    process = subprocess.run(
        list(map(str, command)),
        env=environment_with(variables or {}),
        capture_output=True,
        text=True,
        **options,
    )
    return Finished(process.returncode, process.stdout, process.stderr)


def succeed(command, variables=None, **options):
    finished = run(command, variables, **options)
    assert finished.status == 0, finished.out + finished.err
    return finished


@contextmanager
def running(command, variables=None, **options):
    """A process that is killed on exit, with its children."""
    arguments, environment = list(map(str, command)), environment_with(variables or {})
    with subprocess.Popen(arguments, env=environment, process_group=0, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, *processes):
    """The test's own time limit ends the wait if no process does."""
    while not condition():
        for process in processes:
            assert process.poll() is None, f"{process.args} ended"
        time.sleep(0.05)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def copy_package(folder):
    """A copy for PYTHONPATH. It keeps the files' times, so compiled kernels stay valid."""
    unfinished = shutil.ignore_patterns("*.tmp*", "*.pyc.*")  # other tests are writing caches
    shutil.copytree(ROOT / "cbir_dist", Path(folder, "cbir_dist"), ignore=unfinished)
    return folder
