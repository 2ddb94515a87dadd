"""Which files of a group are spare, decided by reading them now.

Files are taken best first. Each is compared with the few kept files that it most resembles, and
is itself kept unless one of them shows all that it shows.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa

from cbir_dist.analysis.duplicates.aliases import needed
from cbir_dist.analysis.duplicates.picture import Picture
from cbir_dist.analysis.duplicates.reasons import SPARE, STALE, Reason, Verdict
from cbir_dist.analysis.duplicates.shortlist import Shortlist
from cbir_dist.errors import BadImageError
from cbir_dist.storage.protocol import FileContent
from cbir_dist.store.image_reader import ImageReader

_CACHE_BYTES = 200 << 20


class _File(NamedTuple):
    row: int
    path: str
    size: int
    width: int
    height: int
    sha256: bytes
    taken: datetime | None
    group: int
    plain: bool
    side: int


def verdicts(
    members: pa.Table, readers: Mapping[int, ImageReader], spare_all: bool
) -> list[Verdict]:
    """A verdict for each row. Groups are contiguous and best first. Readers are by `side`."""
    columns = zip(*(members[name].to_pylist() for name in _File._fields[1:]), strict=True)
    files = [_File(row, os.fsdecode(path), *rest) for row, (path, *rest) in enumerate(columns)]
    # One stream for each index, so that remote files arrive while earlier groups are compared.
    streams = {
        side: _read([file for file in files if file.side == side], reader)
        for side, reader in readers.items()
    }
    result: list[Verdict] = []
    for _, run in groupby(files, lambda file: file.group):
        group = list(run)
        kept = _Kept(group, readers, spare_all)
        result += _settled(group, [kept.judge(file, next(streams[file.side])) for file in group])
    return result


def _settled(group: list[_File], found: list[Verdict]) -> Iterator[Verdict]:
    """The final verdicts.

    A file that a kept path links to is kept too. A file that could not be read as indexed joins
    the others that were indexed with the same bytes.
    """
    keep = [verdict.reason not in SPARE for verdict in found]
    likes: dict[bytes, int] = {}
    for file, verdict in sorted(zip(group, found, strict=True), key=lambda x: x[1].reason in STALE):
        likes.setdefault(file.sha256, verdict.like)
    is_needed = needed([file.path for file in group], keep)
    for file, (reason, like), kept, wanted in zip(group, found, keep, is_needed, strict=True):
        yield Verdict(
            Reason.SAME_FILE if wanted and not kept else reason,
            likes[file.sha256] if reason in STALE else like,
        )


def _read(files: list[_File], reader: ImageReader) -> Iterator[bytes | Reason]:
    """Each file's bytes, if they are still those that were indexed."""
    contents = reader.read_many([f.path for f in files], [f.size for f in files])
    for file, content in zip(files, contents, strict=True):
        if not isinstance(content, FileContent):
            yield Reason.UNREADABLE
        elif hashlib.sha256(content.data).digest() != file.sha256:
            yield Reason.CHANGED
        else:
            yield content.data


class _Kept:
    """The files of one group that are kept so far."""

    def __init__(
        self, group: list[_File], readers: Mapping[int, ImageReader], spare_all: bool
    ) -> None:
        self._readers = readers
        contents = len({file.sha256 for file in group})
        self._decodes = contents > 1 and (group[0].plain or not spare_all)
        self._by_bytes: dict[bytes, Verdict] = {}
        self._by_pixels: dict[bytes, int] = {}
        self._shortlist = Shortlist[_File](contents if self._decodes else 0)
        #: By row, the most recently used last.
        self._cache: dict[int, Picture] = {}
        self._cached_bytes = 0

    def judge(self, file: _File, data: bytes | Reason) -> Verdict:
        if isinstance(data, Reason):
            return Verdict(data, file.row)
        if file.sha256 in self._by_bytes:
            return self._by_bytes[file.sha256]
        if self._decodes:
            try:
                verdict = self._judge_picture(file, Picture(data))
            except (BadImageError, MemoryError):
                verdict = Verdict(Reason.UNREADABLE, file.row)
        elif self._by_bytes:
            verdict = Verdict(Reason.SAME_GROUP, next(iter(self._by_bytes.values())).like)
        else:
            verdict = Verdict(Reason.BEST, file.row)
        spare = verdict.reason in SPARE
        self._by_bytes[file.sha256] = verdict if spare else Verdict(Reason.SAME_BYTES, file.row)
        return verdict

    def _judge_picture(self, file: _File, picture: Picture) -> Verdict:
        if picture.size != (file.width, file.height):  # the ranking used the indexed size
            return Verdict(Reason.MISREAD, file.row)
        if picture.digest in self._by_pixels:
            return Verdict(picture.unseen or Reason.SAME_PIXELS, self._by_pixels[picture.digest])
        reasons: list[Reason] = []
        for kept in self._shortlist.nearest(picture):
            lacking = self._lacks(kept, file, picture)
            if lacking is None:
                return Verdict(Reason.SAME_PICTURE, kept.row)
            reasons.append(lacking)
        self._by_pixels[picture.digest] = file.row
        self._shortlist.add(file, picture)
        self._remember(file, picture)
        return Verdict(reasons[0] if reasons else Reason.BEST, file.row)

    def _lacks(self, kept: _File, file: _File, picture: Picture) -> Reason | None:
        if picture.unseen:
            return picture.unseen
        if file.taken and kept.taken and file.taken != kept.taken:
            return Reason.TIME
        reference = self._cache.pop(kept.row, None)
        if reference is None:
            [data] = _read([kept], self._readers[kept.side])
            if isinstance(data, Reason):
                return Reason.BEST  # the kept file went away just now
            reference = Picture(data)
        else:
            self._cached_bytes -= reference.memory
        self._remember(kept, reference)
        return reference.lacks(picture)

    def _remember(self, file: _File, picture: Picture) -> None:
        self._cache[file.row] = picture
        self._cached_bytes += picture.memory
        while self._cached_bytes > _CACHE_BYTES and len(self._cache) > 1:
            self._cached_bytes -= self._cache.pop(next(iter(self._cache))).memory
