"""Local files and network mounts. fsspec's are not synced, and its exclusive creation has races."""

import errno
import os
import stat
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from cbir_dist.errors import SourceError
from cbir_dist.storage.protocol import Bytes, FileContent, FileInfo, Page, Status, check_size

#: Kernels stamp files from a clock that ticks every 1 to 10 ms; FAT counts in steps of 2 s.
_FINE_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000
_READS_OF_A_CHANGING_FILE = 4
_PREFETCH_BYTES = 8 << 20
#: On POSIX, opening a FIFO would block; on Windows, the default is text.
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_NETWORK_KINDS = (
    *("nfs", "cifs", "smb", "afp", "afs", "9p", "ceph", "lustre", "gpfs", "beegfs", "gluster"),
    *("fuse.", "macfuse", "webdav", "autofs", "wekafs", "panfs", "virtiofs"),
)


class Disk:
    def read(self, location: str) -> FileContent:
        for _ in range(_READS_OF_A_CHANGING_FILE):
            descriptor = os.open(location, _READ_FLAGS)
            try:
                status = _regular(os.fstat(descriptor))
                token = token_of(status)
                check_size(status.st_size, token)
                _wait_out_tick(status)
                data = os.read(descriptor, status.st_size)
                while len(data) < status.st_size and (more := os.read(descriptor, 1 << 24)):
                    data += more
                if token_of(os.fstat(descriptor)) == token:
                    return FileContent(data, token)
            finally:
                os.close(descriptor)
        raise SourceError("it kept changing while it was read")

    def read_range(self, location: str, start: int, stop: int | None) -> Bytes:
        """Memory-mapped. Unlike Python's mmap, Arrow's holds no file descriptor once it is made."""
        import pyarrow as pa

        with pa.memory_map(os.fsencode(location)) as file:
            return memoryview(file.read_buffer() if file.size() else b"")[start:stop]

    def stat(self, location: str) -> Status:
        status = _regular(os.stat(location))  # noqa: PTH116
        return Status(status.st_size, token_of(status))

    def list(self, folder: str, cursor: str | None = None, deep_after: str | None = None) -> Page:
        page = Page([], [])
        for entry in list(os.scandir(folder)):
            with suppress(FileNotFoundError):  # another run may be tidying up
                if entry.is_dir(follow_symlinks=False):
                    page.folders.append(entry.name + "/")
                elif deep_after is None:
                    page.files.append(FileInfo(entry.name))
                else:
                    at = entry.stat(follow_symlinks=False)
                    page.files.append(FileInfo(entry.name, at.st_size, token_of(at), at.st_mtime))
        return page

    def write(self, location: str, data: Bytes, draft: str | None = None) -> None:
        target, path = Path(location), Path(draft or location)
        old = target.stat() if draft and target.exists() else None  # it may be private
        _make_folder(path.parent)
        file = open(path, "xb", opener=partial(os.open, mode=0o600 if old else 0o666))  # noqa: SIM115
        try:
            with file:
                if old:
                    _copy_permissions(old, path)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if draft:
                path.replace(target)
        except BaseException:
            path.unlink(missing_ok=True)  # a full disk gets its space back
            raise
        _sync_folder(target.parent)

    def create(self, location: str, data: bytes, draft: str) -> bool:
        self.write(draft, data)
        try:
            _make_folder(Path(location).parent)
            os.link(draft, location)
        except FileExistsError:
            return False
        except OSError as error:
            if error.errno in (errno.EPERM, errno.ENOTSUP):
                raise OSError(error.errno, "commits need a file system with hard links") from error
            raise
        finally:
            Path(draft).unlink(missing_ok=True)
        _sync_folder(Path(location).parent)
        return True

    def delete(self, location: str) -> None:
        Path(location).unlink()


def token_of(status: os.stat_result) -> str:
    """Any program can restore a file's mtime after an edit, but none can set its ctime."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def mount_points() -> dict[str, bool]:
    """Each mount point, with a trailing slash, and whether a server that may hang is behind it."""
    import psutil

    return {
        mount.mountpoint.removesuffix("/") + "/": f"{mount.fstype}.".startswith(_NETWORK_KINDS)
        for mount in psutil.disk_partitions(all=True)
    }


def prefetch(location: str) -> None:
    """Have the kernel start on a file, so that a cold disk works while other files are decoded."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError, ValueError):  # the read itself will say what is wrong
            descriptor = os.open(location, _READ_FLAGS)
            try:
                os.posix_fadvise(descriptor, 0, _PREFETCH_BYTES, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)


def _regular(status: os.stat_result) -> os.stat_result:
    if not stat.S_ISREG(status.st_mode):
        raise SourceError("it is a folder" if stat.S_ISDIR(status.st_mode) else "it is not a file")
    return status


def _wait_out_tick(status: os.stat_result) -> None:
    """Until the clock moves past the file's ctime, a further edit would leave the same token."""
    tick = _FINE_TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
    age = time.time_ns() - status.st_ctime_ns
    if -tick < age < tick:  # a stamp far in the future came from some other clock
        time.sleep((tick - age) / 1e9)


def _copy_permissions(old: os.stat_result, new: Path) -> None:
    if hasattr(os, "chown"):
        for owner in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):  # only root may give a file away
                os.chown(new, *owner)
    with suppress(PermissionError):  # FAT and SMB disks have one mode for all files
        new.chmod(stat.S_IMODE(old.st_mode))


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    if hasattr(os, "O_DIRECTORY"):  # Windows cannot open a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # SMB mounts cannot sync a folder
                raise
        finally:
            os.close(descriptor)
