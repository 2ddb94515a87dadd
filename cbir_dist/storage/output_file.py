"""Writing a file that the user named, on disk or at a URL.

It replaces only an earlier output of its own kind, and a reader never sees a part of it.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from cbir_dist.errors import CbirError, SourceError, UsageError
from cbir_dist.locations import (
    PathLike,
    StorageOptions,
    absolute,
    protocol_of,
    reason_of,
    redact,
)
from cbir_dist.storage.files import request
from cbir_dist.storage.protocol import Storage

#: Names of open descriptors. The shell may have pointed one at a regular file.
_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")


@dataclass(frozen=True)
class FileKind:
    """What an output is, and how to tell that an existing file is an earlier one."""

    name: str
    extensions: tuple[str, ...]
    recognise: Callable[[BinaryIO], bool]
    #: Whether it may go to a pipe or a terminal.
    streams: bool = True


def check_output(
    location: PathLike, kind: FileKind, storage_options: StorageOptions = None
) -> None:
    """Refuse a place that `save_output` would refuse. Call it before the work starts."""
    place = absolute(location)
    with write_errors(f"the {kind.name}", place):
        if protocol_of(place):
            old = request(place, storage_options, partial(_read_remote, place))
            size = None if old is None else len(old)
            _check_replaceable(place, kind, size, partial(BytesIO, old or b""))
        elif not (kind.streams and _is_stream(place)):
            file = Path(place)
            _check_replaceable(place, kind, _local_size(file), lambda: file.open("rb"))


def save_output(
    location: PathLike, data: bytes, kind: FileKind, storage_options: StorageOptions = None
) -> None:
    place = absolute(location)
    check_output(place, kind, storage_options)
    with write_errors(f"the {kind.name}", place):
        if _is_stream(place):
            with Path(place).open("ab") as stream:
                stream.write(data)
            return
        file = place if protocol_of(place) else Path(place).resolve().as_posix()
        draft = f"{file.rpartition('/')[0]}/.{uuid4().hex}.tmp"
        request(file, storage_options, lambda storage: storage.write(file, data, draft), len(data))


@contextmanager
def write_errors(what: str, place: str) -> Iterator[None]:
    """Turn a storage failure into one line."""
    try:
        yield
    except Exception as error:  # each storage library has its own root exception
        if isinstance(error, CbirError) and not isinstance(error, SourceError):
            raise
        raise CbirError(
            f"Cannot write {what} to {redact(place)}: {reason_of(error)}; choose another place."
        ) from error


def _check_replaceable(
    place: str, kind: FileKind, size: int | None, read: Callable[[], BinaryIO]
) -> None:
    """Judge a file by its content or, if it is empty or missing (size None), by its name."""
    if size:
        with read() as file:
            allowed = kind.recognise(file)
    else:
        allowed = not _named_as_another_kind(place, kind, exists=size is not None)
    if not allowed:
        fault = "is named like an image" if size is None else f"is not a {kind.name} made by cbir"
        raise UsageError(
            f"{redact(place)} {fault}, so nothing is written there; "
            f"give the {kind.name} a new name that ends in {kind.extensions[0]}."
        )


def _named_as_another_kind(place: str, kind: FileKind, exists: bool) -> bool:
    import mimetypes

    extension = Path(place).suffix.lower()
    if extension in kind.extensions:
        return False
    media_type = mimetypes.guess_type(f"file{extension}", strict=False)[0] or ""
    if exists:  # an empty file with no known extension is what `mktemp` makes
        return bool(media_type) or extension in (".toml", ".parquet")
    return media_type.startswith("image/")


def _is_stream(place: str) -> bool:
    path = Path(place)
    return bool(_DESCRIPTOR.fullmatch(place)) or path.is_fifo() or path.is_char_device()


def _local_size(file: Path) -> int | None:
    """The size of a file that can be replaced, or None if it can be created."""
    if _is_stream(str(file)) or (file.exists() and not file.is_file()):
        raise OSError("it is not a regular file")
    folder = file.resolve().parent
    if not folder.is_dir():
        raise OSError("its folder does not exist")
    if not os.access(folder, os.W_OK):
        raise OSError("its folder is read-only")
    if not file.exists():
        return None
    if not os.access(file, os.W_OK):  # a rename would not ask
        raise OSError("it is read-only")
    return file.stat().st_size


def _read_remote(place: str, storage: Storage) -> bytes | None:
    """The file that would be replaced, or None if there is none."""
    with suppress(FileNotFoundError):
        return storage.read(place).data
    with suppress(FileNotFoundError, PermissionError):
        if any(storage.list(place)):
            raise SourceError("it is a folder")
    return None
