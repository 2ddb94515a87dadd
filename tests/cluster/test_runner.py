"""`Runner`, on threads and on workers."""

import threading
import time

import pytest

from cbir_dist.cluster import Runner


def test_threads_and_workers_give_the_same_results_in_order(client):
    for runner in (Runner(None, 2), Runner(client)):
        assert runner.map(int, ["11", "1", "10"], base=2) == [3, 1, 2]
        assert runner.reduce(str, "".join, range(99)) == "".join(map(str, range(99)))


def test_an_error_is_raised_only_once_no_thread_is_at_work():
    started, finished = threading.Event(), []

    def task(item):
        if item == "bad":
            started.wait(10)
            raise KeyError(item)
        started.set()
        time.sleep(0.05)
        finished.append(item)

    with pytest.raises(KeyError):
        Runner(None, 2).map(task, ["bad", "slow"])
    assert finished == ["slow"]
