import os
import signal
from contextlib import ExitStack
from types import SimpleNamespace

import dask
import distributed
import pytest

import cbir_dist
from cbir_dist.cluster import Cluster
from cbir_dist.errors import ClusterError, DamagedIndexError, UsageError
from cbir_dist.search.broadcast import assign
from tests.support import picture


@pytest.fixture
def index(photos, tmp_path, build):
    build(photos, tmp_path / "index", partition_size=2)
    return tmp_path / "index"


def answer(index):
    return [(hit.path, hit.distance) for hit in index.query(picture(99), k=100)]


def resident_bytes():
    from cbir_dist.search.partition_cache import PARTITION_CACHE

    return PARTITION_CACHE.size


def test_a_query_is_no_task_and_clients_share_one_copy(index, client):
    first = cbir_dist.open_index(index, client=client)
    expected, before = answer(cbir_dist.open_index(index)), client.run(resident_bytes)
    with distributed.get_task_stream(client) as stream:
        assert answer(first) == expected
    assert stream.data == []
    after = client.run(resident_bytes)
    assert all(after[worker] > before[worker] for worker in before)
    with cbir_dist.open_index(index, scheduler=client.scheduler.address) as second:
        assert answer(second) == expected
    assert client.run(resident_bytes) == after


def test_queries_do_not_wait_for_busy_workers(index, client):
    released = distributed.Event("released", client)
    busy = [client.submit(released.wait, workers=[w], pure=False) for w in client.nthreads()]
    try:
        assert len(answer(cbir_dist.open_index(index, client=client))) == 24
        assert not any(future.done() for future in busy)
    finally:
        released.set()
    client.gather(busy)


def limit_memory(limit, dask_worker):
    dask_worker.memory_manager.memory_limit = limit


def test_an_index_larger_than_the_workers_memory_streams(index):
    expected = answer(cbir_dist.open_index(index))
    with Cluster(workers=1).connect() as small:
        small.run(limit_memory, 50_000)
        remote = cbir_dist.open_index(index, client=small)
        assert answer(remote) == answer(remote) == expected
        assert 0 < max(small.run(resident_bytes).values()) <= 20_000


def die_in_next_scan():
    from cbir_dist.search import broadcast

    broadcast._search_share = lambda *_: os.kill(os.getpid(), signal.SIGKILL)


def test_workers_may_die_in_a_query_and_come_back(index):
    expected = answer(cbir_dist.open_index(index))
    with Cluster(workers=2).connect() as client:
        opened = cbir_dist.open_index(index, client=client)
        assert answer(opened) == expected
        first = list(client.nthreads())
        client.run(die_in_next_scan, workers=first[:1])
        assert answer(opened) == expected
        client.wait_for_workers(2)
        assert first[0] not in client.nthreads()
        assert answer(opened) == answer(opened) == expected
        assert all(client.run(resident_bytes).values())  # the newcomer has a share
        client.run(die_in_next_scan)
        assert answer(opened) == expected


def test_a_cluster_with_no_worker_is_an_error(index):
    with ExitStack() as stack:
        cluster = distributed.LocalCluster(
            n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
        stack.enter_context(cluster)
        client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
        stack.enter_context(dask.config.set({"cbir.worker-timeout": "0.2s"}))
        with pytest.raises(ClusterError, match="no worker"):
            answer(cbir_dist.open_index(index, client=client))


def test_damage_on_one_worker_is_never_a_partial_answer(index, client):
    next(index.glob("vectors/*/*/c.*")).write_bytes(b"x")
    with pytest.raises(DamagedIndexError, match="--repair"):
        answer(cbir_dist.open_index(index, client=client))


def test_shares_are_even_and_mostly_stay_when_a_worker_joins():
    partitions = [
        SimpleNamespace(segment=SimpleNamespace(folder=f"segments/{i}", images=100))
        for i in range(600)
    ]
    workers = [f"tcp://127.0.0.1:{port}" for port in range(4000, 4006)]
    five, six = (assign(partitions, range(600), workers[:count]) for count in (5, 6))
    assert sorted(p for share in six.values() for p in share) == list(range(600))
    assert max(map(len, six.values())) <= 105
    assert sum(len(set(five[worker]) & set(six[worker])) for worker in five) > 450
    assert assign(partitions, range(600), workers[::-1]) == six


def test_a_client_that_cannot_serve_is_named(index, client):
    with distributed.Client(client.scheduler.address) as passing:
        opened = cbir_dist.open_index(index)
    with pytest.raises(ClusterError, match="client is closed"):
        answer(opened)
    with pytest.raises(ClusterError, match="client is closed"):
        cbir_dist.update(index, client=passing)
    with pytest.raises(UsageError, match=r"Client\(cluster\)"):
        cbir_dist.open_index(index, client=client.cluster)
