import threading
import time
from collections import Counter

import pytest

from cbir_dist.errors import UsageError
from cbir_dist.images.storage import overlap
from cbir_dist.images.storage.attempts import expect_bytes
from cbir_dist.images.storage.overlap import overlapped


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "0.3")


def test_requests_run_together_and_answers_keep_their_order(monkeypatch):
    monkeypatch.delenv("CBIR_STORAGE_TIMEOUT")
    together = threading.Barrier(32)
    answers = overlapped(lambda item: (together.wait(5), item)[1], range(32))
    assert list(answers) == list(range(32))


def test_bytes_in_flight_are_bounded():
    started = []
    size = overlap.MAX_BYTES_IN_FLIGHT // 3
    for item in overlapped(lambda i: started.append(i) or i, range(9), size_of=lambda _: size):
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
    assert [type(outcome) for outcome in overlapped(request, errors)] == [str, *errors[1:]]
    assert [tries[error] for error in errors] == [3, 1, 1, overlap.ATTEMPTS]


def test_a_long_transfer_is_not_a_hang():
    tries = []

    def request(item):
        tries.append(item)
        expect_bytes(50 << 20)
        time.sleep(0.6)

    assert (list(overlapped(request, ["big"])), tries) == ([None], ["big"])


@pytest.mark.parametrize("hangs", [False, True])
def test_a_host_that_is_down_is_soon_left_alone(hangs):
    tried, over = set(), threading.Event()

    def request(item):
        if item >= 8000:
            return item
        tried.add(item)
        over.wait(60 * hangs)
        raise ConnectionRefusedError

    outcomes = list(overlapped(request, range(8003), host_of=lambda item: str(item >= 8000)))
    over.set()
    assert all(isinstance(outcome, OSError) for outcome in outcomes[:8000])
    assert outcomes[8000:] == [8000, 8001, 8002]
    assert len(tried) < 100


def test_a_run_of_broken_files_does_not_hide_the_rest():
    def request(item):
        if item < 100:
            raise OSError("Internal error")
        return item

    assert list(overlapped(request, range(300)))[100:] == list(range(100, 300))


@pytest.mark.parametrize("text", ["soon", "0", "-1"])
def test_a_bad_timeout_is_named(monkeypatch, text):
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", text)
    with pytest.raises(UsageError, match="number of seconds"):
        list(overlapped(str, [1]))
