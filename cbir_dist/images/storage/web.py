"""Web servers. A location here is a URL as a browser sends it, with its escapes."""

from typing import Any

from fsspec.asyn import sync

from cbir_dist.errors import SourceError
from cbir_dist.images import formats
from cbir_dist.images.storage.attempts import timeout
from cbir_dist.images.storage.base import FileContent, Status, TooLargeError, admit
from cbir_dist.locations import StorageOptions, filesystem

#: The transfer time to allow when a server does not state a size.
_UNSTATED_BYTES = 32 << 20
_WORTH_RETRYING = (408, 425, 429)


class Web:
    def __init__(self, origin: str, storage_options: StorageOptions) -> None:
        self._files, _ = filesystem(origin, storage_options)

    def status(self, location: str) -> Status:
        try:
            response = self._request("HEAD", location)
        except (SourceError, PermissionError):  # some servers and signed URLs allow only GET
            response = self._request("GET", location)
        self._files.loop.call_soon_threadsafe(response.release)
        return _status_of(response)

    def read(self, location: str) -> FileContent:
        response = self._request("GET", location)
        try:
            size, token = _status_of(response)
            admit(_UNSTATED_BYTES if size is None else size, token)
            return FileContent(sync(self._files.loop, _body_of, response, token), token)
        finally:
            self._files.loop.call_soon_threadsafe(response.release)

    def children(self, location: str) -> tuple[list[str], dict[str, Status | None]]:
        """What an index page links to directly below itself. It tells nothing of versions."""
        page = location.removesuffix("/") + "/"
        names = [
            link.removeprefix(page)
            for link in self._files.ls(page, detail=False)
            if link.startswith(page) and "?" not in link and "#" not in link
        ]
        names = [name for name in names if name and "/" not in name[:-1]]
        folders = [name[:-1] for name in names if name.endswith("/")]
        return folders, dict.fromkeys(name for name in names if not name.endswith("/"))

    def _request(self, method: str, location: str) -> Any:
        return sync(self._files.loop, self._send, method, location)

    async def _send(self, method: str, location: str) -> Any:
        from aiohttp import ClientTimeout

        session = await self._files.set_session()
        options = {"timeout": ClientTimeout(sock_read=3 * timeout())} | self._files.kwargs
        # Compression would make the size, and on some servers the ETag, depend on the method.
        options["headers"] = {"Accept-Encoding": "identity"} | options.get("headers", {})
        response = await session.request(method, self._files.encode_url(location), **options)
        if response.ok:
            return response
        response.release()
        reason = f"HTTP {response.status} {response.reason}"
        if response.status in (404, 410):
            raise FileNotFoundError(reason)
        if response.status in (401, 403):
            raise PermissionError(reason)
        final = response.status == 501 or (
            response.status < 500 and response.status not in _WORTH_RETRYING
        )
        raise SourceError(reason) if final else OSError(reason)


def _status_of(response: Any) -> Status:
    size, headers = response.content_length, response.headers
    return Status(size, headers.get("ETag") or f"{size}:{headers.get('Last-Modified', '')}")


async def _body_of(response: Any, token: str) -> bytes:
    chunks, size = [], 0
    async for chunk in response.content.iter_any():
        chunks.append(chunk)
        size += len(chunk)
        if size > formats.MAX_BYTES:
            raise TooLargeError(token)
    return b"".join(chunks)
