"""Printing. Data goes to stdout and messages to stderr; a file name stays text in both."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import click

from cbir_dist.errors import CbirError
from cbir_dist.locations import absolute, filesystem, protocol_of, reason_of

Record = Mapping[str, Any]
T = TypeVar("T")


def printable(text: str) -> str:
    """One line, with nothing in it that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    click.echo(printable(message), err=True)


def print_json(records: Iterable[Record]) -> None:
    encode = json.JSONEncoder(default=lambda value: value.isoformat()).encode
    for batch in _batches(records):
        click.echo("\n".join(map(encode, batch)))


def print_csv(records: Iterable[Record], columns: Sequence[str]) -> None:
    rows = ([record[name] for name in columns] for record in records)
    for batch in _batches(chain([columns], rows)):
        text = io.StringIO()
        csv.writer(text).writerows(map(_inert, row) for row in batch)
        click.echo(os.fsencode(text.getvalue()), nl=False)


def print_table(records: Sequence[Record], columns: Sequence[str]) -> None:
    """Aligned columns, numbers to the right."""
    if not records:
        return
    rows = [list(columns), *([cell(record.get(name)) for name in columns] for record in records)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust if isinstance(records[0].get(name), str) else str.rjust for name in columns]
    lines = (
        "  ".join(pad(text, width) for pad, text, width in zip(pads, row, widths, strict=True))
        for row in rows
    )
    click.echo("\n".join(line.rstrip() for line in lines))


def save(location: str, data: bytes) -> None:
    """Write a file that the user named, on disk or at a URL."""
    place = absolute(location)
    try:
        if protocol_of(place) is None:
            Path(place).write_bytes(data)
        else:
            files, path = filesystem(place, None)
            files.pipe_file(path, data)
    except CbirError:
        raise
    except Exception as error:  # each storage library has its own root exception
        raise CbirError(
            f"Cannot write {place}: {reason_of(error)}; choose another place."
        ) from error


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else printable(str(value))


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    """So that a million rows are never all text at once."""
    rest = iter(items)
    return iter(lambda: list(islice(rest, 4096)), [])


def _inert(value: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{value}" if is_formula else value
