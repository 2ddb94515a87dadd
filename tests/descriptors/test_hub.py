"""The weights of `dinov2` and `siglip` when the Hugging Face hub fails."""

import socket
import traceback

import pytest
from huggingface_hub import constants

from cbir_dist.descriptors.huggingface.weights import latest_weights, recorded_weights
from cbir_dist.errors import UsageError
from tests.s3 import running_proxy

COMMIT = "a" * 40
PASSWORD = "hunter2"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, and a hub that takes connections and never answers."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.2)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        yield tmp_path


def test_a_silent_hub_is_given_up(cache):
    with pytest.raises(UsageError, match=r"timed out.*--param model=FOLDER"):
        latest_weights("some/model", False)
    with pytest.raises(UsageError, match=f"hf download some/model --revision {COMMIT}"):
        recorded_weights("dinov2", "some/model", COMMIT, "", False)


def test_cached_weights_serve_when_the_hub_is_silent(cache):
    model = cache / "models--some--model"
    for name in (
        "refs/main",
        *(f"snapshots/{COMMIT}/{n}" for n in ("config.json", "model.safetensors")),
    ):
        (model / name).parent.mkdir(parents=True, exist_ok=True)
        (model / name).write_text(COMMIT)
    assert latest_weights("some/model", False).revision == COMMIT


def test_a_mirrors_password_is_not_shown(cache, monkeypatch):
    with running_proxy(constants.ENDPOINT, rule=lambda *_: 403) as mirror:
        address = mirror.endpoint.replace("//", f"//me:{PASSWORD}@")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 60)
        with pytest.raises(UsageError, match="403") as caught:
            latest_weights("some/model", False)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
