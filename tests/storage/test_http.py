import pytest

from cbir_dist.errors import SourceError
from cbir_dist.storage.clients import Storages
from cbir_dist.storage.files import read_file, read_statuses
from tests.s3 import running_proxy
from tests.storage.support import Files, list_all, read, web_server, write

NAMES = ["12:30.jpg", "Bob's dog.jpg", "R&D.jpg"]
#: How each server's index page links to NAMES, among its other links.
PAGES = {
    "apache": """<a href="?C=N;O=D">Name</a> <a href="/">Parent Directory</a>
        <a href="./12:30.jpg"> <a href="Bob's%20dog.jpg"> <a href="R&amp;D.jpg">""",
    "caddy": """<a href="../">..</a> <a href=".."> <a href="?sort=name&order=desc">
        <a href="./12:30.jpg"> <a href="./Bob&#39;s%20dog.jpg"> <a href="./R&amp;D.jpg">
        <a rel="noopener noreferrer" href="https://caddyserver.test">Caddy</a>""",
    "nginx": """<a href="../">../</a>
        <a href="12%3A30.jpg"> <a href="Bob%27s%20dog.jpg"> <a href="R%26D.jpg">""",
    "absolute links": """<A HREF="/a%20b/"> <A HREF="/a%20b/12:30.jpg"> <a href=/other/x.jpg>
        <A HREF="/a b/Bob's%20dog.jpg"> <a href='/a%20b/R&amp;D.jpg'> <a href="http://[bad">""",
}


@pytest.mark.parametrize("server", PAGES)
def test_index_pages(tmp_path, server):
    write(tmp_path / "a b", NAMES)
    (tmp_path / "a b/index.html").write_text(PAGES[server])
    with web_server(tmp_path) as url:
        found = list_all(f"{url}/a%20b")
        assert (sorted(read(f"{url}/a%20b/{n}").data.decode() for n in found.files)) == NAMES
    assert not found.unlisted and not found.ignored


def test_a_range_from_a_server_that_ignores_ranges(tmp_path):
    write(tmp_path, ["abcdef"])
    with web_server(tmp_path) as url:
        assert Storages(None).of(url).read_range(f"{url}/abcdef", 1, 3) == b"bc"


def test_a_range_from_a_server_that_serves_them(bucket):
    bucket.put("a", b"abcdef")
    url = bucket.client.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": "a"})
    assert Storages(None).of(url).read_range(url, 1, 3) == b"bc"


@pytest.mark.parametrize(
    ("scheme", "bypassed", "methods"),
    [("http", "", {"GET"}), ("https", "", {"CONNECT"}), ("http", "127.0.0.1", set())],
)
def test_proxy_variables(tmp_path, proxy_variables, scheme, bypassed, methods):
    write(tmp_path, ["a"])
    with web_server(tmp_path) as url, running_proxy(url, rule=lambda *_: 403) as proxy:
        proxy_variables(**{f"{scheme.upper()}_PROXY": proxy.endpoint, "NO_PROXY": bypassed})
        proxy_variables(CBIR_STORAGE_TIMEOUT="1")
        outcome = read(f"{url}/a".replace("http", scheme))
    assert {method for method, _ in proxy.requests} == methods
    assert outcome.data == b"a" if bypassed else "403" in outcome.reason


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
