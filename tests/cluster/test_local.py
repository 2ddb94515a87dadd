import asyncio
import os
import stat
import subprocess
import sys
from ast import literal_eval
from subprocess import PIPE

import psutil
import pytest
from distributed import Security, rpc

from cbir_dist.cluster import Cluster
from cbir_dist.cluster.limits import limits_of
from cbir_dist.cluster.security import Credentials
from cbir_dist.errors import ClusterError, SourceError, UnreadableSourceError
from tests.cluster.support import admitted
from tests.s3 import free_port


def thread_limits():
    import numba
    import numpy as np  # noqa: F401
    from threadpoolctl import threadpool_info

    return {numba.config.NUMBA_NUM_THREADS, *(pool["num_threads"] for pool in threadpool_info())}


def test_workers_use_one_thread_each(client):
    assert list(client.run(thread_limits).values()) == [{1}, {1}]


def test_it_admits_only_its_owner_and_ends_with_a_killed_parent(tmp_path):
    code = (
        "import logging; logging.basicConfig()\n"
        "from cbir_dist.cluster import Cluster\n"
        "with Cluster(workers=1).connect() as client:\n"
        "    print(repr(tuple(client.security.get_tls_config_for_role('client').items())))\n"
        "    print(client.submit(lambda: __import__('sys').path).result(), flush=True); input()"
    )
    temporary = tmp_path / ("long" * 50)
    temporary.mkdir()
    options = {"stdin": PIPE, "stdout": PIPE, "env": os.environ | {"TMPDIR": str(temporary)}}
    with subprocess.Popen(
        [sys.executable, "-c", code], text=True, stderr=PIPE, **options
    ) as parent:
        try:
            tls = dict(literal_eval(parent.stdout.readline()))
            assert str(temporary) not in parent.stdout.readline()
            (worker,) = psutil.Process(parent.pid).children()
            for process in (psutil.Process(parent.pid), worker):
                (address,) = (s.laddr for s in process.net_connections() if s.status == "LISTEN")
                assert address.ip == "127.0.0.1"
                assert answers(address, "tls", Credentials(tls["key"], tls["cert"]).security())
                assert not answers(address, "tcp", Security())
                stranger = Credentials.generate().security()
                stranger.tls_ca_file = tls["cert"]  # so that it is the server that refuses
                assert not answers(address, "tls", stranger)
                assert not admitted(address.port, None)
                visible = f"{process.cmdline()} {process.environ()}"
                assert tls["key"].splitlines()[1] not in visible
            (scratch,) = temporary.iterdir()
            assert stat.S_IMODE(scratch.stat().st_mode) == 0o700
        finally:
            parent.kill()
        assert "distributed" not in parent.stderr.read()  # although the program has set up logging
    _, alive = psutil.wait_procs([worker], timeout=30)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    assert not scratch.exists()


def answers(address, protocol, security):
    async def ask():
        url, arguments = f"{protocol}://{address.ip}:{address.port}", security.get_connection_args
        async with rpc(url, timeout=1, connection_args=arguments("client")) as server:
            return await server.identity()

    try:
        return "type" in asyncio.run(ask())
    except OSError:
        return False


def test_a_scheduler_that_is_not_there():
    import dask

    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}),
        pytest.raises(ClusterError, match="Cannot connect"),
        Cluster(scheduler=f"127.0.0.1:{free_port()}").connect(),
    ):
        pass


@pytest.mark.parametrize("kind", [SourceError, UnreadableSourceError])
def test_workers_are_blamed_only_for_what_they_could_not_read(client, kind):
    with pytest.raises(kind) as raised, Cluster(client).connect():
        raise kind("Cannot use photos.")
    assert ("Every worker" in str(raised.value)) == (kind is UnreadableSourceError)


def test_a_worker_reads_the_limits_that_dask_reports(client):
    reported = client.scheduler_info()["workers"]
    assert client.run(limits_of) == {
        address: (worker["nthreads"], worker["memory_limit"] or None)
        for address, worker in reported.items()
    }
