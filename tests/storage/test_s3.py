"""S3 as it really answers, from a real server behind a proxy that breaks requests."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from cbir_dist.errors import StorageError, UsageError
from cbir_dist.storage import s3
from cbir_dist.storage.files import ReadFailure, read_file, read_files, read_statuses
from cbir_dist.store import Store
from tests.s3 import KEY, SECRET, free_port
from tests.storage.support import Files, list_all, read, web_server, write


def read_by_obstore(proxy):
    return b"botocore" not in proxy.head.lower()


@pytest.mark.parametrize("key", ["plain.jpg", "odd\t.jpg"])  # obstore reads one, s3fs the other
def test_s3_faults(bucket, proxy, monkeypatch, key):
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "1")
    options, url = bucket.through(proxy).options, f"{bucket.url}/{key}"
    bucket.put(key, b"data")
    read(url, options)
    assert read_by_obstore(proxy) == (key == "plain.jpg")
    for faults in ([503, "reset", "drop"], ["hang"]):
        proxy.rule = lambda *_, faults=faults: faults.pop() if faults else None
        assert (read(url, options).data, faults) == (b"data", [])
    assert read(f"{url}.gone", options).reason.endswith("does not exist (NoSuchKey)")
    proxy.rule, proxy.requests = lambda *_: 403, []
    assert "Denied" in read(url, options).reason
    assert len(proxy.requests) == 1
    proxy.rule = lambda *_: 500
    failure = read(url, options)
    assert not failure.permanent
    assert "InternalError" in failure.reason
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
    assert read_by_obstore(proxy)
    assert [method for method, _ in proxy.requests] == ["HEAD", "GET", "GET"]


def test_a_public_bucket(bucket):
    bucket.put("a.jpg", b"a")
    statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    statement["Resource"] = f"arn:aws:s3:::{bucket.name}/*"
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    bucket.client.put_bucket_policy(Bucket=bucket.name, Policy=policy)
    options = {"anon": True, "endpoint_url": bucket.endpoint}
    assert [read_file(f"{bucket.url}/a.jpg", options) for _ in range(2)] == [b"a", b"a"]


def test_eight_seconds_of_slow_down_fail_nothing(bucket, proxy):
    bucket.put("raw/a.jpg", b"a")
    options, url = bucket.through(proxy).options, f"{bucket.url}/raw/a.jpg"
    store = Store.at(f"{bucket.url}/index", options)
    assert read(url, options).data == b"a"
    end = time.monotonic() + 8
    proxy.rule = lambda *_: 503 if time.monotonic() < end else None
    with ThreadPoolExecutor(3) as pool:
        listing = pool.submit(list_all, f"{bucket.url}/raw", storage_options=options)
        written = pool.submit(store.write, "a", b"index")
        statuses = pool.submit(list, read_statuses([url] * 10, options))
        assert {content.data for content in read_files([url] * 300, [1] * 300, options)} == {b"a"}
    assert (list(listing.result().files), listing.result().unlisted) == (["a.jpg"], {})
    assert [status.size for status in statuses.result()] == [1] * 10
    assert store.read(written.result()) == b"index"
    assert len(proxy.requests) < 300 + 8 * 80, "it slowed down"


@pytest.mark.parametrize("key", ["plain.jpg", "odd\t.jpg"])
def test_an_expired_token_is_named_and_is_no_outage(bucket, proxy, key):
    bucket.put(key, b"a")
    options, urls = bucket.through(proxy).options, [f"{bucket.url}/{key}"] * 20
    read(urls[0], options)
    proxy.rule = lambda *_: (400, "ExpiredToken")
    reasons = [failure.reason for failure in read_files(urls, [1] * 20, options)]
    reasons += map(str, read_statuses(urls, options))
    reasons += list_all(bucket.url, storage_options=options).unlisted.values()
    assert len(reasons) == 41 and all("credentials have expired" in text for text in reasons)
    with pytest.raises(StorageError, match="ExpiredToken"):
        Store.at(bucket.url, options).write("a", b"")


@pytest.mark.parametrize("way", ["file", "process"])
def test_renewed_credentials_are_picked_up(bucket, proxy, tmp_path, monkeypatch, way):
    def issue(key, minutes):
        expiry = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
        keys = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": SECRET, "Expiration": expiry}
        (tmp_path / "keys").write_text(json.dumps(keys))
        (tmp_path / "config").write_text(
            f"[default]\naws_access_key_id = {key}\naws_secret_access_key = {SECRET}"
            if way == "file"
            else f"[default]\ncredential_process = cat {tmp_path}/keys"
        )

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    bucket.put("a.jpg", b"a")
    options, url = {"endpoint_url": proxy.endpoint}, f"{bucket.url}/a.jpg"
    proxy.rule = lambda *_: (400, "ExpiredToken") if b"Credential=old/" in proxy.head else None
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "2")
    issue("old", 60)
    assert "expired" in read(url, options).reason
    issue(KEY, 60)
    time.sleep(0.25)  # the least time between two renewals
    assert read(url, options).data == b"a"


@pytest.mark.parametrize("key", ["plain.jpg", "odd\t.jpg"])
def test_an_archived_object_is_named(bucket, proxy, key):
    proxy.rule = lambda method, _: (403, "InvalidObjectState") if method == "GET" else None
    failure = read(f"{bucket.url}/{key}", bucket.through(proxy).options)
    assert failure.reason.startswith("it is archived")
    assert (failure.archived, failure.permanent) == (True, False)


def test_a_conflict_of_conditional_puts_is_retried(bucket, proxy):
    conflicts = [(409, "ConditionalRequestConflict"), None] * 2
    proxy.rule = lambda method, _: conflicts.pop(0) if method == "PUT" else None
    store = Store.at(bucket.url, bucket.through(proxy).options)
    assert (store.initialise(), conflicts) == (store.identity(), [])


@pytest.mark.parametrize(
    ("name", "options", "endpoint"),
    [
        ("photos", {}, "https://photos.s3.eu-west-1.amazonaws.com"),
        ("my.photos", {}, "https://s3.eu-west-1.amazonaws.com/my.photos"),
        ("photos", {"endpoint_url": "https://s3.test:9/"}, "https://s3.test:9/photos"),
        (
            "photos",
            {
                "endpoint_url": "https://s3.test",
                "config_kwargs": {"s3": {"addressing_style": "virtual"}},
            },
            "https://photos.s3.test",
        ),
    ],
)
def test_the_endpoint_comes_from_the_settings(monkeypatch, name, options, endpoint):
    """No request is sent."""
    reply = {"ResponseMetadata": {"HTTPHeaders": {"x-amz-bucket-region": "eu-west-1"}}}
    monkeypatch.setattr(s3._Session, "call", lambda *_: reply)
    config = s3._Session(name, options)._connect_obstore().config
    assert endpoint in config.values() and config["region"] == "eu-west-1"


def test_a_hang_while_connecting_fails_no_file(bucket, proxy, monkeypatch):
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "2")
    bucket.put("a.jpg", b"a")
    faults = ["hang"]
    proxy.rule = lambda *_: faults.pop() if faults else None
    contents = read_files([f"{bucket.url}/a.jpg"] * 4, [1] * 4, bucket.through(proxy).options)
    assert [content.data for content in contents] == [b"a"] * 4


def test_a_private_certificate_authority(tmp_path, monkeypatch):
    """An object store is a web server to one who only reads."""
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "1")
    write(tmp_path, ["bucket/a.jpg"])

    class NoBucketRequests(Files):
        def do_HEAD(self):  # noqa: N802
            self.send_error(403)

    with web_server(tmp_path, NoBucketRequests, certificate=tmp_path / "server.pem") as endpoint:
        options = {"anon": True, "endpoint_url": endpoint}
        assert isinstance(read("s3://bucket/a.jpg", options), ReadFailure)
        monkeypatch.delenv("CBIR_STORAGE_TIMEOUT")
        for verify in (str(tmp_path / "server.pem.crt"), False):
            content = read("s3://bucket/a.jpg", options | {"client_kwargs": {"verify": verify}})
            assert content.data == b"bucket/a.jpg"


def test_a_misspelt_option_is_a_usage_error(bucket):
    with pytest.raises(UsageError, match="anonymous"):
        read_file(f"{bucket.url}/a.jpg", bucket.options | {"anonymous": True})


@pytest.mark.parametrize("key", ["plain.jpg", "odd\t.jpg"])
@pytest.mark.parametrize("bypassed", [False, True])
def test_proxy_variables(bucket, proxy, proxy_variables, key, bypassed):
    bucket.put(key, b"a")
    proxy_variables(HTTP_PROXY=proxy.endpoint, NO_PROXY="127.0.0.1" * bypassed)
    assert read(f"{bucket.url}/{key}", bucket.options).data == b"a"
    assert any(method == "GET" for method, _ in proxy.requests) != bypassed


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"profile": "absent"}, r"profile \(absent\) could not be found"),
        ({"secret": "alone"}, "Partial credentials"),
        ({"client_kwargs": "text"}, "Wrong storage options"),
        ({"config_kwargs": "text"}, "Wrong storage options"),
        ({"endpoint_url": "127.0.0.1:9000"}, "start it with https://"),
    ],
)
def test_a_wrong_setting_is_no_failure_to_retry(options, reason):
    with pytest.raises(UsageError, match=reason):
        read_file(
            "s3://photos/a.jpg", {"endpoint_url": f"http://127.0.0.1:{free_port()}"} | options
        )
