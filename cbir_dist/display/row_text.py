"""Tables as CSV or as JSON lines, in pieces, so that a million rows are never all text at once.

A binary column holds file names, which need not be UTF-8. Values are formatted a column at a time,
which gives the bytes that `csv.writer` and `json.dumps` would, in a fraction of their time.
Arrow's own CSV writer quotes every string, and refuses such names.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.display.text import to_json


def csv_chunks(names: Sequence[str], batches: Iterable[pa.Table]) -> Iterator[bytes]:
    """The header, then the rows of each batch."""
    separators = ["", *[","] * (len(names) - 1), "\r\n"]
    yield _lines(separators, [_csv_cells(pa.array([name])) for name in names])
    for batch in batches:
        yield _lines(separators, map(_csv_cells, batch.columns))


def json_chunks(names: Sequence[str], batches: Iterable[pa.Table]) -> Iterator[bytes]:
    """An object on each line."""
    first, *others = map(to_json, names)
    separators = [f"{{{first}: ", *(f", {name}: " for name in others), "}\n"]
    for batch in filter(len, batches):
        yield _lines(separators, map(_json_cells, batch.columns))


def values_of(column: pa.ChunkedArray) -> list[Any]:
    """As Python objects. File names become text that `open` accepts."""
    values: list[Any] = column.to_pylist()
    if column.type == pa.binary():
        return [None if name is None else os.fsdecode(name) for name in values]
    return values


def _lines(separators: Sequence[str], columns: Iterable[pa.ChunkedArray]) -> bytes:
    """Each row's cells, with a separator before each one and after the last."""
    pieces: list[Any] = [separators[0].encode()]
    for cells, separator in zip(columns, separators[1:], strict=True):
        pieces += cells.cast(pa.binary()), separator.encode()
    return b"".join(pc.binary_join_element_wise(*pieces, b"", null_handling="skip").to_pylist())


def _csv_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_integer(column.type):
        return column.cast(pa.string())
    if pa.types.is_timestamp(column.type) and column.type.tz is None:
        return _times(column)
    if column.type in (pa.string(), pa.binary()):
        # A spreadsheet would run text that starts like a formula; an apostrophe keeps it text.
        cells = pc.replace_substring_regex(column, r"^( *[=+\-@\t\r\n])", r"'\1")
    else:
        cells = pa.array([None if v is None else str(v) for v in column.to_pylist()], pa.string())
    needs_quotes = pc.match_substring_regex(cells, r'[,"\r\n]')
    if not pc.any(needs_quotes).as_py():
        return cells
    return pc.if_else(needs_quotes, _quoted(pc.replace_substring(cells, '"', '""')), cells)


def _json_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_integer(column.type):
        return column.cast(pa.string()).fill_null("null")
    if pa.types.is_timestamp(column.type) and column.type.tz is None:
        return _quoted(pc.replace_substring(_times(column), " ", "T")).fill_null("null")
    if pa.types.is_nested(column.type):
        return pa.array(map(to_json, column.to_pylist()))
    # JSON escapes a line break inside a string, so each one here separates two values.
    return pa.array(to_json(values_of(column), "\n")[1:-1].split("\n"))


def _times(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """As Python prints them: with microseconds, unless those are 0."""
    return pc.replace_substring(column.cast(pa.timestamp("us")).cast(pa.string()), ".000000", "")


def _quoted(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    quote, nothing = pa.scalar('"', cells.type), pa.scalar("", cells.type)
    return pc.binary_join_element_wise(quote, cells, quote, nothing)
