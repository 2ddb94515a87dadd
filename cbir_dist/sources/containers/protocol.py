"""What every kind of container offers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from io import BufferedReader
from typing import Any, NamedTuple, Protocol

from cbir_dist.errors import SourceError
from cbir_dist.locations import StorageOptions
from cbir_dist.storage.protocol import MAX_BYTES
from cbir_dist.storage.stream import BLOCK_BYTES, open_stream

TOO_LARGE = f"larger than the limit of {MAX_BYTES:,} bytes"


@dataclass(frozen=True)
class Shard:
    """One container file."""

    location: str
    size: int
    token: str
    #: In a table, the column with the images. By default the only one that can be.
    image_column: str | None = None
    storage_options: StorageOptions = field(default=None, repr=False, compare=False)

    def open(self, block: int = BLOCK_BYTES) -> BufferedReader:
        return open_stream(self.location, self.size, self.storage_options, block)


class Part(NamedTuple):
    """One of `of` shares of a shard, which tasks read side by side."""

    number: int = 0
    of: int = 1

    def of_range(self, length: int) -> range:
        return range(length * self.number // self.of, length * (self.number + 1) // self.of)


class Member(NamedTuple):
    name: str
    #: Its bytes, or why they were not read.
    data: bytes | str
    metadata: dict[str, Any]
    #: Where the bytes lie as they are, if they can be fetched with one request.
    offset: int | None = None


@dataclass
class Bounds:
    """Where a part began and ended, for a format in which neighbouring parts may disagree."""

    start: int | None = None
    end: int | None = None


Members = Iterator[Member]


class Container(Protocol):
    def members(
        self, shard: Shard, part: Part, wants: Callable[[str], bool], bounds: Bounds
    ) -> Members:
        """The part's members whose names are wanted, in order and in bounded memory."""

    def read(self, shard: Shard, name: str) -> bytes:
        """One member. Raises FileNotFoundError if there is none of that name."""


class BrokenShardError(SourceError):
    """The file is cut short or is not what its name says."""


def clean_name(name: str) -> str:
    """A member's name as a relative path that stays below its container."""
    parts = (part for part in name.split("/") if part not in ("", "."))
    return "/".join("__" if part == ".." else part for part in parts)
