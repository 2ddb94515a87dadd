import errno
import json
import os
import threading
from types import SimpleNamespace

import psutil
import pytest

from cbir_dist.errors import SourceError
from cbir_dist.images import formats
from cbir_dist.images.reading import ReadFailure, read_file, read_files, read_statuses
from cbir_dist.images.storage import Storages, disk
from tests.images.sources import Files, list_all, web_server, write
from tests.s3 import KEY, SECRET, free_port


def read(location, options=None, size=None):
    [outcome] = read_files([str(location)], [size], options)
    return outcome


def is_direct(bucket, options):
    return Storages(options).of(bucket.url)._direct is not None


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
    monkeypatch.setattr(formats, "MAX_BYTES", 4)
    write(tmp_path, ["a.jpg"])
    bucket.upload(tmp_path)
    options = {"s3": bucket.through(proxy).options}
    with web_server(tmp_path) as web:
        for root in (str(tmp_path), web, bucket.url):
            token = list_all(root, storage_options=options).files["a.jpg"][1]
            refusal = ReadFailure("larger than the limit of 4 bytes", True, token)
            assert read(f"{root}/a.jpg", options, size=5) == refusal
            assert ("GET", f"/{bucket.name}/a.jpg") not in proxy.requests
            assert read(f"{root}/a.jpg", options) == refusal


@pytest.mark.parametrize("key", ["plain.jpg", "odd\t.jpg"])  # obstore reads one, s3fs the other
def test_s3_faults(bucket, proxy, monkeypatch, key):
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "1")
    options, url = bucket.through(proxy).options, f"{bucket.url}/{key}"
    bucket.put(key, b"data")
    read(url, options)
    assert is_direct(bucket, options) == (key == "plain.jpg")
    for faults in ([503, "reset", "drop"], ["hang"]):
        proxy.rule = lambda *_, faults=faults: faults.pop() if faults else None
        assert (read(url, options).data, faults) == (b"data", [])
    assert read(f"{url}.gone", options) == ReadFailure("The specified key does not exist")
    proxy.rule, proxy.requests = lambda *_: 403, []
    assert "Denied" in read(url, options).reason
    assert len(proxy.requests) == 1
    proxy.rule = lambda *_: 503
    failure = read(url, options)
    assert not failure.permanent
    assert "503" in failure.reason or "SlowDown" in failure.reason
    assert len(failure.reason) < 100


def test_an_object_takes_one_request(bucket, proxy):
    bucket.put("a.jpg", b"a")
    options, url = bucket.through(proxy).options, f"{bucket.url}/a.jpg"
    token = read(url, options).token
    proxy.requests.clear()
    assert {content.data for content in read_files([url] * 20, [1] * 20, options)} == {b"a"}
    assert list(read_statuses([url], options)) == [(1, token)]
    assert [method for method, _ in proxy.requests] == ["GET"] * 20 + ["HEAD"]


def test_a_partition_on_a_dead_server_fails_as_a_whole(monkeypatch):
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "0.5")
    options = {"endpoint_url": f"http://127.0.0.1:{free_port()}"}
    failures = list(read_files([f"s3://bucket/{n}.jpg" for n in range(8000)], [1] * 8000, options))
    assert sum(failure.reason.startswith("storage is down") for failure in failures) > 7900


@pytest.mark.parametrize("way", ["variables", "profile", "process", "options beat variables"])
def test_aws_settings_reach_both_clients(bucket, proxy, tmp_path, monkeypatch, way):
    bucket.put("a.jpg", b"a")
    options = None
    for name, value in bucket.through(proxy).environment.items():
        monkeypatch.setenv(name, value)
    if way == "options beat variables":
        options = {"key": KEY, "secret": SECRET, "client_kwargs": {"endpoint_url": proxy.endpoint}}
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        monkeypatch.setenv("AWS_SESSION_TOKEN", "wrong")
        for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            monkeypatch.setenv(name, bucket.server.endpoint)
    elif way != "variables":
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
            monkeypatch.delenv(name)
        keys = f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}"
        if way == "process":
            printed = json.dumps({"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET})
            keys = f"credential_process = echo '{printed}'"
        (tmp_path / "config").write_text(f"[profile p]\nendpoint_url = {proxy.endpoint}\n{keys}")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_PROFILE", "p")
    assert [read_file(f"{bucket.url}/a.jpg", options) for _ in range(2)] == [b"a", b"a"]
    assert is_direct(bucket, options)
    assert [method for method, _ in proxy.requests] == ["GET", "HEAD", "GET"]


def test_a_public_bucket(bucket):
    bucket.put("a.jpg", b"a")
    statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    statement["Resource"] = f"arn:aws:s3:::{bucket.name}/*"
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    bucket.client.put_bucket_policy(Bucket=bucket.name, Policy=policy)
    options = {"anon": True, "endpoint_url": bucket.endpoint}
    assert [read_file(f"{bucket.url}/a.jpg", options) for _ in range(2)] == [b"a", b"a"]


def test_web_errors_and_servers_that_refuse_head(tmp_path, monkeypatch):
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "1")
    busy = [503, 429]

    class Awkward(Files):
        def do_HEAD(self):  # noqa: N802
            self.send_error(405)

        def do_GET(self):  # noqa: N802
            return self.send_error(busy.pop()) if busy else super().do_GET()

    write(tmp_path, ["a"])
    with web_server(tmp_path, Awkward) as url:
        content = read(f"{url}/a")
        assert (content.data, busy) == (b"a", [])
        assert list(read_statuses([f"{url}/a"], None)) == [(1, content.token)]
        with pytest.raises(SourceError, match="404") as caught:
            read_file(f"{url}/gone?sig=hunter2", None)
    assert "hunter2" not in str(caught.value)
