"""Rows as CSV, in which a user's text stays text in a spreadsheet."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, TypeVar

T = TypeVar("T")


def csv_chunks(records: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> Iterator[bytes]:
    """The header and the rows, in pieces. A path keeps its bytes, even if they are not UTF-8."""
    rows = ([record[name] for name in columns] for record in records)
    for batch in in_batches(chain([columns], rows)):
        text = io.StringIO()
        csv.writer(text).writerows(map(_inert, row) for row in batch)
        yield os.fsencode(text.getvalue())


def in_batches(items: Iterable[T]) -> Iterator[list[T]]:
    """So that a million rows are never all text at once."""
    rest = iter(items)
    return iter(lambda: list(islice(rest, 4096)), [])


def _inert(value: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{value}" if is_formula else value
