"""A process of the cluster with no cbir-dist, or another version, is named before any work."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from distributed import Client

import cbir_dist
from cbir_dist.errors import ClusterError
from cbir_dist.indexing.context import TaskContext
from cbir_dist.store import Store
from tests.deploy.support import copy_package, listening, running, wait_until
from tests.s3 import free_port
from tests.support import picture

QUIET = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


def without_package(folder):
    (folder / "sitecustomize.py").write_text("import sys\nsys.modules['cbir_dist'] = None\n")
    return {"PYTHONPATH": folder}


def with_old_package(folder):
    (copy_package(folder) / "cbir_dist/version.py").write_text('__version__ = "0.0.1"\n')
    return {"PYTHONPATH": folder}


INSTALLATIONS = pytest.mark.parametrize(
    ("install", "found"),
    [(without_package, "no usable cbir-dist"), (with_old_package, "has 0.0.1")],
)


@contextmanager
def scheduler(variables=None):
    port = free_port()
    with running(["dask", "scheduler", "--port", port, *QUIET], variables) as process:
        wait_until(lambda: listening(port), process)
        with Client(f"tcp://127.0.0.1:{port}", set_as_default=False, timeout=120) as client:
            yield client


def worker(client, variables=None):
    address = client.scheduler.address
    return running(["dask", "worker", address, "--nthreads", 1, "--no-nanny", *QUIET], variables)


@pytest.fixture(scope="module")
def _scheduler():
    with scheduler() as client:
        yield client


@pytest.fixture
def remote(_scheduler):
    """A client of a sound scheduler that has no worker."""
    wait_until(lambda: not _scheduler.nthreads())
    return _scheduler


@INSTALLATIONS
def test_a_worker_is_named_by_index_and_query(install, found, remote, build, photos, tmp_path):
    with worker(remote, install(tmp_path)):
        build(photos, tmp_path / "index", descriptor="cdh")
        remote.wait_for_workers(1)
        (address,) = remote.nthreads()
        message = f"Worker {address} .*{found}.* install the same version"
        with pytest.raises(ClusterError, match=message):
            cbir_dist.build(photos, tmp_path / "new", client=remote)
        assert not (tmp_path / "new").exists()
        with pytest.raises(ClusterError, match=message):
            cbir_dist.open_index(tmp_path / "index", client=remote).query(picture(0))


@INSTALLATIONS
def test_a_first_worker_that_comes_after_the_start_is_named(
    install, found, remote, photos, tmp_path
):
    """As on Slurm, where the run starts before its workers."""
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(cbir_dist.build, photos, tmp_path / "index", client=remote)
        wait_until(lambda: run.done() or remote.who_has())
        with (
            worker(remote, install(tmp_path)),
            pytest.raises(ClusterError, match=f"Worker .*{found}"),
        ):
            run.result()
    assert not (tmp_path / "index").exists()


def test_a_scheduler_without_the_package_is_named(photos, tmp_path):
    """It unpickles the tasks that it hands out."""
    with (
        scheduler(without_package(tmp_path)) as remote,
        pytest.raises(ClusterError, match="scheduler has no usable cbir-dist"),
    ):
        cbir_dist.build(photos, tmp_path / "index", client=remote)


def test_a_task_from_another_version_may_not_write(tmp_path):
    """This covers a worker that joins after the check."""
    store = Store.at(tmp_path / "index")
    with pytest.raises(ClusterError, match=r"the client has cbir-dist 0\.0\.1"):
        TaskContext(store, store.initialise(), client_version="0.0.1").checked_store()
