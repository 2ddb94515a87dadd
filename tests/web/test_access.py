import json
import os
import signal
import subprocess
from contextlib import nullcontext
from urllib.parse import urlsplit

import pytest

from cbir_dist.errors import UsageError
from cbir_dist.web.access import Access
from cbir_dist.web.guard import MAX_UPLOAD_BYTES
from tests.cluster.support import tls_variables
from tests.support import COMMAND
from tests.web.serving import Site, serving


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9", 200),
        ("LOCALHOST", 200),
        ("[::1]:8765", 200),
        ("photos.example", 403),
        ("localhost.example", 403),
        ("127.0.0.1.example", 403),
        ("192.0.2.1", 403),
    ],
)
def test_the_host_header_must_name_this_machine(site, host, status):
    for path in ("/", "/api/info"):
        assert site.request(path, headers={"Host": host}).status == status


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_other_sites_may_link_to_the_page_and_not_call_the_api(site, headers):
    assert site.request("/api/info", headers=headers).status == 403
    assert site.request("/api/search", b"", headers).status == 403
    assert site.request("/", headers=headers).status == 200
    assert site.request("/api/info", headers={"Origin": site.url.rstrip("/")}).status == 200


def test_a_large_upload_is_refused_before_it_is_sent(site):
    answer = site.request("/api/search", b"", {"Content-Length": MAX_UPLOAD_BYTES + 1})
    assert answer.status == 413
    assert "64,000,000 bytes" in answer.json["error"]


def test_so_is_one_in_chunks(site):
    announced = f"{MAX_UPLOAD_BYTES + 1:x}\r\n".encode()
    assert site.request("/api/search", announced, {"Transfer-Encoding": "chunked"}).status == 400


def test_every_answer_has_the_policy(site):
    for path in ("/", "/api/info", "/missing"):
        policy = site.request(path).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy


@pytest.mark.parametrize(
    ("bound", "needed"),
    [
        (["127.0.0.1", "::1"], False),
        (["0.0.0.0"], True),
        (["::"], True),
        (["::1", "192.0.2.1"], True),
    ],
)
def test_any_address_but_loopback_needs_a_token(bound, needed):
    with pytest.raises(UsageError, match="--no-token") if needed else nullcontext():
        assert Access.of("box", bound, (), None).accepts(None)
    access = Access.of("box", bound, (), "x" * 16)
    assert not access.accepts(None) and not access.accepts("")
    assert access.knows_host("192.0.2.1:80") == needed
    assert not access.knows_host("photos.example")


@pytest.mark.parametrize("token", ["short", "long enough but with spaces"])
def test_a_weak_token_is_refused(token):
    with pytest.raises(UsageError, match="CBIR_TOKEN must be"):
        Access.of("localhost", ["127.0.0.1"], (), token)


def test_nothing_of_the_index_is_given_without_the_token(site):
    picture = f"images/{site.images()['000.jpg']['id']}/large"
    stranger, key = Site(site.url), site.api("info")["picture_key"]
    wrong = [{}, {"Authorization": "Bearer wröng"}, {"Authorization": f"Bearer {key}"}]
    for name in ("info", "sample", "search", "duplicates", "skipped", picture):
        for headers in wrong:
            assert stranger.request(f"/api/{name}", headers=headers).status == 401
        assert stranger.request(f"/api/{name}", key="wröng").status == 401
        assert stranger.request(f"/api/{name}", key=key).status == (200 if name == picture else 401)


def test_an_allowed_host_name(awkward, client):
    with serving(awkward[1], client, ["photos.example"]) as shared:
        assert shared.request("/api/info", headers={"Host": "photos.example"}).status == 200


def test_the_command_prints_its_address_logs_no_secret_and_stops_cleanly(awkward, client, tmp_path):
    command = [*COMMAND, "serve", awkward[1], "--port", "0", "--access-log", tmp_path / "log"]
    command += ["--filterable", "Width, height"]
    command += ["--scheduler", client.scheduler.address]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        command, text=True, env=os.environ | tls_variables(client), **pipes
    ) as process:
        try:
            url, token = process.stdout.readline().strip().split("#token=")
            assert url.startswith("http://127.0.0.1:")
            assert Site(url).request("/api/info").status == 401
            image = awkward[0] / "red" / "003.jpg"
            answer = Site(url, token).api("search", image.read_bytes())
            assert answer["hits"][0]["path"] == str(image)
            info = Site(url, token).api("info")
            assert list(info["filterable"]) == ["width", "height"]
            picture = f"/api/images/{answer['hits'][0]['id']}/thumbnail"
            Site(url).request(picture, key=info["picture_key"])
            Site(url).request(f"/{token}", token=token)
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 0
    log = (tmp_path / "log").read_text()
    assert [(r["method"], r["route"], r["status"]) for r in map(json.loads, log.splitlines())] == [
        ("GET", "info", 401),
        ("POST", "search", 200),
        ("GET", "info", 200),
        ("GET", "picture", 200),
        ("GET", "page", 404),
    ]
    assert token not in log and info["picture_key"] not in log


def test_the_command_says_why_it_cannot_start(awkward, site, cbir, tmp_path):
    taken = cbir("serve", awkward[1], "--port", urlsplit(site.url).port)
    assert (taken.status, taken.err.count("\n")) == (1, 1)
    assert "choose another --host or --port" in taken.err
    shared = cbir("serve", awkward[1], "--port", 0, "--no-token", "--allow-host", "photos.example")
    assert (shared.status, shared.out) == (2, "")
    assert "no index" in cbir("serve", tmp_path).err
    assert "no column 'price'" in cbir("serve", awkward[1], "--filterable", "price").err
    assert "another --access-log" in cbir("serve", awkward[1], "--access-log", tmp_path).err
