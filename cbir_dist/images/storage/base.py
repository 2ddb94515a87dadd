"""What every kind of storage offers."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from cbir_dist.errors import SourceError
from cbir_dist.images import formats
from cbir_dist.images.storage.attempts import expect_bytes


@dataclass(frozen=True, slots=True)
class FileContent:
    """A file's bytes, and the change token of exactly those bytes."""

    data: bytes
    token: str


class Status(NamedTuple):
    size: int | None
    token: str


class Storage(Protocol):
    """Each method makes one attempt, and raises OSError or what its library raises."""

    def status(self, location: str) -> Status: ...

    def read(self, location: str) -> FileContent: ...


class TooLargeError(SourceError):
    def __init__(self, token: str) -> None:
        super().__init__(f"larger than the limit of {formats.MAX_BYTES:,} bytes")
        self.token = token


def admit(size: int, token: str) -> None:
    """Before a transfer: refuse a file past the limit, and give any other the time it needs."""
    if size > formats.MAX_BYTES:
        raise TooLargeError(token)
    expect_bytes(size)
