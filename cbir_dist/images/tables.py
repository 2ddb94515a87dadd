"""Tables of paths in text, CSV and Parquet files, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

import pyarrow as pa

from cbir_dist.columns import column
from cbir_dist.errors import SourceError
from cbir_dist.images.formats import EXTENSIONS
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

#: Other headings that people use, best first, without case or punctuation.
_SYNONYMS = {
    "path": "filepath imagepath fullpath url imageurl uri filename file image paths",
    "label": "class category classname labels",
}
_SEPARATORS = "\t,;|"
_TOP_LINES = 100
_ROWS_PER_CHUNK = 65_536
_IMAGE = rf"\.({'|'.join(sorted(extension[1:] for extension in EXTENSIONS))})"
_LOOKS_LIKE_PATH = re.compile(rf"{_IMAGE}$|^[a-z][a-z0-9+.-]+://|^/\w", re.IGNORECASE)
_CELL_FOLLOWS_PATH = re.compile(rf"\t|{_IMAGE}\"? *[,;|]", re.IGNORECASE)


class _Layout(NamedTuple):
    #: None where each line is one path.
    separator: str | None
    #: Empty where there is no header.
    header: list[str]
    names: list[str]
    #: The line before the first row of data.
    line: int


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


def standard_names(headings: Sequence[str], columns: Sequence[str]) -> list[str]:
    """The headings, with those that stand for `columns` renamed to them."""
    names = _renamed(headings, columns)
    for wanted in columns:
        if wanted not in names:
            raise SourceError(
                f"There is no column named {wanted}, only {', '.join(names[:8])}; "
                f"put a header that names {' and '.join(columns)} above the rows."
            )
    if repeated := [name for name in names if names.count(name) > 1]:
        raise SourceError(f"Two columns are named {repeated[0]}; rename one.")
    return names


def _renamed(headings: Sequence[str], columns: Sequence[str]) -> list[str]:
    names = [name.strip() or f"column_{place}" for place, name in enumerate(headings, 1)]
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    for wanted in columns:
        spellings = [wanted, *_SYNONYMS.get(wanted, "").split()]
        if wanted not in names and (found := [word for word in spellings if word in plain]):
            names[plain.index(found[0])] = wanted
    return names


def _parse(data: bytes, plain_text: bool, columns: Sequence[str]) -> pa.Table:
    def lines() -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline="")

    if b"\0" in data:
        raise SourceError("This is not UTF-8 text; save it as UTF-8 text, CSV or Parquet.")
    layout = _layout(list(islice(lines(), _TOP_LINES)), plain_text, columns)
    schema = pa.schema([(name, pa.string()) for name in layout.names])
    rows, batches = _data_rows(lines(), layout, columns), []
    while chunk := list(islice(rows, _ROWS_PER_CHUNK)):
        cells = zip(*chunk, strict=True)
        arrays = [column([cell or None for cell in values], pa.string()) for values in cells]
        batches.append(pa.RecordBatch.from_arrays(arrays, schema=schema))
    return pa.Table.from_batches(batches, schema)


def _rows(lines: Iterator[str], separator: str | None) -> Iterator[tuple[int, list[str]]]:
    """(last line, cells) of each row that is not blank, less its empty cells at the end."""
    if separator is None:
        for number, line in enumerate(lines, 1):
            if cell := line.strip():
                yield number, [cell[1:-1] if cell[0] == cell[-1] == '"' else cell]
        return
    # Read leniently, an unclosed quote would swallow the rows after it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = 0
    try:
        for row in reader:
            number, cells = reader.line_num, [cell.rstrip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells
    except csv.Error as error:
        raise SourceError(f"Line {number + 1} is not CSV ({error}); check its quotes.") from error


def _data_rows(
    lines: Iterator[str], layout: _Layout, columns: Sequence[str]
) -> Iterator[list[str]]:
    width = len(layout.names)
    needed = [layout.names.index(name) for name in columns]
    body = ("" if number <= layout.line else line for number, line in enumerate(lines, 1))
    for number, cells in _rows(body, layout.separator):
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


def _layout(top: list[str], plain_text: bool, columns: Sequence[str]) -> _Layout:
    """Find the separator, and the header or else the first path, below any titles."""
    whole_lines = len(columns) == 1 and not any(map(_CELL_FOLLOWS_PATH.search, top))
    layouts = [found for mark in _SEPARATORS if (found := _layout_with(mark, top, columns))]
    # A wrong separator leaves cells joined. A header that was recognised settles it.
    best = max(layouts, key=lambda one: (_has(one.header, columns), len(one.names)), default=None)
    titled = best is not None and _has(best.header, columns) and len(best.header) > 1
    if plain_text and whole_lines and not titled:
        best = _layout_with(None, top, columns)
    elif best and len(best.names) == 1:
        best = (
            _layout_with("," if whole_lines or plain_text else best.separator, top, columns) or best
        )
    if best is None:
        return _Layout(None if whole_lines else ",", [], list(columns), 0)
    return best._replace(names=standard_names(best.names, columns))


def _layout_with(separator: str | None, top: list[str], columns: Sequence[str]) -> _Layout | None:
    rows = list(_rows_up_to_first_error(top, separator))
    for index, (number, cells) in enumerate(rows):
        paths = [place for place, cell in enumerate(cells) if _LOOKS_LIKE_PATH.search(cell)]
        before, above = rows[index - 1] if index else (0, [])
        following = [cells for _, cells in rows[index + 1 : index + 2]]
        if not paths and _has(cells, columns):
            # A title such as "Image" stands above the real header.
            if not (following and _has(following[0], columns) and following[0] != cells):
                return _Layout(separator, cells, _renamed(cells, columns), number)
        elif paths:
            width = max(len(cells) for _, cells in rows[index:])
            header = above if len(above) == width > 1 else []
            names = _renamed(
                [name for name, _ in zip_longest(header, range(width), fillvalue="")], columns
            )
            if "path" not in names:
                names[paths[0]] = "path"
            others = [place for place, name in enumerate(names) if name not in columns]
            missing = [name for name in columns if name not in names]
            if len(others) == len(missing):
                for place, name in zip(others, missing, strict=True):
                    names[place] = name
            return _Layout(separator, header, names, before)
    return None


def _rows_up_to_first_error(
    top: list[str], separator: str | None
) -> Iterator[tuple[int, list[str]]]:
    try:
        yield from _rows(iter(top), separator)
    except SourceError:
        return


def _has(cells: Sequence[str], columns: Sequence[str]) -> bool:
    return set(columns) <= set(_renamed(cells, columns))
