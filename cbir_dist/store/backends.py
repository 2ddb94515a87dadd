"""The few operations that an index needs of its storage, on a disk and through fsspec.

Names are relative to the index, with "/" between their parts. A missing file raises
FileNotFoundError; other failures raise whatever the library raises.
"""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import pyarrow as pa

from cbir_dist.locations import StorageOptions, filesystem, join, protocol_of

SCRATCH = "scratch"


class FileInfo(NamedTuple):
    name: str
    size: int
    modified: float


class Backend(ABC):
    @abstractmethod
    def read(self, name: str) -> memoryview: ...

    @abstractmethod
    def write(self, name: str, data: bytes | memoryview) -> None:
        """Durably store a file under a name that was never used before."""

    @abstractmethod
    def create(self, name: str, data: bytes) -> bool:
        """Store a file, all at once, unless the name is taken. True if this call stored it."""

    @abstractmethod
    def replace(self, name: str, data: bytes) -> None:
        """Change a file's content all at once, so that its name is never free."""

    @abstractmethod
    def children(self, folder: str) -> list[str]:
        """The last name parts of a folder's files and folders; none if it does not exist."""

    @abstractmethod
    def walk(self, folder: str) -> Iterator[FileInfo]:
        """Every file below a folder."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Delete one file, if it is there."""


def backend_for(location: str, storage_options: StorageOptions) -> Backend:
    if protocol_of(location) is None:
        return DiskBackend(Path(location))
    return FsspecBackend(location, storage_options)


@dataclass(frozen=True)
class DiskBackend(Backend):
    """fsspec's local files are not synced, and its exclusive creation has races."""

    root: Path

    def read(self, name: str) -> memoryview:
        # Unlike Python's mmap, Arrow's mapping holds no file descriptor once it is made.
        with pa.memory_map(os.fsencode(self.root / name)) as file:
            return memoryview(file.read_buffer() if file.size() else b"")

    def write(self, name: str, data: bytes | memoryview) -> None:
        path = self.root / name
        _make_folder(path.parent)
        with path.open("xb") as file:
            try:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            except OSError:
                path.unlink()  # a full disk gets its space back
                raise
        _sync_folder(path.parent)

    def create(self, name: str, data: bytes) -> bool:
        draft, path = f"{SCRATCH}/{uuid4().hex}", self.root / name
        self.write(draft, data)
        try:
            _make_folder(path.parent)
            os.link(self.root / draft, path)
        except FileExistsError:
            return False
        except OSError as error:
            if error.errno in (errno.EPERM, errno.ENOTSUP):
                raise OSError(error.errno, "commits need a file system with hard links") from error
            raise
        finally:
            (self.root / draft).unlink(missing_ok=True)
        _sync_folder(path.parent)
        return True

    def replace(self, name: str, data: bytes) -> None:
        draft = f"{SCRATCH}/{uuid4().hex}"
        self.write(draft, data)
        (self.root / draft).replace(self.root / name)

    def children(self, folder: str) -> list[str]:
        try:
            return [path.name for path in (self.root / folder).iterdir()]
        except FileNotFoundError:
            return []

    def walk(self, folder: str) -> Iterator[FileInfo]:
        for child in self.children(folder):
            name = f"{folder}/{child}"
            path = self.root / name
            with suppress(FileNotFoundError):  # another run may be tidying up
                if path.is_dir() and not path.is_symlink():
                    yield from self.walk(name)
                else:
                    status = path.lstat()
                    yield FileInfo(name, status.st_size, status.st_mtime)

    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)
        with suppress(OSError):  # stop at the first folder that is not empty
            for folder in Path(name).parents[:-2]:
                (self.root / folder).rmdir()


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # SMB mounts cannot sync a folder
                raise
        finally:
            os.close(descriptor)


@dataclass(frozen=True)
class FsspecBackend(Backend):
    """Uses only the calls that take a name literally: `cat` and `rm` expand globs."""

    root: str
    storage_options: StorageOptions = field(repr=False)

    def _open(self, name: str) -> tuple[Any, str]:
        return filesystem(join(self.root, name), self.storage_options)

    def read(self, name: str) -> memoryview:
        files, path = self._open(name)
        # s3fs sends a HEAD before each GET unless it is told not to split the read.
        options = {"max_concurrency": 1} if "s3" in files.protocol else {}
        return memoryview(files.cat_file(path, **options))

    def write(self, name: str, data: bytes | memoryview) -> None:
        files, path = self._open(name)
        if not files.async_impl:  # object stores have no folders, and would make the bucket
            files.makedirs(path.rpartition("/")[0], exist_ok=True)
        files.pipe_file(path, bytes(data))

    def create(self, name: str, data: bytes) -> bool:
        files, path = self._open(name)
        try:
            files.pipe_file(path, data, mode="create")
        except OSError as error:
            code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
            if isinstance(error, FileExistsError) or code == "PreconditionFailed":
                return False
            raise
        return True

    def replace(self, name: str, data: bytes) -> None:
        self.write(name, data)

    def children(self, folder: str) -> list[str]:
        files, path = self._open(folder)
        try:
            found = [child.rstrip("/") for child in files.ls(path, detail=False)]
        except FileNotFoundError:
            return []
        return [child.rpartition("/")[2] for child in found if child != path.rstrip("/")]

    def walk(self, folder: str) -> Iterator[FileInfo]:
        files, path = self._open(folder)
        for found, info in files.find(path, detail=True).items():
            modified = info.get("LastModified") or files.modified(found)
            yield FileInfo(folder + found[len(path) :], info["size"], modified.timestamp())

    def delete(self, name: str) -> None:
        files, path = self._open(name)
        with suppress(FileNotFoundError):
            files.rm_file(path)
