"""What an index should hold, what it does hold, and ways to act in the middle of a run."""

import os
import subprocess
import threading
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import dask
import pytest
from distributed import Client, LocalCluster

import cbir_dist
from cbir_dist.store import Store, history
from tests.support import picture

COUNTS = ("added", "changed", "moved", "removed", "unchanged", "skipped", "failed")


def counts(report):
    """The counts that are not 0."""
    return {name: getattr(report, name) for name in COUNTS if getattr(report, name)}


def files_in(*folders):
    """The path and hash of each JPEG file."""
    paths = [path for folder in folders for path in Path(folder).rglob("*.jpg") if path.is_file()]
    return sorted((str(path), sha256(path.read_bytes()).hexdigest()) for path in paths)


def everything(index, using=None, **options):
    """All the hits of one query, from a location or an open index."""
    if not isinstance(index, cbir_dist.Index):
        index = cbir_dist.open_index(index, workers=1, **options)
    hits = list(index.query(picture(1000), k=10**6, using=using))
    assert len(hits) == len(index)
    return hits


def rows_in(index, **options):
    """The path and hash of each searchable image, with repeats if the index has any."""
    return sorted((hit.path, hit.sha256) for hit in everything(index, **options))


def ranking(index, **options):
    return [(hit.path, hit.distance) for hit in everything(index, **options)]


def about(ranked):
    """Equal to `dict(ranking(...))` but for rounding, which a refit may change."""
    return pytest.approx(dict(ranked), rel=1e-5, abs=1e-5)


def head(index, storage_options=None):
    return history.head(Store.at(index, storage_options))


def tree(folder):
    """Changes if anything at or below a folder is written, even for a moment."""
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def overwrite_unnoticed(path, data):
    """Edit a file and restore its mtime. The size stays if `data` has the same length."""
    before = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@contextmanager
def interleaved(owner, name, action):
    """Run `action` once, just before the next call of a function."""
    original, results, chances = getattr(owner, name), [], [True]
    turn = threading.RLock()  # several threads may have the wrapper in hand

    def interrupted(*arguments, **options):
        setattr(owner, name, original)
        with turn:
            if chances:
                chances.clear()
                results.append(action())
        return original(*arguments, **options)

    setattr(owner, name, interrupted)
    try:
        yield results
    finally:
        setattr(owner, name, original)
    assert not chances, f"{name} was never reached"


@contextmanager
def worker_in_process():
    """A client of one worker with one thread, so that tasks run one after the other."""
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def interrupt():
    raise KeyboardInterrupt


@contextmanager
def mounted(folder, *arguments):
    folder.mkdir(parents=True, exist_ok=True)
    try:
        subprocess.run(["mount", *arguments, folder], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("mounting is not permitted")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
