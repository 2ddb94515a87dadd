import subprocess
import sys

import psutil
import pytest

from cbir_dist.cluster import Cluster
from cbir_dist.errors import ClusterError
from tests.s3 import free_port


def thread_limits():
    import numba
    import numpy as np  # noqa: F401
    from threadpoolctl import threadpool_info

    return {numba.config.NUMBA_NUM_THREADS, *(pool["num_threads"] for pool in threadpool_info())}


def test_workers_use_one_thread_each(client):
    assert list(client.run(thread_limits).values()) == [{1}, {1}]


def test_it_listens_on_loopback_and_ends_with_a_killed_parent():
    code = (
        "from cbir_dist.cluster import Cluster\n"
        "with Cluster(workers=1).connect(): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as parent:
        parent.stdout.readline()
        (worker,) = psutil.Process(parent.pid).children()
        sockets = [s for p in (psutil.Process(parent.pid), worker) for s in p.net_connections()]
        parent.kill()
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
    _, alive = psutil.wait_procs([worker], timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_scheduler_that_is_not_there():
    import dask

    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}),
        pytest.raises(ClusterError, match="Cannot connect"),
        Cluster(scheduler=f"127.0.0.1:{free_port()}").connect(),
    ):
        pass
