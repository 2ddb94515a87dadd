"""A folder of Parquet parts that many processes write, and that is read whole or not at all.

A new folder on disk is written under a hidden name, and renamed at the end. S3 cannot rename, and
an existing folder may be a mount point. So until the last part is written the folder also holds
a marker, which is named like a part but is not Parquet: a reader of the folder fails on it.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from xxhash import xxh3_64_hexdigest

from cbir_dist.errors import CbirError, ClusterError, UsageError
from cbir_dist.locations import PathLike, StorageOptions, protocol_of, recordable
from cbir_dist.storage.output_file import write_errors
from cbir_dist.store.backends import Backend

MARKER = "export-unfinished.parquet"
_PART = re.compile(r"part-\d+\.parquet")


@dataclass(frozen=True)
class DataSet:
    #: Where the user will find it. `backend` may be a hidden folder beside that.
    location: str
    backend: Backend
    #: The marker's content, which no other export shares.
    token: bytes

    def write_part(self, number: int, data: bytes | memoryview) -> None:
        name = f"part-{number:05d}.parquet"
        with write_errors("the export", self.location):
            self.require_marker()
            self.backend.write(name, data)
            if self._marker() is None:  # it was abandoned, and a running task cannot be cancelled
                self.backend.delete(name)

    def require_marker(self) -> None:
        if self._marker() != self.token:
            raise ClusterError(
                f"The workers do not see {self.location}, or another export has taken it over; "
                "export to a folder of its own, on S3 or a shared disk."
            )

    def abandon(self) -> None:
        if self._marker() == self.token:
            self.clear()

    def clear(self) -> None:
        self._delete_parts()
        self.backend.delete(MARKER)
        self._delete_parts()  # those that running tasks finished meanwhile

    def _delete_parts(self) -> None:
        for name in filter(_PART.fullmatch, self.backend.children("")):
            self.backend.delete(name)

    def _marker(self) -> bytes | None:
        try:
            return bytes(self.backend.read(MARKER))
        except FileNotFoundError:
            return None


@contextmanager
def new_data_set(folder: PathLike, storage_options: StorageOptions) -> Iterator[DataSet]:
    """`folder` must be new, empty, or what a killed export left. An error leaves no part."""
    location = recordable(folder)
    token = f"Export {uuid4().hex} has not finished.\n".encode()
    with write_errors("the export", location):
        draft = _hidden_folder(location)
        target = DataSet(location, Backend(str(draft or location), storage_options), token)
        _prepare_folder(target)
    try:
        with write_errors("the export", location):
            target.backend.write(MARKER, token)
        yield target
        with write_errors("the export", location):
            target.require_marker()
            if draft:
                draft.rename(Path(location).resolve())
            Backend(location, storage_options).delete(MARKER)
    except BaseException:
        with suppress(CbirError), write_errors("the export", location):  # the first error counts
            target.abandon()
            if draft:
                draft.rmdir()
        raise


def _hidden_folder(location: str) -> Path | None:
    """Where to write a new folder on disk. The next try finds what a killed one left there."""
    if protocol_of(location) or Path(location).exists():
        return None
    path = Path(location).resolve()
    return path.with_name(f".export-{xxh3_64_hexdigest(ascii(path.name).encode())}.tmp")


def _prepare_folder(target: DataSet) -> None:
    occupied = UsageError(f"{target.location} is not an empty folder; export to a new one.")
    try:
        names = set(target.backend.children(""))
    except NotADirectoryError:
        raise occupied from None
    if MARKER in names and all(map(_PART.fullmatch, names - {MARKER})):
        target.clear()
    elif names:
        raise occupied
