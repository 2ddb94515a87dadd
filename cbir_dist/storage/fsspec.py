"""Any fsspec file system, through the calls that take a name literally: `cat` expands globs."""

import threading
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import fsspec

from cbir_dist.errors import SourceError, UsageError
from cbir_dist.locations import protocol_of, reason_of
from cbir_dist.storage.protocol import Bytes, FileContent, FileInfo, Page, Status, check_size
from cbir_dist.storage.retry import extend_timeout

#: Other clients change the files, and `clients.py` decides how long an instance lives.
NO_CACHES = {"use_listings_cache": False, "skip_instance_cache": True}
#: What the file systems call a sign of change, best first, in lower case.
_CHANGE_FIELDS = (
    *("etag", "generation", "md5hash", "sha", "crc"),
    *("mtime", "lastmodified", "last_modified", "modified", "modify", "updated", "created"),
)
#: The size to allow time for when a reply comes in one piece, with no sign of progress.
_LISTING_BYTES, _FILE_BYTES = 8 << 20, 64 << 20


class Fsspec:
    def __init__(self, origin: str, options: Mapping[str, Any]) -> None:
        try:
            fsspec.get_filesystem_class(protocol_of(origin))
        except (ImportError, ValueError) as error:
            raise UsageError(
                f"Cannot use {protocol_of(origin)}:// locations: {reason_of(error)}."
            ) from error
        self._files, _ = fsspec.url_to_fs(origin, **{**options, **NO_CACHES})
        self._lock = nullcontext() if self._files.async_impl else threading.Lock()

    def read(self, location: str) -> FileContent:
        # Asked before the read, the token can only be too old, which costs one more read.
        size, token = self.stat(location)
        check_size(size or 0, token)
        return FileContent(self._call("cat_file", location), token)

    def read_range(self, location: str, start: int, stop: int | None) -> Bytes:
        extend_timeout(_FILE_BYTES if stop is None else stop - start)
        return bytes(self._call("cat_file", location, start=start or None, end=stop))

    def stat(self, location: str) -> Status:
        details = self._call("info", location)
        if details["type"] == "directory":
            raise SourceError("it is a folder")
        return Status(details.get("size"), _token(details))

    def list(self, folder: str, cursor: str | None = None, deep_after: str | None = None) -> Page:
        extend_timeout(_LISTING_BYTES)
        page, folder = Page([], []), folder if folder.endswith("://") else folder.rstrip("/")
        for details in self._call("ls", folder, detail=True):
            name = details["name"].rstrip("/").rpartition("/")[2]
            if details["name"].strip("/") == self._path(folder).strip("/"):
                if details["type"] != "directory":
                    raise NotADirectoryError(folder)
            elif details["type"] == "directory":
                page.folders.append(name + "/")
            else:
                file = FileInfo(name, details.get("size"), _token(details))
                if deep_after is not None:
                    extend_timeout()
                    modified = self._call("modified", f"{folder}/{name}")
                    file = file._replace(modified=modified.timestamp())
                page.files.append(file)
        return page

    def write(self, location: str, data: Bytes, draft: str | None = None) -> None:
        if self._files.async_impl:  # an object store has no folders, and shows only whole files
            self._call("pipe_file", location, bytes(data))
            return
        self._call("makedirs", (draft or location).rpartition("/")[0], exist_ok=True)
        self._call("pipe_file", draft or location, bytes(data))
        if draft:
            self._call("mv", draft, self._path(location))

    def create(self, location: str, data: bytes, draft: str) -> bool:
        try:
            self._call("pipe_file", location, data, mode="create")
        except FileExistsError:
            return False
        return True

    def delete(self, location: str) -> None:
        self._call("rm_file", location)

    def _call(self, method: str, location: str, *arguments: Any, **options: Any) -> Any:
        with self._lock:
            return getattr(self._files, method)(self._path(location), *arguments, **options)

    def _path(self, location: str) -> str:
        """fsspec has no public name for this, short of making a file system for each file."""
        return str(self._files._strip_protocol(location))


def is_blocking(protocol: str) -> bool:
    try:
        return not fsspec.get_filesystem_class(protocol).async_impl
    except (ImportError, ValueError):  # each request will report it
        return True


def _token(details: Mapping[str, Any]) -> str:
    fields = {name.lower(): value for name, value in details.items()}
    sign = next((fields[name] for name in _CHANGE_FIELDS if fields.get(name)), "")
    # Some give a time as a datetime in one call and as seconds in another.
    return f"{details.get('size')}:{sign.timestamp() if hasattr(sign, 'timestamp') else sign}"
