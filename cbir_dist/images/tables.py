"""Tables of paths in text, CSV and Parquet files, as people and spreadsheets save them."""

import io
from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow as pa

from cbir_dist.columns import column
from cbir_dist.errors import SourceError
from cbir_dist.images.layout import Layout, find_layout, split_rows, standard_names
from cbir_dist.images.reading import read_file
from cbir_dist.locations import (
    WEB_PROTOCOLS,
    PathLike,
    StorageOptions,
    absolute,
    protocol_of,
    reason_of,
    redact,
)

PARQUET = (".parquet", ".parq", ".pq")
PLAIN_TEXT = (".txt", ".lst")
TABLE_EXTENSIONS = (*PARQUET, *PLAIN_TEXT, ".csv", ".tsv")

#: The key of a text file's separator in the schema's metadata.
SEPARATOR = b"separator"

_TOP_LINES = 100
_ROWS_PER_CHUNK = 65_536


def extension_of(location: str) -> str:
    name = location.partition("?")[0] if protocol_of(location) in WEB_PROTOCOLS else location
    return "." + name.rpartition(".")[2].lower()


def read_table(
    location: PathLike, storage_options: StorageOptions = None, columns: Sequence[str] = ("path",)
) -> pa.Table:
    """A table that has `columns`, "path" first among them, under exactly those names.

    Cells of a text file stay text, and empty ones are null. Paths come back as written.
    """
    place = absolute(location)
    data = read_file(place, storage_options)
    try:
        if extension_of(place) in PARQUET:
            import pyarrow.parquet as pq

            table = pq.ParquetFile(pa.BufferReader(data)).read()
            return table.rename_columns(standard_names(table.column_names, columns))
        return _parse(data, extension_of(place) in PLAIN_TEXT, columns)
    except UnicodeDecodeError as error:
        raise SourceError(f"{redact(place)} is not UTF-8 text; save it as UTF-8.") from error
    except (pa.ArrowException, OSError) as error:
        raise SourceError(
            f"{redact(place)} is not a readable table ({reason_of(error)}); export it again."
        ) from error
    except SourceError as error:
        raise SourceError(f"{redact(place)}: {error}") from error


def _parse(data: bytes, plain_text: bool, columns: Sequence[str]) -> pa.Table:
    def lines() -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline="")

    if b"\0" in data:
        raise SourceError("It holds NUL bytes, as UTF-16 does; save it as UTF-8 text.")
    if not data.strip():
        raise SourceError("The file is empty; export it again.")
    layout = find_layout(list(islice(lines(), _TOP_LINES)), plain_text, columns)
    fields = [(name, pa.string()) for name in layout.names]
    schema = pa.schema(fields, {SEPARATOR: layout.separator or ""})
    rows, batches = _data_rows(lines(), layout, columns), []
    while chunk := list(islice(rows, _ROWS_PER_CHUNK)):
        cells = zip(*chunk, strict=True)
        arrays = [column([cell or None for cell in values], pa.string()) for values in cells]
        batches.append(pa.RecordBatch.from_arrays(arrays, schema=schema))
    return pa.Table.from_batches(batches, schema)


def _data_rows(lines: Iterator[str], layout: Layout, columns: Sequence[str]) -> Iterator[list[str]]:
    width = len(layout.names)
    needed = [layout.names.index(name) for name in columns]
    body = ("" if number <= layout.line else line for number, line in enumerate(lines, 1))
    for number, cells in split_rows(body, layout.separator):
        if cells == layout.header:  # files joined end to end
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
        yield cells
