"""A worker inside the test's process, so that tests can watch it and break what it uses."""

import os
from functools import partial
from types import SimpleNamespace

import pytest

import cbir_dist
from cbir_dist.indexing import compute
from cbir_dist.storage.disk import Disk
from tests.indexing import plugin
from tests.indexing.support import worker_in_process


@pytest.fixture(scope="module")
def client():
    with worker_in_process() as client:
        yield client


@pytest.fixture(autouse=True)
def _unsynced(monkeypatch):
    """Only a power cut would show the difference, and syncing is most of a small run's time."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(scope="session")
def plugin_folder(tmp_path_factory):
    return plugin.install(tmp_path_factory.mktemp("plugin"))


@pytest.fixture
def sketch(plugin_folder, monkeypatch):
    monkeypatch.syspath_prepend(plugin_folder)
    return "sketch"


@pytest.fixture
def build(client):
    return partial(cbir_dist.build, client=client, progress=False, descriptor="cdh")


@pytest.fixture
def index(tmp_path, photos, build):
    """An index of `photos`, in three partitions: one for each folder."""
    build(photos, tmp_path / "index", partition_size=8)
    return tmp_path / "index"


@pytest.fixture
def spy(monkeypatch):
    """The local images read and asked about, and the bytes decoded, from now on."""
    seen = SimpleNamespace(read=[], stat=[], decode=[])

    def watch(owner, name, position, seen_as=None):
        original = getattr(owner, name)

        def watched(*arguments):
            if not str(arguments[position]).endswith((".csv", ".parquet")):
                getattr(seen, seen_as or name).append(arguments[position])
            return original(*arguments)

        monkeypatch.setattr(owner, name, watched)

    watch(Disk, "read", 1)
    watch(Disk, "stat", 1)
    watch(compute, "decode_sizes", 0, "decode")
    return seen
