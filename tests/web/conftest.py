import pytest

from cbir_dist.web import service
from tests.display.support import awkward, browser, page  # noqa: F401
from tests.web.serving import serving

#: Makes the page look for a new snapshot ten times as often.
QUICK_POLLING = """{
  const usual = window.setInterval;
  window.setInterval = (call, milliseconds) => usual(call, milliseconds / 10);
}"""


@pytest.fixture
def quick_polling(page, monkeypatch):  # noqa: F811
    """For tests that wait for an open page to notice an update."""
    page.add_init_script(QUICK_POLLING)
    monkeypatch.setattr(service, "_FRESH_SECONDS", 0.1)


@pytest.fixture(scope="module")
def site(awkward, _cluster):  # noqa: F811
    with serving(awkward[1], _cluster) as site:
        yield site


@pytest.fixture
def changing(photos, build, client, tmp_path):
    """A server of `photos`, whose index, `tmp_path / "index"`, a test may write to."""
    build(photos, tmp_path / "index")
    with serving(tmp_path / "index", client) as site:
        yield site
