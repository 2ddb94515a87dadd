"""Zip archives."""

import os
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from io import BufferedReader
from typing import Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from cbir_dist.sources.containers.protocol import (
    TOO_LARGE,
    Bounds,
    Member,
    Members,
    Part,
    Shard,
    clean_name,
)
from cbir_dist.sources.containers.sidecars import (
    is_sidecar,
    metadata_in,
    sample_of,
    sidecars_by_file,
)
from cbir_dist.storage.protocol import MAX_BYTES

_SMALL_BLOCK = 1 << 16
_ENCRYPTED = 1


class _Directory(NamedTuple):
    #: In the order of their bytes.
    files: dict[str, ZipInfo]
    #: The sidecars of each file that has any, with their headings.
    sidecars: dict[str, dict[str, str]]
    attached: set[str]


def members(shard: Shard, part: Part, wants: Callable[[str], bool], bounds: Bounds) -> Members:
    """A damaged member does not hide those after it."""
    directory, offsets, damage = _directory(shard), part.of_range(shard.size), None
    with shard.open() as file, shard.open(_SMALL_BLOCK) as aside:
        for name, info in directory.files.items():
            if info.header_offset in offsets and name not in directory.attached and wants(name):
                try:
                    yield _member(directory, name, file, aside)
                except (BadZipFile, zlib.error) as error:
                    damage = damage or error
    if damage:
        raise damage


def _member(
    directory: _Directory, name: str, file: BufferedReader, aside: BufferedReader
) -> Member:
    """Sidecars beside the image come from the same stream, so that no byte is fetched twice."""
    files, headings, contents = directory.files, directory.sidecars.get(name, {}), {}
    for other in sorted([name, *headings], key=lambda other: files[other].header_offset):
        is_next = other == name or 0 <= files[other].header_offset - file.tell() < _SMALL_BLOCK
        contents[other] = _content(file if is_next else aside, files[other])
    metadata: dict[str, Any] = {}
    for sidecar, heading in headings.items():
        if isinstance(text := contents[sidecar], bytes):
            metadata |= metadata_in(heading, text)
    return Member(name, contents[name], metadata)


def read(shard: Shard, name: str) -> bytes:
    if (info := _directory(shard).files.get(name)) is None:
        raise FileNotFoundError("the archive has no such member")
    with shard.open(_SMALL_BLOCK) as file:
        if isinstance(data := _content(file, info), str):
            raise BadZipFile(data)
        return data


@lru_cache(maxsize=4)
def _directory(shard: Shard) -> _Directory:
    with shard.open(_SMALL_BLOCK) as file, ZipFile(file) as archive:
        listed = sorted(archive.infolist(), key=lambda info: info.header_offset)
    files = {clean_name(info.filename): info for info in listed if not info.is_dir()}
    samples = defaultdict(list)
    for name, info in files.items():
        if is_sidecar(name, info.file_size):
            samples[sample_of(name)].append(name)
    others = defaultdict(list)
    for name, info in files.items() if samples else ():
        if not is_sidecar(name, info.file_size):
            others[sample_of(name)].append(name)
    sidecars: dict[str, dict[str, str]] = {}
    for sample, names in samples.items():
        sidecars |= sidecars_by_file(others[sample], names)
    return _Directory(files, sidecars, {name for own in sidecars.values() for name in own})


def _content(file: BufferedReader, info: ZipInfo) -> bytes | str:
    """`ZipFile` would read the whole directory again for each stream."""
    if max(info.file_size, info.compress_size) > MAX_BYTES:
        return TOO_LARGE
    if info.flag_bits & _ENCRYPTED or info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        return "encrypted, or compressed by another method than deflate"
    file.seek(info.header_offset)
    if len(header := file.read(30)) < 30 or not header.startswith(b"PK\3\4"):
        raise BadZipFile(f"it is damaged at byte {info.header_offset:,}")
    file.seek(sum(struct.unpack("<HH", header[26:])), os.SEEK_CUR)  # its name and extra field
    data = file.read(info.compress_size)
    if info.compress_type == ZIP_DEFLATED:  # to no more than the stated size, whatever it holds
        data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, info.file_size + 1)
    if zlib.crc32(data) != info.CRC:
        raise BadZipFile(f"its member {info.filename} fails its checksum")
    return data
