"""How much memory a file needs, and whether a decoder failed for lack of it."""

import mmap
import os
from collections.abc import Callable
from typing import TypeVar

from cbir_dist.errors import BadImageError, CbirError, UsageError
from cbir_dist.images import jpeg, loaders

T = TypeVar("T")

#: Address space that a decoder takes whatever the image: its code, and its threads' stacks.
_OVERHEAD = (128 + 8 * (os.cpu_count() or 1)) << 20


def memory_needed(data: bytes) -> int:
    """About the most bytes that `decode` holds at once, beside the file's own. 0 if unknown.

    Only headers are read. A file that is past the limits needs nothing, as it will be refused.
    """
    try:
        if data.startswith(jpeg.SIGNATURE):
            return jpeg.memory_needed(data)
        return loaders.memory_needed(data)
    except (CbirError, ImportError):
        return 0


def telling_shortage_from_damage(data: bytes, work: Callable[[], T]) -> T:
    """Run `work`, which decodes `data`, and raise `MemoryError` if it failed for lack of memory.

    libwebp, libavif and others report a failed allocation in the same words as a damaged file.
    So a decoder's complaint is believed only if the memory is there, and the complaint recurs:
    another thread may have held the memory the first time.
    """
    try:
        return work()
    except (CbirError, ImportError) as error:
        if not _may_be_shortage(error):
            raise
    _require_memory(memory_needed(data))
    try:
        return work()
    except (CbirError, ImportError):
        _require_memory(memory_needed(data))
        raise


def _may_be_shortage(error: Exception) -> bool:
    """True if a library failed to load, or complained of anything but missing bytes."""
    if isinstance(error, BadImageError):  # one from our own checks has no cause
        return error.__cause__ is not None and not str(error).startswith("truncated")
    return not isinstance(error, UsageError)


def _require_memory(size: int) -> None:
    """Ask the system for the memory and give it back. Untouched pages cost nothing."""
    try:
        mmap.mmap(-1, size + _OVERHEAD, access=mmap.ACCESS_COPY).close()
    except (OSError, OverflowError):
        megabytes = (size + _OVERHEAD) // 10**6
        raise MemoryError(f"decoding the image needs about {megabytes:,} MB") from None
