"""Printing. Data goes to stdout and messages to stderr; a file name stays text in both."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, BinaryIO

import click

from cbir_dist.cli.storage_option import given_storage_options
from cbir_dist.display.text import to_json
from cbir_dist.storage.output_file import FileKind, save_output

Record = Mapping[str, Any]


def printable(text: str) -> str:
    """One line, with nothing in it that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    click.echo(printable(message), err=True)


def print_json(records: Iterable[Record]) -> None:
    click.echo("".join(f"{to_json(record)}\n" for record in records), nl=False)


def counts_text(counts: Mapping[str, int]) -> str:
    """Such as "1,200 added, 3 moved". Zeros are left out."""
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def print_table(records: Sequence[Record], columns: Sequence[str]) -> None:
    """Aligned columns, numbers to the right."""
    if not records:
        return
    rows = [list(columns), *([cell(record.get(name)) for name in columns] for record in records)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    is_text = [any(isinstance(record.get(name), str) for record in records) for name in columns]
    pads = [str.ljust if text else str.rjust for text in is_text]
    lines = (
        "  ".join(pad(text, width) for pad, text, width in zip(pads, row, widths, strict=True))
        for row in rows
    )
    click.echo("\n".join(line.rstrip() for line in lines))


def _is_page(file: BinaryIO) -> bool:
    head = file.read(4096)
    return head.startswith(b"<!doctype html>") and "· cbir-dist</title>".encode() in head


PAGE = FileKind("page", (".html", ".htm"), _is_page)


def save(location: str, data: bytes, kind: FileKind = PAGE) -> None:
    save_output(location, data, kind, given_storage_options())


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else printable(str(value))
