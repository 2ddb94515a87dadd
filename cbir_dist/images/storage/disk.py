"""Local files and network mounts."""

import os
import stat
import time
from contextlib import suppress

from cbir_dist.errors import SourceError
from cbir_dist.images.storage.base import FileContent, Status, admit

#: Kernels stamp files from a clock that ticks every 1 to 10 ms; FAT counts in steps of 2 s.
_FINE_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000
_READS_OF_A_CHANGING_FILE = 4
_PREFETCH_BYTES = 8 << 20
_NETWORK_KINDS = (
    *("nfs", "cifs", "smb", "afp", "afs", "9p", "ceph", "lustre", "gpfs", "beegfs", "gluster"),
    *("fuse.", "macfuse", "webdav", "autofs", "wekafs", "panfs"),
)


def token_of(status: os.stat_result) -> str:
    """Any program can restore a file's mtime after an edit, but none can set its ctime."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def mount_points() -> dict[str, bool]:
    """Each mount point, bind mounts included, and whether it leads over a network."""
    import psutil

    return {
        mount.mountpoint: mount.fstype.startswith(_NETWORK_KINDS)
        for mount in psutil.disk_partitions(all=True)
    }


def prefetch(location: str) -> None:
    """Have the kernel start on a file, so that a cold disk works while other files are decoded."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError, ValueError):  # the read itself will say what is wrong
            descriptor = os.open(location, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.posix_fadvise(descriptor, 0, _PREFETCH_BYTES, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)


class Disk:
    def status(self, location: str) -> Status:
        status = _regular(os.stat(location))  # noqa: PTH116
        return Status(status.st_size, token_of(status))

    def read(self, location: str) -> FileContent:
        for _ in range(_READS_OF_A_CHANGING_FILE):
            descriptor = os.open(location, os.O_RDONLY | os.O_NONBLOCK)  # a FIFO would block
            try:
                status = _regular(os.fstat(descriptor))
                token = token_of(status)
                admit(status.st_size, token)
                _wait_out_tick(status)
                data = os.read(descriptor, status.st_size)
                while len(data) < status.st_size and (more := os.read(descriptor, 1 << 24)):
                    data += more
                if token_of(os.fstat(descriptor)) == token:
                    return FileContent(data, token)
            finally:
                os.close(descriptor)
        raise SourceError("it kept changing while it was read")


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
