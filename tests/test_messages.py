"""The notice that kernels are being compiled."""

import calendar
import threading
from uuid import uuid4

import numba
import pytest

from cbir_dist import jit, messages
from cbir_dist.cluster import Cluster


@pytest.fixture
def compile_anew(monkeypatch, tmp_path):
    """A function that compiles a kernel which no cache has, in a process that has said nothing."""
    monkeypatch.delenv(messages.NOTICE_VARIABLE)
    monkeypatch.setattr(messages, "_said", threading.Lock())

    def run(folder=None):
        usual, numba.config.CACHE_DIR = (
            numba.config.CACHE_DIR,
            str(tmp_path / (folder or uuid4().hex)),
        )
        try:
            return jit.kernel(calendar.isleap)(2000)
        finally:
            numba.config.CACHE_DIR = usual

    return run


def test_it_is_said_once_and_on_stderr(compile_anew, capfd):
    compile_anew()
    compile_anew()
    out, err = capfd.readouterr()
    assert (out, err.count("\n"), err.split()[0]) == ("", 1, "Compiling")


def test_it_is_not_said_when_turned_off_nor_for_a_cached_kernel(compile_anew, capfd, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv(messages.NOTICE_VARIABLE, "0")
        compile_anew("same")
    with messages.quiet():
        compile_anew()
    compile_anew("same")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("progress", [True, False])
def test_the_client_says_it_for_the_workers(progress, compile_anew, client, capfd):
    with Cluster(client).starting(progress) as connect:
        # A worker's event comes before its result, on the same connections.
        connect().gather([client.submit(compile_anew, pure=False) for _ in range(2)])
    out, err = capfd.readouterr()
    assert (out, err.count("Compiling")) == ("", progress)
