"""What every kind of storage offers."""

from typing import NamedTuple, Protocol

from cbir_dist.errors import SourceError
from cbir_dist.storage.retry import extend_timeout

#: The largest file that `Storage.read` takes into memory.
MAX_BYTES = 1 << 30

Bytes = bytes | memoryview


class FileContent(NamedTuple):
    """A file's bytes, and the change token of exactly those bytes."""

    data: bytes
    token: str


class Status(NamedTuple):
    size: int | None
    token: str


class FileInfo(NamedTuple):
    """A listed file. It has no token where the listing gives names alone."""

    name: str
    size: int = 0
    token: str | None = None
    modified: float = float("inf")


class Page(NamedTuple):
    """Part of a listing. Names are relative to the folder, and a sub-folder's ends with a slash."""

    files: list[FileInfo]
    folders: list[str]
    cursor: str | None = None


class Storage(Protocol):
    """Each method takes a full location, never a glob, and makes one attempt."""

    def read(self, location: str) -> FileContent:
        """A whole file of at most `MAX_BYTES`."""

    def read_range(self, location: str, start: int, stop: int | None) -> Bytes:
        """As `data[start:stop]`, where start is less than stop."""

    def stat(self, location: str) -> Status: ...

    def list(self, folder: str, cursor: str | None = None, deep_after: str | None = None) -> Page:
        """One page of a folder.

        With `deep_after`, files come with their size, token and time. S3 then also lists the files
        in sub-folders, starting after that name; other storage still returns the sub-folders.
        """

    def write(self, location: str, data: Bytes, draft: str | None = None) -> None:
        """Store a new file durably. With `draft`, an unused location to stage it at if need be,
        replace any old one atomically."""

    def create(self, location: str, data: bytes, draft: str) -> bool:
        """Store a file atomically unless it exists. True if this call stored it."""

    def delete(self, location: str) -> None: ...


class TooLargeError(SourceError):
    def __init__(self, token: str) -> None:
        super().__init__(f"larger than the limit of {MAX_BYTES:,} bytes")
        self.token = token


class ArchivedError(SourceError):
    """The object is in cold storage, such as S3 Glacier."""


def check_size(size: int, token: str) -> None:
    """Before a transfer: refuse a file past the limit, and give any other the time it needs."""
    if size > MAX_BYTES:
        raise TooLargeError(token)
    extend_timeout(size)


def range_header(start: int, stop: int | None) -> str:
    return f"bytes={start}-{'' if stop is None else stop - 1}"
