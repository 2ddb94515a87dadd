"""Tar files, read from any point on.

`tarfile` can only start at the beginning, and takes longer over a sample's headers than it takes
to decode its image.
"""

import bz2
import gzip
import lzma
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from cbir_dist.sources.containers.protocol import (
    TOO_LARGE,
    Bounds,
    BrokenShardError,
    Member,
    Members,
    Part,
    Shard,
    clean_name,
)
from cbir_dist.sources.containers.sidecars import (
    MAX_SIDECAR_BYTES,
    is_sidecar,
    metadata_in,
    sample_of,
    sidecars_by_file,
    stem_of,
)
from cbir_dist.storage.protocol import MAX_BYTES

_BLOCK = 512
_END = bytes(_BLOCK)
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}
_PAX_RECORD = re.compile(rb"(\d+) ([^=]+)=")
#: Images wait for their sample's sidecars, up to this many bytes of them.
_MOST_WAITING = 64 << 20
#: More files than this that share a name up to its first dot are no sample, but a series.
_MOST_IN_SAMPLE = 256
#: More zeros than tar ever pads with are a part of the file that was never written.
_MOST_PADDING = 4 << 20


class _Entry(NamedTuple):
    name: str
    size: int
    #: Where its content starts, and where its first header does.
    offset: int
    header: int
    #: False for a link or a sparse file.
    is_plain: bool


@dataclass
class _Sample:
    names: list[str] = field(default_factory=list)
    images: list[Member] = field(default_factory=list)
    sidecars: dict[str, bytes] = field(default_factory=dict)

    def ends_before(self, entry: _Entry) -> bool:
        waiting = entry.offset - (self.images[0].offset or 0) if self.images else 0
        is_long = len(self.names) > _MOST_IN_SAMPLE or waiting > _MOST_WAITING
        return bool(self.names) and _are_apart(self.names[-1], entry.name, is_long)

    def members(self, wants: Callable[[str], bool]) -> list[Member]:
        if self.sidecars:
            files = [name for name in self.names if name not in self.sidecars]
            own, unused = sidecars_by_file(files, self.sidecars), set(self.sidecars)
            for image in self.images:
                for name, heading in own[image.name].items():
                    image.metadata.update(metadata_in(heading, self.sidecars[name]))
                    unused.discard(name)
            for name in unused:
                wants(name)  # which counts it as left out
        return self.images


def is_compressed(location: str) -> bool:
    return location.lower().endswith(tuple(_DECOMPRESSORS))


def members(shard: Shard, part: Part, wants: Callable[[str], bool], bounds: Bounds) -> Members:
    """A part is an equal share of the bytes, with each end moved to the start of a sample."""
    blocks = part.of_range(shard.size // _BLOCK)
    start, stop = _Boundary(blocks.start * _BLOCK), _Boundary(blocks.stop * _BLOCK)
    bounds.start = 0 if part.number == 0 else None
    sample, end = _Sample(), shard.size
    with _opened(shard) as file:
        for entry in _entries(file) if not part.number or _seek_header(file, start.offset) else ():
            if bounds.start is None and start.is_passed(entry):
                bounds.start = entry.header
            if part.number + 1 < part.of and stop.is_passed(entry):
                end = entry.header
                break
            if bounds.start is None:
                continue
            if _is_hidden(entry):
                wants(entry.name)  # which counts it as left out
                continue
            if sample.ends_before(entry):
                yield from sample.members(wants)
                sample = _Sample()
            sample.names.append(entry.name)
            if entry.is_plain and is_sidecar(entry.name, entry.size):
                sample.sidecars[entry.name] = _content(file, entry.size)
            elif wants(entry.name):
                sample.images.append(Member(entry.name, _image(file, entry), {}, entry.offset))
    yield from sample.members(wants)
    bounds.start, bounds.end = end if bounds.start is None else bounds.start, end


def read(shard: Shard, name: str) -> bytes:
    """A tar has no table of contents, so this reads it up to the member."""
    with _opened(shard) as file:
        for entry in _entries(file):
            if entry.name == name and entry.is_plain and entry.size <= MAX_BYTES:
                return _content(file, entry.size)
    raise FileNotFoundError("the shard has no such member")


class _Boundary:
    """The first sample to start after two entries at or past an offset.

    The task that starts there and the one that ends there see the same entries from the second on.
    The first may come without the header that held its long name.
    """

    def __init__(self, offset: int) -> None:
        self.offset, self._seen, self._last = offset, 0, ""

    def is_passed(self, entry: _Entry) -> bool:
        if entry.offset - _BLOCK < self.offset or _is_hidden(entry):
            return False
        self._seen += 1
        previous, self._last = self._last, entry.name
        return self._seen > 2 and _are_apart(previous, entry.name, self._seen > _MOST_IN_SAMPLE)


def _are_apart(previous: str, name: str, is_long: bool) -> bool:
    """Whether a sample ends between two neighbours. A long one may end after any whole name."""
    return sample_of(previous) != sample_of(name) or (
        is_long and not (name.startswith(stem_of(previous)) or previous.startswith(stem_of(name)))
    )


def _is_hidden(entry: _Entry) -> bool:
    """The tar of macOS puts such a file before each other one, and so inside samples."""
    return entry.name.rpartition("/")[2].startswith(".")


def _image(file: IO[bytes], entry: _Entry) -> bytes | str:
    if not entry.is_plain:
        return "a link or a sparse file; tar stores plain ones with -h --hard-dereference"
    return TOO_LARGE if entry.size > MAX_BYTES else _content(file, entry.size)


def _opened(shard: Shard) -> IO[bytes]:
    for extension, decompress in _DECOMPRESSORS.items():
        if shard.location.lower().endswith(extension):
            stream: IO[bytes] = decompress(shard.open())
            return stream
    return shard.open()


def _entries(file: IO[bytes]) -> Iterator[_Entry]:
    """The files and links. The caller may read an entry's content before it asks for the next."""
    first = position = file.tell()
    extended: dict[bytes, bytes] = {}
    while True:
        if (header := _content(file, _BLOCK)) == _END:
            if not (header := _after_padding(file)):
                return
            first = position = file.tell() - len(header)  # shards may be joined with `cat`
        if not _is_header(header):
            raise BrokenShardError(f"it is not a tar file, or is damaged at byte {position:,}")
        kind, size = header[156:157], _number(header[124:136])
        if kind in b"xLKg":
            if size > MAX_SIDECAR_BYTES:
                raise BrokenShardError(f"it is damaged at byte {position:,}")
            if kind == b"x":
                extended |= _pax_records(_content(file, size))
            elif kind == b"L":
                extended[b"path"] = _text(_content(file, size))
        else:
            prefix = _text(header[345:500]) if header[257:263] == b"ustar\0" else b""
            name = extended.get(b"path") or prefix + b"/" + _text(header[:100])
            size = 0 if kind in b"123456" else int(extended.get(b"size", size))
            if kind in b"0127S\0":
                is_plain = kind in b"07\0" and b"GNU.sparse.major" not in extended
                text = clean_name(os.fsdecode(name))
                yield _Entry(text, size, position + _BLOCK, first, is_plain)
            first, extended = position + _BLOCK + size + -size % _BLOCK, {}
        position += _BLOCK + size + -size % _BLOCK
        file.seek(position)


def _after_padding(file: IO[bytes]) -> bytes:
    """The next block that is not zeros, if there is one."""
    for _ in range(_MOST_PADDING // _BLOCK):
        if (block := file.read(_BLOCK)) != _END:
            return block if any(block) else b""
    raise BrokenShardError(f"it holds only zeros before byte {file.tell():,}, as if unfinished")


def _seek_header(file: IO[bytes], offset: int) -> bool:
    """A member may itself be a tar, so what this finds is checked against the part before."""
    file.seek(offset)
    while len(block := file.read(_BLOCK)) == _BLOCK:
        if block[257:262] == b"ustar" and _is_header(block):
            file.seek(-_BLOCK, os.SEEK_CUR)
            return True
    return False


def _is_header(block: bytes) -> bool:
    try:
        return _number(block[148:156]) == sum(block) - sum(block[148:156]) + 8 * ord(" ")
    except ValueError:
        return False


def _content(file: IO[bytes], size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise BrokenShardError("it is cut short")
    return data


def _pax_records(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    position = 0
    while (match := _PAX_RECORD.match(data, position)) and int(match[1]):
        position += int(match[1])
        yield match[2], data[match.end() : position - 1]


def _number(cell: bytes) -> int:
    """Octal; or, for a size of 8 GiB and more, binary after a marker."""
    return int.from_bytes(cell[1:]) if cell[0] == 0x80 else int(_text(cell).strip() or b"0", 8)


def _text(cell: bytes) -> bytes:
    return cell.partition(b"\0")[0]
