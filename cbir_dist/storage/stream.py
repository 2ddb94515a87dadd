"""A file anywhere as a seekable stream, for formats that are too large to read whole."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from cbir_dist.locations import StorageOptions
from cbir_dist.storage.disk import Disk
from cbir_dist.storage.files import request
from cbir_dist.storage.protocol import Storage

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

#: Large enough that a request's latency is small beside its transfer.
BLOCK_BYTES = 2 << 20


def open_stream(
    location: str, size: int, options: StorageOptions, block: int = BLOCK_BYTES
) -> io.BufferedReader:
    """`size` is the file's. A read fetches at least `block` bytes."""
    return io.BufferedReader(_Ranges(location, size, options), block)


def read_range(location: str, start: int, stop: int, options: StorageOptions) -> bytes:
    def read(storage: Storage) -> bytes:
        if not isinstance(storage, Disk):
            return bytes(storage.read_range(location, start, stop))
        # Not mapped: another program may shorten the file, which would kill this process.
        with Path(location).open("rb", buffering=0) as file:
            file.seek(start)
            return file.read(stop - start)

    return request(location, options, read, stop - start) if start < stop else b""


class _Ranges(io.RawIOBase):
    def __init__(self, location: str, size: int, options: StorageOptions) -> None:
        self._location, self._size, self._options, self._position = location, size, options, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer).cast("B")
        stop = min(self._position + len(view), self._size)
        data = read_range(self._location, self._position, stop, self._options)
        view[: len(data)] = data
        self._position += len(data)
        return len(data)
