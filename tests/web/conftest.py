import pytest

from tests.display.support import awkward, browser, page  # noqa: F401
from tests.web.serving import serving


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
