import errno
import os
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import psutil
import pytest

from cbir_dist.errors import DamagedIndexError, SourceError
from cbir_dist.storage import disk, protocol
from cbir_dist.storage.files import ReadFailure, read_file, read_files, relative_to
from cbir_dist.store import Store
from cbir_dist.store.backends import Backend
from tests.storage.support import list_all, read, web_server, write


def test_an_edit_that_keeps_size_and_mtime_changes_the_token(tmp_path):
    file, tokens = tmp_path / "a.jpg", set()
    for number in range(10):
        file.write_bytes(b"%d" % number)
        os.utime(file, ns=(0, 0))
        listed = list_all(tmp_path).files["a.jpg"][1]
        assert listed not in tokens
        assert read(file).token == listed
        tokens.add(listed)


@pytest.mark.parametrize(
    ("age", "ctime", "wait"),
    [(0.005, 7.5, 0.015), (0.5, 8, 1.5), (0.5, 7.5, 0), (-3600, 7.5, 0)],
)
def test_only_a_file_from_this_tick_is_waited_for(monkeypatch, age, ctime, wait):
    pauses = []
    clock = SimpleNamespace(time_ns=lambda: int((ctime + age) * 1e9), sleep=pauses.append)
    monkeypatch.setattr(disk, "time", clock)
    disk._wait_out_tick(SimpleNamespace(st_ctime_ns=int(ctime * 1e9)))
    assert sum(pauses) == pytest.approx(wait)


def on_read(monkeypatch, file, *actions):
    """Do each action within one read of the file."""
    real_read, waiting, inode = os.read, list(actions), file.stat().st_ino

    def hooked(descriptor, size):
        data = real_read(descriptor, size)
        if waiting and os.fstat(descriptor).st_ino == inode:
            waiting.pop(0)()
        return data

    monkeypatch.setattr(os, "read", hooked)


def test_a_file_that_changes_during_the_read_is_read_again(tmp_path, monkeypatch):
    file = tmp_path / "a.jpg"
    file.write_bytes(b"old")
    on_read(monkeypatch, file, lambda: file.write_bytes(b"new"))
    content = read(file)
    assert (content.data, content.token) == (b"new", list_all(tmp_path).files["a.jpg"][1])


def test_a_passing_disk_error_is_retried(tmp_path, monkeypatch):
    def fail():
        raise OSError(errno.ESTALE, "Stale file handle")

    write(tmp_path, "abc")
    on_read(monkeypatch, tmp_path / "b", fail, fail)
    contents = read_files([str(tmp_path / name) for name in "abc"], [1] * 3, None)
    assert [content.data for content in contents] == [b"a", b"b", b"c"]


def test_a_hung_read_on_a_network_mount_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "0.3")
    mount = SimpleNamespace(mountpoint=str(tmp_path / "nas"), fstype="nfs4")
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [mount])
    write(tmp_path, ["nas/a"])
    (tmp_path / "link").symlink_to("nas")
    over, returned = threading.Event(), []
    on_read(monkeypatch, tmp_path / "nas/a", lambda: returned.append(over.wait(30)))
    assert (read(tmp_path / "link/a").data, returned) == (b"nas/a", [])
    over.set()


def test_what_is_not_a_file_fails_alone(tmp_path):
    write(tmp_path, ["folder/a"])
    os.mkfifo(tmp_path / "pipe")
    places = [str(tmp_path / name) for name in ("gone", "folder", "pipe", "folder/a")]
    *failures, content = read_files(places, [None] * 4, None)
    reasons = ["No such file or directory", "it is a folder", "it is not a file"]
    assert (failures, content.data) == (list(map(ReadFailure, reasons)), b"folder/a")
    with pytest.raises(SourceError, match=r"Cannot read .*gone: No such file or directory; check"):
        read_file(places[0], None)


def test_a_file_past_the_limit_is_refused_with_its_token(tmp_path, bucket, proxy, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_BYTES", 999)
    (tmp_path / "a.jpg").write_bytes(bytes(1000))
    bucket.upload(tmp_path)
    options = {"s3": bucket.through(proxy).options}
    with web_server(tmp_path) as web:
        for root in (str(tmp_path), web, bucket.url):
            token = list_all(root, storage_options=options).files["a.jpg"][1]
            refusal = ReadFailure("larger than the limit of 999 bytes", True, token)
            assert read(f"{root}/a.jpg", options, size=1000) == refusal
            assert ("GET", f"/{bucket.name}/a.jpg") not in proxy.requests
            assert read(f"{root}/a.jpg", options) == refusal


def test_relative_to_needs_a_whole_name():
    assert relative_to("s3://b/a", "s3://b/a/x/y") == "x/y"
    assert relative_to("s3://b/a", "s3://b/a") == ""
    assert relative_to("s3://b/a", "s3://b/ab") is None


@pytest.mark.parametrize("kind", ["disk", "s3", "s3 with an odd key", "fsspec"])
def test_every_storage_holds_an_index_alike(kind, tmp_path, request):
    root, options = {"disk": str(tmp_path), "fsspec": f"memory://{tmp_path.name}"}.get(kind), None
    if root is None:
        bucket = request.getfixturevalue("bucket")
        root, options = bucket.url + "/a\tb" * (kind != "s3"), bucket.options
    store, backend = Store.at(root, options), Backend(root, options)
    assert (store.children(""), list(backend.walk("a"))) == ([], [])
    store.write("a/b/[1]", b"0123456789")
    assert [backend.create("a/1", data) for data in (b"first", b"second")] == [True, False]
    assert (backend.read("a/1"), sorted(store.children("a"))) == (b"first", ["1", "b"])
    backend.replace("a/1", b"new")
    files = sorted(backend.walk("a"))
    assert [file[:2] for file in files] == [("a/1", 3), ("a/b/[1]", 10)]
    assert all(abs(file.modified - time.time()) < 300 for file in files)
    for start, stop in ((0, 4), (3, 10), (5, 5)):
        assert store.read_range("a/b/[1]", start, stop) == b"0123456789"[start:stop]
    assert backend.read("a/b/[1]", 7) == b"789"
    for start in (8, 10, 11):
        with pytest.raises(DamagedIndexError, match="is cut short"):
            store.read_range("a/b/[1]", start, 12)
    for _ in range(2):
        store.delete("a/b/[1]")
    with pytest.raises(DamagedIndexError, match="is missing"):
        store.read_range("a/b/[1]", 0, 1)
    assert backend.read("a/1") == b"new"


def test_without_posix_calls_the_package_imports_lists_reads_and_commits(tmp_path):
    """The libraries are imported first, as they choose their own calls by `sys.platform`."""
    write(tmp_path, ["photos/a/1.jpg"])
    script = """
import importlib, os, pkgutil, sys
import cbir_dist
names = [m.name for m in pkgutil.walk_packages(cbir_dist.__path__, "cbir_dist.")]
names = [name for name in names if "__main__" not in name and ".huggingface." not in name]
for name in names:
    importlib.import_module(name)
for name in [name for name in sys.modules if name.startswith("cbir_dist")]:
    del sys.modules[name]
for name in "register_at_fork fork getuid chown posix_fadvise O_NONBLOCK O_DIRECTORY".split():
    delattr(os, name)
os.supports_fd.clear()
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
for name in names:
    importlib.import_module(name)
from cbir_dist.sources.folder import list_folder
from cbir_dist.storage.files import read_file
from cbir_dist.store import Store
assert list_folder(sys.argv[1] + "/photos", [b""]).files["path"].to_pylist() == [b"a/1.jpg"]
assert read_file(sys.argv[1] + "/photos/a/1.jpg", None) == b"photos/a/1.jpg"
assert Store.at(sys.argv[1] + "/index").initialise()
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
