"""Any fsspec file system."""

import threading
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from cbir_dist.errors import SourceError
from cbir_dist.images.storage.base import FileContent, Status, admit
from cbir_dist.locations import StorageOptions, filesystem

#: What the file systems call a sign of change, best first, in lower case.
_CHANGE_FIELDS = (
    *("etag", "generation", "md5hash", "sha", "crc"),
    *("mtime", "lastmodified", "last_modified", "modified", "modify", "updated", "created"),
)


class Generic:
    def __init__(self, origin: str, storage_options: StorageOptions) -> None:
        self._files, _ = filesystem(origin, storage_options)
        # Kept with the file system, as other tasks of this process share its connection.
        self._turn = (
            nullcontext()
            if self._files.async_impl
            else vars(self._files).setdefault("_cbir_turn", threading.Lock())
        )

    def status(self, location: str) -> Status:
        details = self._ask("info", location)
        if details["type"] == "directory":
            raise SourceError("it is a folder")
        return _status_in(details)

    def read(self, location: str) -> FileContent:
        # Asked before the read, the token can only be too old, which costs one more read.
        size, token = self.status(location)
        admit(size or 0, token)
        return FileContent(self._ask("cat_file", location), token)

    def children(self, location: str) -> tuple[list[str], dict[str, Status | None]]:
        """The names of a folder's sub-folders, and its files."""
        folder = self._files._strip_protocol(location).rstrip("/")
        folders, files = [], dict[str, Status | None]()
        for details in self._ask("ls", location, detail=True):
            path = details["name"].rstrip("/")
            name = path.rpartition("/")[2]
            if path.lstrip("/") == folder.lstrip("/"):
                if details["type"] != "directory":
                    raise NotADirectoryError(location)
            elif details["type"] == "directory":
                folders.append(name)
            else:
                files[name] = _status_in(details)
        return folders, files

    def _ask(self, method: str, location: str, **options: Any) -> Any:
        with self._turn:
            return getattr(self._files, method)(self._files._strip_protocol(location), **options)


def _status_in(details: Mapping[str, Any]) -> Status:
    fields = {name.lower(): value for name, value in details.items()}
    sign = next((fields[name] for name in _CHANGE_FIELDS if fields.get(name)), "")
    # Some give a time as a datetime in one call and as seconds in another.
    sign = sign.timestamp() if hasattr(sign, "timestamp") else sign
    return Status(details.get("size"), f"{details.get('size')}:{sign}")
