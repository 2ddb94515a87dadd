"""Web servers, which are only read. A location is a URL as a browser sends it, with its escapes."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from html.parser import HTMLParser
from threading import Lock, Semaphore
from typing import Any, NoReturn
from urllib.parse import unquote, urljoin
from weakref import WeakValueDictionary

from aiohttp import ClientResponse, ClientTimeout
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem

from cbir_dist.errors import SourceError, UsageError
from cbir_dist.locations import join, origin_of
from cbir_dist.storage.fsspec import NO_CACHES
from cbir_dist.storage.protocol import FileContent, FileInfo, Page, Status, check_size, range_header
from cbir_dist.storage.retry import ThrottledError, extend_timeout, timeout

_WORTH_RETRYING = (408, 425)


class _Host:
    """Limits the requests that one server gets at a time."""

    def __init__(self) -> None:
        self._turns = Semaphore(_requests_per_host())
        #: When a request last began, or received some of its body.
        self.active = time.monotonic()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Waiting is no hang, unless the requests ahead hang."""
        while not self._turns.acquire(timeout=timeout() / 4):
            if time.monotonic() - self.active > 3 * timeout() / 2:
                raise TimeoutError(f"no answer within {timeout():g} s")
            extend_timeout()
        try:
            self.active = time.monotonic()
            extend_timeout()
            yield
        finally:
            self._turns.release()


class Http:
    """fsspec interprets the options and owns the session; its own calls hide the HTTP status."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        # Without trust_env, aiohttp ignores HTTP_PROXY, HTTPS_PROXY and NO_PROXY.
        session = {"trust_env": True, **options.get("client_kwargs", {})}
        self._files = HTTPFileSystem(**{**options, **NO_CACHES, "client_kwargs": session})
        self._hosts, self._lock = WeakValueDictionary[str, _Host](), Lock()

    def read(self, location: str) -> FileContent:
        response, data = self._request("GET", location)
        return FileContent(data, _status(response).token)

    def read_range(self, location: str, start: int, stop: int | None) -> bytes:
        wanted = {"Range": range_header(start, stop)} if start or stop else {}
        response, data = self._request("GET", location, True, **wanted)
        return data if response.status == 206 else data[start:stop]  # it may ignore the range

    def stat(self, location: str) -> Status:
        try:
            return _status(self._request("HEAD", location, body=False)[0])
        except (SourceError, PermissionError):  # some servers and signed URLs allow only GET
            return _status(self._request("GET", location, body=False)[0])

    def list(self, folder: str, cursor: str | None = None, deep_after: str | None = None) -> Page:
        """What an index page links to directly below itself."""
        response, data = self._request("GET", join(folder, ""))
        base, links = str(response.url), _Links()
        links.feed(data.decode(errors="replace"))
        names, here = set(), unquote(base.rpartition("/")[0])
        for link in links.targets:
            with suppress(ValueError):  # not a URL
                url = urljoin(base, link)
                parent, _, name = url.removesuffix("/").rpartition("/")
                if name and unquote(parent) == here and "?" not in link and "#" not in link:
                    names.add(url[len(parent) + 1 :])
        folders = {name for name in names if name.endswith("/")}
        return Page([FileInfo(name) for name in sorted(names - folders)], sorted(folders))

    def write(self, *_: Any, **__: Any) -> NoReturn:
        raise PermissionError("a web server can only be read")

    create = delete = write

    def _request(
        self, method: str, url: str, body: bool = True, **headers: str
    ) -> tuple[ClientResponse, bytes]:
        with self._lock:
            host = self._hosts.setdefault(origin_of(url), _Host())
        limits = ClientTimeout(sock_connect=3 * timeout(), sock_read=3 * timeout())
        options = {"timeout": limits} | self._files.kwargs
        # Compression would make the size, and on some servers the ETag, depend on the method.
        options["headers"] = {"Accept-Encoding": "identity"} | options.get("headers", {}) | headers

        async def send() -> tuple[ClientResponse, bytes]:
            session = await self._files.set_session()
            async with session.request(method, self._files.encode_url(url), **options) as response:
                _raise_for_status(response)
                return response, await _body(response, host) if body else b""

        with host.turn():
            reply: tuple[ClientResponse, bytes] = sync(self._files.loop, send)
        return reply


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.targets += [value for name, value in attrs if (tag, name) == ("a", "href") and value]


def _requests_per_host() -> int:
    """At a time, from one process."""
    text = os.environ.get("CBIR_REQUESTS_PER_HOST") or "8"
    if not (text.isdecimal() and int(text)):
        raise UsageError(f"CBIR_REQUESTS_PER_HOST is {text!r}; set it to a whole number above 0.")
    return int(text)


def _raise_for_status(response: ClientResponse) -> None:
    status, reason = response.status, f"HTTP {response.status} {response.reason}"
    if status in (404, 410):
        raise FileNotFoundError(reason)
    if status in (401, 403):
        raise PermissionError(reason)
    if status == 429:
        raise ThrottledError(reason)
    if status in _WORTH_RETRYING or (status >= 500 and status != 501):
        raise OSError(reason)
    if not response.ok:
        raise SourceError(reason)


def _status(response: ClientResponse) -> Status:
    size, headers = response.content_length, response.headers
    return Status(size, headers.get("ETag") or f"{size}:{headers.get('Last-Modified', '')}")


async def _body(response: ClientResponse, host: _Host) -> bytes:
    (size, token), data = _status(response), bytearray()
    check_size(size or 0, token)
    async for chunk in response.content.iter_any():
        data += chunk
        host.active = time.monotonic()
        if len(data) > (size or 0):  # the size was not stated
            check_size(len(data), token)
    return bytes(data)
