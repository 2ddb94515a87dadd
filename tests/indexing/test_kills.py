"""Real deaths of real processes: kill -9, and files that crash whoever decodes them."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import dask
import psutil
import pytest

import cbir_dist
from cbir_dist.cluster import Cluster, tasks
from cbir_dist.cluster.limits import WorkerLimits
from cbir_dist.errors import ClusterError
from cbir_dist.indexing import describing, pipeline
from cbir_dist.indexing.isolation import CRASHES, OUT_OF_MEMORY
from tests.indexing.plugin import BEFORE_GATE, FATAL_SIZE, GREEDY_SIZE, KILLED_SIZE
from tests.indexing.support import counts, files_in, interleaved, rows_in, worker_in_process
from tests.support import COMMAND, picture, write_collection


def wait_until(condition, process=None):
    while not (result := condition()):  # pytest-timeout ends this if it must
        assert process is None or process.poll() is None, process.communicate()
        time.sleep(0.02)
    return result


@pytest.fixture
def start(plugin_folder):
    """Start a process that has the test descriptor, and that ends with the test."""
    paths = os.pathsep.join([str(plugin_folder), str(Path(__file__).parents[2])])
    with ExitStack() as stack:

        def start(*command, **streams):
            environment = os.environ | {"PYTHONPATH": paths}
            streams = streams or {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = subprocess.Popen(map(str, command), env=environment, text=True, **streams)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


class Nightly:
    """An index with new files waiting, whose update stops at a gate after two partitions."""

    def __init__(self, folder, start, build):
        self.index, self.gate, self._start = folder / "index", folder / "gate", start
        self.photos = write_collection(folder / "photos", 3)
        build(self.photos, self.index, descriptor="sketch", params={"gate": str(self.gate)})
        self.before = rows_in(self.index)
        write_collection(self.photos / "new", 16, first_seed=100)

    def run_to_the_gate(self, *cluster):
        """The command's process, and the worker that waits."""
        self.gate.touch()
        options = ["--json", "--partition-size", BEFORE_GATE // 2, *cluster]
        process = self._start(*COMMAND, "update", self.index, *options)
        wait_until(lambda: self.gate.read_text().endswith("\n"), process)
        return process, psutil.Process(int(self.gate.read_text()))

    def check_recovery(self, update):
        self.gate.unlink()
        assert (rows_in(self.index), cbir_dist.verify(self.index)) == (self.before, [])
        report = update(self.index)
        assert counts(report) == {"added": 16, "unchanged": 3}
        assert (report.adopted, report.read) == (BEFORE_GATE, 16 - BEFORE_GATE)
        assert rows_in(self.index) == files_in(self.photos)


@pytest.fixture
def nightly(tmp_path, start, build, sketch):
    return Nightly(tmp_path, start, build)


@pytest.fixture
def remote_cluster(tmp_path, start):
    """A scheduler and a worker, started as an operator would. Both log to `log`."""
    file, log = tmp_path / "scheduler.json", tmp_path / "dask.log"
    shared = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard"]
    shared += ["--dashboard-address", "127.0.0.1:0"]
    with log.open("a") as output:
        dask = partial(start, sys.executable, "-m", "dask", stdout=output, stderr=output)
        scheduler = dask("scheduler", "--port", 0, *shared)
        worker = dask("worker", "--no-nanny", "--nthreads", 1, *shared)
    wait_until(lambda: "Registered to" in log.read_text(), worker)
    return json.loads(file.read_text())["address"], scheduler, log


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("cause", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_the_client_is_killed(nightly, update, cause, status):
    # A shell's background jobs ignore SIGINT, and their children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    process, worker = nightly.run_to_the_gate("--workers", 1)
    process.send_signal(cause)
    assert process.wait(120) == status
    wait_until(lambda: has_ended(worker))
    nightly.check_recovery(update)


def test_a_worker_is_killed(nightly):
    process, worker = nightly.run_to_the_gate("--workers", 1)
    worker.kill()
    nightly.gate.unlink()
    out, err = process.communicate()
    assert process.returncode == 0, err
    assert (json.loads(out)["added"], json.loads(out)["skipped"]) == (16, 0)
    assert rows_in(nightly.index) == files_in(nightly.photos)


def test_the_scheduler_is_killed(nightly, remote_cluster, update):
    address, scheduler, _ = remote_cluster
    process, worker = nightly.run_to_the_gate("--scheduler", address)
    scheduler.kill()
    out, err = process.communicate()
    assert (process.returncode, out) == (1, "")
    assert err.splitlines()[-1].startswith("Error: Lost the Dask cluster")
    assert "Traceback" not in err, err
    if not has_ended(worker):
        worker.kill()
    nightly.check_recovery(update)


def test_a_worker_is_lost_with_its_listing(photos, tmp_path, build):
    """Listed again in the meantime, the pieces of a listing need not fit together."""

    def lose_the_worker():
        ((address, pid),) = client.run(os.getpid).items()
        os.kill(pid, signal.SIGKILL)
        write_collection(photos / "late", 3, first_seed=100)
        wait_until(lambda: client.nthreads().keys() - {address})

    with (
        Cluster(workers=1).connect() as client,
        interleaved(pipeline, "diff", lose_the_worker),
    ):
        report = build(photos, tmp_path / "index", client=client)
    assert (counts(report), rows_in(tmp_path / "index")) == ({"added": 27}, files_in(photos))


def test_losing_the_last_worker_with_a_result_is_not_a_hang(photos, tmp_path, build, monkeypatch):
    monkeypatch.setattr(tasks, "_POLL_SECONDS", 0.05)
    with (
        worker_in_process() as client,
        dask.config.set({"cbir.worker-timeout": "0.1s"}),
        interleaved(
            describing, "fetch", lambda: client.cluster.sync(client.cluster.workers[0].close)
        ),
        pytest.raises(ClusterError, match="no worker"),
    ):
        build(photos, tmp_path / "index", client=client)
    assert build(photos, tmp_path / "index").adopted == 24


def test_a_file_that_kills_its_worker_is_isolated(photos, tmp_path, build, update, sketch):
    """A crash is the file's fault, and a want of memory is not."""
    good, index, shortage = files_in(photos), tmp_path / "index", tmp_path / "shortage"
    picture(0, FATAL_SIZE).save(photos / "red/fatal.png")
    picture(0, KILLED_SIZE).save(photos / "red/killed.png")
    picture(0, GREEDY_SIZE).save(photos / "blue/greedy.png")
    shortage.touch()
    options = {"descriptor": sketch, "params": {"shortage": str(shortage)}, "partition_size": 10}
    report = build(photos, index, client=None, workers=2, **options)
    assert counts(report) == {"added": 24, "skipped": 1, "failed": 2}
    assert report.failures == {
        str(photos / name): OUT_OF_MEMORY.reason for name in ("blue/greedy.png", "red/killed.png")
    }
    assert rows_in(index) == good
    skipped = cbir_dist.open_index(index).skipped()
    assert skipped == [{"path": str(photos / "red/fatal.png"), "reason": CRASHES}]
    shortage.unlink()
    report = update(index)
    assert (counts(report), report.read) == ({"added": 2, "unchanged": 24, "skipped": 1}, 2)


def test_a_huge_image_is_decoded_outside_a_small_worker(photos, tmp_path, build, monkeypatch, spy):
    """Dask's nanny would kill the worker, however soon the memory is given back."""
    monkeypatch.setattr(describing, "limits_of", lambda _: WorkerLimits(1, 40_000_000))
    picture(0).resize((3000, 3000), 0).save(photos / "huge.png")
    assert (build(photos, tmp_path / "index").added, len(spy.decode)) == (25, 24)


def test_credentials_reach_no_log_error_or_index(
    photos, bucket, proxy, remote_cluster, build, caplog
):
    address, _, log = remote_cluster
    bucket.upload(photos / "red", "raw")
    options = bucket.through(proxy).options
    run = partial(build, f"{bucket.url}/raw", f"{bucket.url}/index", storage_options=options)
    said = []
    for refused in ("scratch", "features_cdh.zarr", "models", "vectors", "snapshots/0"):
        proxy.rule = lambda m, path, name=refused: 403 if m == "PUT" and name in path else None
        with pytest.raises(cbir_dist.CbirError) as raised:
            run(client=None, scheduler=address)
        said.append(str(raised.getrepr(style="native")))
    proxy.rule = None
    said.append(repr(run(client=None, scheduler=address)))
    assert "Compute Failed" in log.read_text()
    said += [log.read_text(), caplog.text, *(str(bucket.get(key)) for key in bucket.keys("index"))]
    assert not [text for text in said if options["secret"] in text]
