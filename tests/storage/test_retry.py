import threading
import time
from collections import Counter

import pytest

from cbir_dist.errors import UsageError
from cbir_dist.storage import retry
from cbir_dist.storage.retry import ThrottledError, concurrently, extend_timeout


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "0.3")


def test_requests_run_together_and_answers_keep_their_order(monkeypatch):
    monkeypatch.delenv("CBIR_STORAGE_TIMEOUT")
    together = threading.Barrier(32)
    answers = concurrently(lambda item: (together.wait(5), item)[1], range(32))
    assert list(answers) == list(range(32))


def test_bytes_in_flight_are_bounded():
    started = []
    size = retry.MAX_BYTES_IN_FLIGHT // 3
    for item in concurrently(lambda i: started.append(i) or i, range(9), size_of=lambda _: size):
        time.sleep(0.005)
        assert max(started) <= item + 3


def test_only_transient_errors_are_retried():
    tries = Counter()

    def request(error):
        tries[error] += 1
        if error is not ConnectionResetError or tries[error] < 3:
            raise error
        return "read"

    errors = [ConnectionResetError, FileNotFoundError, PermissionError, TimeoutError]
    assert [type(outcome) for outcome in concurrently(request, errors)] == [str, *errors[1:]]
    assert [tries[error] for error in errors] == [3, 1, 1, retry.ATTEMPTS]


def test_throttling_slows_requests_down_but_not_for_ever(monkeypatch):
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "0.1")
    tries = []

    def request(item):
        tries.append(item)
        raise ThrottledError("SlowDown")

    assert [str(outcome) for outcome in concurrently(request, [0])] == ["SlowDown"]
    assert retry.ATTEMPTS < len(tries) < 60


def test_a_long_transfer_is_not_a_hang():
    tries = []

    def request(item):
        tries.append(item)
        extend_timeout(50 << 20)
        time.sleep(0.6)

    assert (list(concurrently(request, ["big"])), tries) == ([None], ["big"])


@pytest.mark.parametrize("hangs", [False, True])
def test_a_host_that_is_down_is_soon_left_alone(hangs):
    tried, over = set(), threading.Event()

    def request(item):
        if item >= 8000:
            return item
        tried.add(item)
        over.wait(60 * hangs)
        raise ConnectionRefusedError

    outcomes = list(concurrently(request, range(8003), host_of=lambda item: str(item >= 8000)))
    over.set()
    assert all(isinstance(outcome, OSError) for outcome in outcomes[:8000])
    assert outcomes[8000:] == [8000, 8001, 8002]
    assert len(tried) < 100


def test_a_run_of_broken_files_does_not_hide_the_rest():
    def request(item):
        if item < 100:
            raise OSError("Internal error")
        return item

    assert list(concurrently(request, range(300)))[100:] == list(range(100, 300))


@pytest.mark.parametrize("text", ["soon", "0", "-1"])
def test_a_bad_timeout_is_named(monkeypatch, text):
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", text)
    with pytest.raises(UsageError, match="number of seconds"):
        list(concurrently(str, [1]))
