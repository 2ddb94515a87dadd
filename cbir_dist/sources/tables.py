"""Tables of paths in text, CSV, JSON Lines and Parquet, as people and spreadsheets save them."""

import io
import json
import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import pyarrow as pa

from cbir_dist.errors import SourceError
from cbir_dist.locations import (
    WEB_PROTOCOLS,
    PathLike,
    StorageOptions,
    absolute,
    protocol_of,
    reason_of,
    redact,
)
from cbir_dist.sources.cells import all_match, typed_columns
from cbir_dist.sources.containers import EXTENSIONS
from cbir_dist.sources.csv_layout import Layout, find_layout, is_path, split_rows, standard_names
from cbir_dist.sources.metadata import as_text
from cbir_dist.storage.files import read_file

PARQUET = EXTENSIONS["parquet"]
PLAIN_TEXT = (".txt", ".lst")
JSON_LINES = (".jsonl", ".ndjson")
TABLE_EXTENSIONS = (*PARQUET, *PLAIN_TEXT, *JSON_LINES, ".csv", ".tsv")

#: Keys in the schema's metadata: a text file's separator, and the line of each of its rows.
SEPARATOR, _LINES = b"separator", b"lines"
#: What pandas and Dask call a DataFrame's row numbers when they save or load it.
_ROW_NUMBERS = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0")

_TOP_LINES = 100
#: Rows that are Python objects at once. More would keep the garbage collector busy.
_ROWS_PER_CHUNK = 256


def extension_of(location: str) -> str:
    name = location.partition("?")[0] if protocol_of(location) in WEB_PROTOCOLS else location
    return "." + name.rpartition(".")[2].lower()


def read_table(
    location: PathLike,
    storage_options: StorageOptions = None,
    columns: Sequence[str] = ("path",),
    allow_empty: bool = False,
) -> pa.Table:
    """A table that has `columns`, "path" first among them, under exactly those names.

    Cells of a text file stay text, and empty ones are null. Paths come back as written.
    """
    place = absolute(location)
    return parse_table(read_file(place, storage_options), place, columns, allow_empty)


def parse_table(
    data: bytes, place: str, columns: Sequence[str], allow_empty: bool, first_line: int = 1
) -> pa.Table:
    """`read_table` for a file's bytes, or for those of JSON Lines from some line on."""
    try:
        if extension_of(place) in PARQUET:
            import pyarrow.parquet as pq

            table = pq.ParquetFile(pa.BufferReader(data)).read()
            return table.rename_columns(standard_names(table.column_names, columns))
        if extension_of(place) in JSON_LINES:
            table = _parse_json(data, first_line)
            return table.rename_columns(standard_names(table.column_names, columns))
        return _parse(data, extension_of(place) in PLAIN_TEXT, columns, allow_empty)
    except UnicodeDecodeError as error:
        raise SourceError(f"{redact(place)} is not UTF-8 text; save it as UTF-8.") from error
    except (pa.ArrowException, OSError) as error:
        raise SourceError(
            f"{redact(place)} is not a readable table ({reason_of(error)}); export it again."
        ) from error
    except SourceError as error:
        raise SourceError(f"{redact(place)}: {error}") from error


def row_name(table: pa.Table, row: int) -> str:
    """For messages: "line 7" of a text file that `read_table` read, or else "row 6"."""
    lines = (table.schema.metadata or {}).get(_LINES)
    return f"line {array('q', lines)[row]}" if lines else f"row {row + 1}"


def without_row_numbers(table: pa.Table) -> pa.Table:
    """As metadata, they would make one inserted row look like a change to all that follow it."""
    return table.drop_columns([name for name in table.column_names if _ROW_NUMBERS.fullmatch(name)])


def _parse_json(data: bytes, first_line: int) -> pa.Table:
    """Arrow's reader refuses a column of mixed types, and takes some text for dates."""
    records = []
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig"), first_line):
        with suppress(ValueError, RecursionError):
            if not line.strip() or isinstance(record := json.loads(line), dict):
                records += [record] if line.strip() else []
                continue
        raise SourceError(f"Line {number} is not a JSON object; write one object on each line.")
    if not records:
        raise SourceError("The file is empty; export it again.")
    columns, mixed = {}, set()
    for name in dict.fromkeys(name for record in records for name in record):
        values = [record.get(name) for record in records]
        try:
            columns[name] = pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            texts = (v if v is None else as_text(v).encode(errors="replace") for v in values)
            columns[name] = pa.array(texts, pa.binary()).cast(pa.string())
            mixed.add(name)
    # JSON has no dates, and numbers beside an "n/a" have just become text. Other text stays text.
    typed, _ = typed_columns(
        {n: pa.chunked_array([v]) for n, v in columns.items() if v.type == pa.string()}, ","
    )
    columns |= {n: v for n, v in typed.items() if n in mixed or pa.types.is_temporal(v.type)}
    return pa.table(columns)


def _parse(data: bytes, plain_text: bool, columns: Sequence[str], allow_empty: bool) -> pa.Table:
    def lines() -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline="")

    if b"\0" in data:
        raise SourceError("It holds NUL bytes, as UTF-16 does; save it as UTF-8 text.")
    if not data.strip():
        raise SourceError("The file is empty; export it again.")
    layout = find_layout(list(islice(lines(), _TOP_LINES)), plain_text, columns)
    schema = pa.schema([(name, pa.string()) for name in layout.names])
    rows = _data_rows(lines(), layout, () if allow_empty else columns)
    batches, numbers = [], array("q")
    while chunk := list(islice(rows, _ROWS_PER_CHUNK)):
        numbers.extend(number for number, _ in chunk)
        cells = zip(*(row for _, row in chunk), strict=True)
        arrays = [pa.array([cell or None for cell in values], pa.string()) for values in cells]
        batches.append(pa.RecordBatch.from_arrays(arrays, schema=schema))
    table = pa.Table.from_batches(batches, schema).combine_chunks()
    if (
        layout.header[:1] == [""]
        and layout.names[0] not in columns
        and all_match(table[0], r"^\d+$")
    ):
        table = table.remove_column(0)  # the row numbers of pandas and R, which have no heading
    notes = {SEPARATOR: layout.separator or "", _LINES: numbers.tobytes()}
    return table.replace_schema_metadata(notes)


def _data_rows(
    lines: Iterator[str], layout: Layout, columns: Sequence[str]
) -> Iterator[tuple[int, list[str]]]:
    width = len(layout.names)
    needed = [layout.names.index(name) for name in columns]
    body = ("" if number <= layout.line else line for number, line in enumerate(lines, 1))
    previous = layout.line
    for number, cells in split_rows(body, layout.separator):
        if number > previous + 1:  # after blank lines, or a row of several lines
            _check_quotes(number, cells, layout)
        previous = number
        if cells == layout.header:  # repeated where several files were concatenated
            continue
        if len(cells) > width:
            raise SourceError(
                f"Line {number} has {len(cells)} cells for {width} column(s); "
                f'put "quotes" around a value that holds {layout.separator!r}.'
            )
        cells += [""] * (width - len(cells))
        for place in needed:
            if not cells[place]:
                raise SourceError(
                    f"Line {number} has no {layout.names[place]}; fill it in or delete the line."
                )
        yield number, cells


def _check_quotes(last_line: int, cells: list[str], layout: Layout) -> None:
    """Two stray quotes, as in `"Sunset` and `12"`, are valid CSV that hides the rows between."""
    separator, place = layout.separator or ",", layout.names.index("path")
    rows = [line.split(separator) for line in re.split(r"\r\n?|\n", separator.join(cells))]
    least = max(place + 1, min(len(layout.names), 2))
    if sum(len(row) >= least and is_path(row[place].strip()) for row in rows) > 1:
        raise SourceError(
            f"Line {last_line - len(rows) + 1} opens a quote that takes in the rows down to line "
            f'{last_line}; remove it, or quote the whole cell and write each " in it as "".'
        )
