from pathlib import Path

import pytest

from cbir_dist import locations
from cbir_dist.errors import UsageError


def test_one_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert locations.absolute("a/../b[1]/") == f"{tmp_path}/b[1]"
    assert locations.absolute(f"file://{tmp_path}/a%20b") == f"{tmp_path}/a b"
    assert locations.absolute("S3://bucket/a//b/") == "s3://bucket/a//b"


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2@bucket/a",
        "https://hunter2@example.test/a.jpg",
        "https://example.test/a.jpg?X-Amz-Signature=hunter2",
    ],
)
def test_credentials_are_refused_and_not_repeated(url):
    with pytest.raises(UsageError, match="holds credentials") as caught:
        locations.recordable(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("url", ["abfs://box@account/a", "https://example.test/a@2x.jpg?id=3"])
def test_other_at_signs_and_queries_are_kept(url):
    assert locations.recordable(url) == url


@pytest.mark.parametrize("url", ["simplecache::s3://bucket/a", "zip://a::/photos.zip"])
def test_a_chained_url_is_not_taken_for_a_path(url):
    with pytest.raises(UsageError, match="chained"):
        locations.absolute(url)


@pytest.mark.parametrize("url", [Path("s3://bucket/a"), "HTTPS:/hunter2@example.test/a.jpg"])
def test_a_url_that_lacks_a_slash_is_not_taken_for_a_path(url):
    with pytest.raises(UsageError, match="a URL needs") as caught:
        locations.absolute(url)
    assert "hunter2" not in str(caught.value)
    assert locations.absolute(f"./{url}").startswith("/")
