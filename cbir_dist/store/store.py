"""Checksummed files of one index, with storage's failures turned into this package's errors."""

import io
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace
from xxhash import xxh3_64_digest, xxh3_64_intdigest
from xxhash import xxh3_64_hexdigest as checksum

from cbir_dist.arrays import Array
from cbir_dist.errors import (
    CbirError,
    DamagedIndexError,
    NotAnIndexError,
    StorageError,
    UsageError,
)
from cbir_dist.locations import PathLike, StorageOptions, join, protocol_of, reason_of, recordable
from cbir_dist.store.backends import SCRATCH, Backend
from cbir_dist.store.records import Marker, Stored, StoredArray, decode, encode
from cbir_dist.threads import map_on, thread_pool

T = TypeVar("T")
MARKER = "cbir-index.json"
#: What an empty folder may hold without its owner knowing.
_IGNORED_NAMES = {SCRATCH, ".DS_Store", "Thumbs.db", "lost+found"}
#: The rows that one of an array's row checksums covers.
_CHECKED_ROWS = 16
_MOST_RANGES = 8
_REQUESTS_AT_ONCE = 16
#: Where each of a run of byte strings ends, and its checksum.
_ENTRY = np.dtype([("end", ">u8"), ("checksum", ">u8")])


def new_name(folder: str, suffix: str = "") -> str:
    return f"{folder}/{uuid4().hex}{suffix}"


def parquet_bytes(table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", use_dictionary=False)
    return memoryview(sink.getvalue())


def _row_checksums(array: Array) -> bytes:
    runs = (array[start : start + _CHECKED_ROWS] for start in range(0, len(array), _CHECKED_ROWS))
    return b"".join(xxh3_64_digest(run.data) for run in runs)


@dataclass(frozen=True)
class Store:
    location: str
    # Dask logs the arguments of a task that fails.
    storage_options: StorageOptions = field(default=None, repr=False, compare=False)

    @classmethod
    def at(cls, location: PathLike, storage_options: StorageOptions = None) -> "Store":
        return cls(recordable(location), storage_options)

    @cached_property
    def is_local(self) -> bool:
        """Whether its files are mapped into memory, and not downloaded."""
        return protocol_of(self.location) is None

    @cached_property
    def _backend(self) -> Backend:
        return Backend(self.location, self.storage_options)

    @contextmanager
    def access(self, verb: str) -> Iterator[Backend]:
        try:
            yield self._backend
        except CbirError:
            raise
        except NotADirectoryError as error:
            raise NotAnIndexError(f"{self.location} is a file; an index is a folder.") from error
        except Exception as error:  # each storage library has its own root exception
            space = ", its free space" if verb.endswith(" to") else ""
            raise StorageError(
                f"Cannot {verb} the index at {self.location}: {reason_of(error)}; "
                f"check the storage{space} and your access to it, then try again."
            ) from error

    def children(self, folder: str) -> list[str]:
        with self.access("list") as backend:
            return backend.children(folder)

    def at_once(self, request: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
        """`map` on threads, for requests that wait on the storage. They must not call it again."""
        return map_on(thread_pool(_REQUESTS_AT_ONCE, "storage"), request, *arguments)

    def read_if_present(self, name: str) -> memoryview | None:
        with self.access("read") as backend:
            try:
                return backend.read(name)
            except FileNotFoundError:
                return None

    def read(self, file: Stored) -> memoryview:
        data = self.read_if_present(file.name)
        if data is None or checksum(data) != file.checksum:
            raise self.damaged(file.name, "is missing" if data is None else "fails its checksum")
        return data

    def read_range(self, name: str, start: int, stop: int) -> memoryview:
        """Part of a file, in one request. No checksum covers it."""
        with self.access("read") as backend:
            try:
                data = backend.read(name, start, stop) if start < stop else memoryview(b"")
            except FileNotFoundError:
                raise self.damaged(name, "is missing") from None
        if len(data) < stop - start:
            raise self.damaged(name, "is cut short")
        return data

    def read_checked_range(
        self, name: str, start: int, stop: int, expected: int, whole: memoryview | None = None
    ) -> memoryview:
        """Part of a file whose XXH3-64 is known. `whole` is the file's content, if at hand."""
        data = self.read_range(name, start, stop) if whole is None else whole[start:stop]
        if xxh3_64_intdigest(data) != expected:
            raise self.damaged(name, "fails its checksum")
        return data

    def write(self, name: str, data: bytes | memoryview) -> Stored:
        with self.access("write to") as backend:
            backend.write(name, data)
        return Stored(name, checksum(data))

    def delete(self, name: str) -> None:
        with self.access("delete from") as backend:
            backend.delete(name)

    def damaged(self, name: str, fault: str) -> DamagedIndexError:
        return DamagedIndexError(
            f"{join(self.location, name)} {fault}; restore it from a backup, "
            "or run `cbir update INDEX --repair` to make it again from the images."
        )

    def identity(self) -> str | None:
        """The id in the marker, by which workers know that they see the client's index."""
        data = self.read_if_present(MARKER)
        try:
            return None if data is None else decode(bytes(data), Marker).id
        except ValueError:
            return None

    def marker_is_damaged(self) -> bool:
        """A missing marker is not damage: the next run writes another."""
        return self.read_if_present(MARKER) is not None and self.identity() is None

    def check_unused(self) -> None:
        """Refuse to start an index among somebody else's files."""
        names = set(self.children(""))
        if MARKER not in names and names - _IGNORED_NAMES:
            raise UsageError(
                f"{self.location} is not empty and is not an index; choose a new or empty folder."
            )

    def initialise(self) -> str:
        """Mark the location as an index, prove that commits are safe there, and return its id."""
        with self.access("write to") as backend:
            backend.create(MARKER, encode(Marker(uuid4().hex)))
            if backend.create(MARKER, bytes(backend.read(MARKER))):
                raise StorageError(
                    f"The storage at {self.location} ignores create-if-absent, so overlapping "
                    "runs could lose a commit; keep the index on a disk or on S3."
                )
        if (identity := self.identity()) is None:
            raise self.damaged(MARKER, "fails its checksum")
        return identity

    def write_table(self, name: str, table: pa.Table) -> Stored:
        return self.write(name, parquet_bytes(table))

    def write_table_if_changed(self, last: Stored | None, table: pa.Table) -> Stored:
        """A table that a snapshot's header names; or `last`, if that has the same bytes."""
        data = parquet_bytes(table)
        if last and last.checksum == checksum(data):
            return last
        return self.write(new_name("catalogues", ".parquet"), data)

    def read_table(self, file: Stored, columns: list[str] | None = None) -> pa.Table:
        parquet = pq.ParquetFile(pa.BufferReader(self.read(file)))
        return parquet.read(columns, use_threads=False)

    def write_array(self, folder: str, array: Array, by_range: bool = False) -> StoredArray:
        """A Zarr array of one uncompressed chunk, which can therefore be memory-mapped."""
        import zarr

        array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        documents: dict[str, Any] = {}
        zarr.create_array(
            documents,
            shape=array.shape,
            chunks=tuple(max(length, 1) for length in array.shape),
            dtype=array.dtype,
            compressors=None,
            chunk_key_encoding={"name": "default", "separator": "."},
        )
        document = self.write(f"{folder}/zarr.json", documents["zarr.json"].to_bytes())
        chunk = self.write(f"{folder}/c{'.0' * array.ndim}", array.reshape(-1).view(np.uint8).data)
        sums = self.write(f"{folder}/checksums", _row_checksums(array)) if by_range else None
        return StoredArray(
            chunk.name, chunk.checksum, array.shape, array.dtype.str, document.checksum, sums
        )

    def read_array_rows(self, file: StoredArray, rows: Array) -> Array:
        """Some rows of a matrix. If they are few, only their neighbourhoods are fetched."""
        runs, run_of_row = np.unique(rows // _CHECKED_ROWS, return_inverse=True)
        if file.row_checksums is None or len(runs) > _MOST_RANGES:
            return np.asarray(self.read_array(file)[rows])
        (count, width), sums = file.shape, np.frombuffer(self.read(file.row_checksums), ">u8")
        row_bytes = width * np.dtype(file.dtype).itemsize
        found = np.empty((len(runs), _CHECKED_ROWS, width), file.dtype)
        for place, run in zip(found, runs.tolist(), strict=True):
            start, stop = run * _CHECKED_ROWS, min((run + 1) * _CHECKED_ROWS, count)
            span = start * row_bytes, stop * row_bytes
            data = self.read_checked_range(file.name, *span, int(sums[run]))
            place[: stop - start] = np.frombuffer(data, file.dtype).reshape(-1, width)
        return np.asarray(found[run_of_row, rows % _CHECKED_ROWS])

    def read_array(self, file: StoredArray, checked: set[Hashable] | None = None) -> Array:
        """`checked` remembers local files that passed their checksum, and skips it next time."""
        if checked is None or (stamp := self._stamp(file)) is None:
            data = self.read(file)
        else:
            data = (stamp in checked and self.read_if_present(file.name)) or self.read(file)
            checked.add(stamp)
        return np.frombuffer(data, file.dtype).reshape(file.shape)

    def write_byte_strings(self, folder: str, strings: Sequence[bytes]) -> StoredArray:
        """The strings end to end in one array, from which each can be read by range."""
        stored = self.write_array(folder, np.frombuffer(b"".join(strings), np.uint8))
        entries = zip(accumulate(map(len, strings)), map(xxh3_64_intdigest, strings), strict=True)
        sums = self.write(f"{folder}/checksums", np.fromiter(entries, _ENTRY).tobytes())
        return replace(stored, row_checksums=sums)

    def read_byte_strings(self, file: StoredArray) -> list[bytes]:
        assert file.row_checksums is not None
        data, entries = self.read(file), np.frombuffer(self.read(file.row_checksums), _ENTRY)
        return [bytes(data[start:end]) for start, end in pairwise([0, *entries["end"].tolist()])]

    def read_byte_string(self, file: StoredArray, row: int) -> bytes:
        """One of them, in two small requests."""
        assert file.row_checksums is not None
        span = _ENTRY.itemsize * max(row - 1, 0), _ENTRY.itemsize * (row + 1)
        entries = np.frombuffer(self.read_range(file.row_checksums.name, *span), _ENTRY).tolist()
        start, (end, expected) = entries[0][0] if row else 0, entries[-1]
        return bytes(self.read_checked_range(file.name, start, min(end, file.shape[0]), expected))

    def _stamp(self, file: Stored) -> Hashable | None:
        """A value that changes whenever a local file does."""
        if self.is_local:
            with suppress(OSError):  # reading it will say what is wrong
                status = os.stat(f"{self.location}/{file.name}")  # noqa: PTH116
                return (
                    file.checksum,
                    status.st_dev,
                    status.st_ino,
                    status.st_size,
                    status.st_ctime_ns,
                )
        return None

    def write_bundle(self, folder: str, arrays: Mapping[str, Array]) -> Stored:
        """Small named arrays in one .npz file."""
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        return self.write(new_name(folder, ".npz"), buffer.getvalue())

    def read_bundle(self, file: Stored) -> dict[str, Array]:
        return dict(np.load(io.BytesIO(self.read(file)), allow_pickle=False))
