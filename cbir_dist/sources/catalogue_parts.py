"""A catalogue that the workers read: a folder of parts, or one file too large for the client."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbir_dist.errors import SourceError, UnreadableSourceError
from cbir_dist.locations import StorageOptions, join, reason_of, redact
from cbir_dist.sources.catalogue import (
    Catalogue,
    fill_tokens,
    folder_of,
    load_catalogue,
    loaded,
    sorted_runs,
)
from cbir_dist.sources.containers.parquet import batches, open_table, share
from cbir_dist.sources.containers.protocol import Part, Shard
from cbir_dist.sources.csv_layout import standard_names
from cbir_dist.sources.folder import list_folder
from cbir_dist.sources.listing import FILES, PART, ROW, Listing
from cbir_dist.sources.protocol import ListingTask
from cbir_dist.sources.tables import (
    JSON_LINES,
    PARQUET,
    PLAIN_TEXT,
    TABLE_EXTENSIONS,
    extension_of,
    parse_table,
)
from cbir_dist.storage.stream import read_range

#: A README beside the parts is not one of them.
PART_EXTENSIONS = tuple(end for end in TABLE_EXTENSIONS if end not in PLAIN_TEXT)
_ROWS_PER_TASK = 100_000
#: A larger file of JSON Lines is cut up. Parsed whole, it would take many times its size.
_WHOLE_BYTES = 32 << 20


class _Lines(NamedTuple):
    """Some lines of one of the parts: their bytes, and how many lines and rows come before."""

    part: int
    start: int
    stop: int
    lines: int
    rows: int


@dataclass(frozen=True)
class CatalogueParts:
    parts: Sequence[Shard]
    key: str | None
    exclude: Sequence[str]
    #: Gives the paths that are not to be asked about in this run, each with its last failure.
    resting: Callable[[], Mapping[bytes, str]]
    storage_options: StorageOptions = field(repr=False)

    def begin(self) -> Listing:
        return Listing(FILES.empty_table(), remaining=[b""])

    def tasks_after(self, piece: Listing, threads: int) -> list[ListingTask]:
        alone = replace(self, parts=())
        if piece.remaining != [b""]:
            cuts = (_Lines(*json.loads(text)) for text in piece.remaining)
            return [partial(alone._list, self.parts[cut.part], cut) for cut in cuts]
        tasks: list[ListingTask] = []
        for place, file in enumerate(self.parts):
            if extension_of(file.location) in JSON_LINES and file.size > _WHOLE_BYTES:
                tasks.append(partial(_cut_lines, place, file))
            else:
                count = _tasks_for(file)
                tasks += [partial(alone._list, file, Part(n, count)) for n in range(count)]
        return tasks

    def _list(self, file: Shard, part: Part | _Lines) -> Listing:
        name, first = redact(file.location), 0
        if isinstance(part, _Lines):
            first, table = part.rows, _json_rows(file, part)
            table = loaded(table, name, folder_of(file.location), first, for_index=True)
        elif extension_of(file.location) in PARQUET:
            first, table = _parquet_rows(file, part)
            table = loaded(table, name, folder_of(file.location), first, for_index=True)
        else:
            table = load_catalogue(file.location, self.storage_options, for_index=True)
        table = table.append_column(ROW, pa.array(np.arange(len(table)) + first + 1))
        listing = Catalogue(table, name, self.key, self.exclude, self.resting, None, first).begin()
        part_of = pa.DictionaryArray.from_arrays(
            np.zeros(len(listing.files), np.int32), [os.fsencode(name)]
        )
        files = listing.files.append_column(PART, part_of)
        if files["token"].null_count > 2 * _ROWS_PER_TASK:  # a file that could not be cut up
            runs = list(map(_serialised, sorted_runs(files)))
            return replace(listing, files=FILES.empty_table(), unexamined=runs)
        asked = fill_tokens(files, self.storage_options)
        return replace(listing, files=asked.files, unlisted=listing.unlisted | asked.unlisted)

    def examine(self, batch: bytes) -> Listing:
        """The files of one of a piece's `unexamined`."""
        return fill_tokens(pa.ipc.open_stream(batch).read_all(), self.storage_options)


def _serialised(table: pa.Table) -> bytes:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
        stream.write_table(table)
    return bytes(sink.getvalue())


def parts_in(folder: str, options: StorageOptions, skip: Sequence[str] = ()) -> list[Shard]:
    """All of them or an error, as a missing part would look like deleted rows."""
    found = list_folder(
        folder, [b""], skip=skip, storage_options=options, extensions=PART_EXTENSIONS, budget=10**9
    )
    for path, reason in found.unlisted.items():
        raise UnreadableSourceError(
            f"Cannot list {join(folder, path.decode(errors='replace'))}: {reason}; check the "
            "location and your access."
        )
    rows = found.files.sort_by("path").to_pylist()
    places = [join(folder, os.fsdecode(row["path"])) for row in rows]
    return [
        Shard(p, r["size"] or 0, r["token"], None, options)
        for p, r in zip(places, rows, strict=True)
    ]


def _tasks_for(file: Shard) -> int:
    if extension_of(file.location) not in PARQUET:
        return 1
    with _reading(file), open_table(file) as table:
        return max(math.ceil(table.metadata.num_rows / _ROWS_PER_TASK), 1)


def _cut_lines(place: int, file: Shard) -> Listing:
    """Lists nothing yet: what remains is runs of lines, for other tasks to parse."""
    cuts, start, lines, rows = [], 0, 0, 0
    with _reading(file), file.open() as stream:
        while filled := [bool(line.strip()) for line in islice(stream, _ROWS_PER_TASK)]:
            if any(filled):
                cuts.append(json.dumps(_Lines(place, start, stream.tell(), lines, rows)).encode())
            start, lines, rows = stream.tell(), lines + len(filled), rows + sum(filled)
        if start < file.size or not cuts:
            raise OSError("it is blank, or has changed meanwhile")
    return Listing(FILES.empty_table(), remaining=cuts)


def _json_rows(file: Shard, cut: _Lines) -> pa.Table:
    with _reading(file):
        data = read_range(file.location, cut.start, cut.stop, file.storage_options)
        if len(data) < cut.stop - cut.start:
            raise OSError("it has changed meanwhile")
    return parse_table(data, file.location, ["path"], True, cut.lines + 1)


def _parquet_rows(file: Shard, part: Part) -> tuple[int, pa.Table]:
    with _reading(file), open_table(file) as table:
        rows, schema = share(table, part), table.schema_arrow
        found = [batch for _, batch in batches(table, rows, schema.names, _ROWS_PER_TASK)]
        names = standard_names(schema.names, ["path"])
        return rows.start, pa.Table.from_batches(found, schema).rename_columns(names)


@contextmanager
def _reading(file: Shard) -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        raise SourceError(f"{redact(file.location)}: {error}") from error
    except (pa.ArrowException, OSError) as error:
        raise UnreadableSourceError(
            f"{redact(file.location)} is not a readable table ({reason_of(error)}); "
            "check the location, or export it again."
        ) from error
