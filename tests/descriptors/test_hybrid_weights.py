"""Getting the weights: from the real hub, from a folder, and from loopback hubs that misbehave."""

import re
import shutil
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
from numpy.testing import assert_equal

from cbir_dist.descriptors import get_descriptor
from cbir_dist.descriptors.base import WeightsUnavailableError
from cbir_dist.descriptors.hybrid import Hybrid, weights
from cbir_dist.errors import UsageError
from tests.support import write_image

PATIENCE = 2
PATH = f"/{weights.REPOSITORY}/resolve/{weights.COMMIT}/{weights.FILE}"


@pytest.fixture(scope="module")
def real():
    return weights.downloaded()


@pytest.fixture
def hub(real, tmp_path, monkeypatch):
    """A hub on loopback with an empty cache, which behaves as its `mode` says."""
    data, done = real.read_bytes(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if server.mode == "silent":
                done.wait()
                return False
            if server.mode == "forbidden" or self.path != PATH:
                self.send_error(403 if server.mode == "forbidden" else 404)
                return False
            self.send_response(200)
            self.send_header("X-Repo-Commit", weights.COMMIT)
            self.send_header("ETag", weights.SHA256)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            return True

        def do_GET(self):
            if not self.do_HEAD():
                return
            body = bytes(len(data)) if server.mode == "wrong" else data
            with suppress(OSError):
                for start in range(0, 600_000, 100_000):
                    self.wfile.write(body[start : start + 100_000])
                    done.wait({"slow": PATIENCE / 4, "stalling": None}.get(server.mode, 0))
                self.wfile.write(body[600_000:])

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setattr(weights, "PATIENCE", PATIENCE)
    monkeypatch.delenv(weights.FOLDER_VARIABLE, raising=False)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    for name, value in {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": tmp_path / "home",
        "HF_HUB_CACHE": tmp_path / "cache",
        "HF_HUB_OFFLINE": 0,
        "HF_HUB_ETAG_TIMEOUT": 100_000,
        "HF_HUB_DOWNLOAD_TIMEOUT": 100_000,
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, str(value))
    yield server
    done.set()
    server.shutdown()
    server.server_close()


def test_a_slow_download_goes_on_and_then_needs_no_hub(hub, real, caplog):
    caplog.set_level("WARNING")
    hub.mode, start = "slow", time.monotonic()
    path = weights.downloaded()
    assert time.monotonic() - start > PATIENCE
    assert "Still downloading" in caplog.text
    assert path != real and path.read_bytes() == real.read_bytes()
    hub.mode = "silent"
    assert weights.downloaded() == path


@pytest.mark.parametrize(
    ("mode", "reason"),
    [("silent", "nothing arrived"), ("stalling", "nothing arrived"), ("forbidden", "status 403")],
)
def test_a_hub_that_does_not_deliver_is_given_up(hub, mode, reason):
    hub.mode, before = mode, set(psutil.Process().children())
    with pytest.raises(WeightsUnavailableError, match=f"{reason}.*--param weights=FOLDER"):
        Hybrid().create_assets()
    assert set(psutil.Process().children()) <= before


def test_no_connection_is_explained_without_the_address(hub, monkeypatch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "HF_ENDPOINT", f"http://me:secret@127.0.0.1:{unanswered.getsockname()[1]}"
        )
        with pytest.raises(WeightsUnavailableError, match="--descriptor fusion") as caught:
            Hybrid().create_assets()
    assert "secret" not in str(caught.value)


def test_other_bytes_from_the_hub_are_refused_and_the_advice_works(hub):
    hub.mode = "wrong"
    with pytest.raises(WeightsUnavailableError, match="of another model") as caught:
        Hybrid().create_assets()
    Path(re.search("delete (.*), so", str(caught.value))[1]).unlink()
    hub.mode = "well"
    assert Hybrid().create_assets()["weights"].any()


def test_a_folder_gives_the_assets_of_the_hub(real, tmp_path, monkeypatch):
    monkeypatch.delenv(weights.FOLDER_VARIABLE, raising=False)
    expected = Hybrid().create_assets()
    file = shutil.copy(real, tmp_path)
    monkeypatch.delattr(weights, "downloaded")
    assert_equal(get_descriptor("hybrid", weights=tmp_path).create_assets(), expected)
    monkeypatch.chdir(tmp_path)
    assert Hybrid(weights=".").spec()["parameters"]["weights"] == str(tmp_path)
    monkeypatch.setenv(weights.FOLDER_VARIABLE, file)
    assert_equal(Hybrid().create_assets(), expected)


@pytest.mark.parametrize(("size", "reason"), [(None, "No such file"), (10**6, "incomplete")])
def test_a_wrong_folder_is_a_mistake_and_no_reason_to_do_without(real, tmp_path, size, reason):
    if size:
        (tmp_path / weights.FILE).write_bytes(real.read_bytes()[:size])
    with pytest.raises(UsageError, match=f"{reason}.*save https://"):
        Hybrid(weights=str(tmp_path)).create_assets()


def test_the_default_falls_back_only_if_none_was_named(hub, photos, tmp_path, cbir, caplog):
    def descriptor(name):
        return cbir("info", tmp_path / name, "--json").records[0]["descriptor"]

    hub.mode = "forbidden"
    named = cbir("index", photos, "--to", tmp_path / "named", "--descriptor", "hybrid")
    assert named.status == 1 and "--descriptor fusion" in named.err
    caplog.set_level("WARNING")
    assert cbir("index", photos, "--to", tmp_path / "first").status == 0
    assert "--descriptor hybrid --change-descriptor" in caplog.text

    hub.mode = "well"
    for name in ("first", "second"):
        assert cbir("index", photos, "--to", tmp_path / name).status == 0
    assert (descriptor("first"), descriptor("second")) == ("fusion", "hybrid")

    hub.mode = "forbidden"
    shutil.rmtree(tmp_path / "cache")
    write_image(photos / "new.jpg", 100)
    assert cbir("update", tmp_path / "second", "--json").records[0]["added"] == 1
    assert cbir("query", tmp_path / "second", photos / "new.jpg", "-k", 1).status == 0
