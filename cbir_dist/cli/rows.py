"""The options of every command that gives rows of images, and the one way they are written."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, BinaryIO

import click

import cbir_dist
from cbir_dist.cli.options import (
    Command,
    at_most_one,
    html_option,
    json_option,
    output_option,
    together,
    where_option,
)
from cbir_dist.cli.output import print_table, save
from cbir_dist.cli.storage_option import given_storage_options
from cbir_dist.locations import absolute
from cbir_dist.storage.output_file import FileKind

if TYPE_CHECKING:
    import pyarrow as pa

    from cbir_dist import ImageTable, Results

_PARQUET = (".parquet", ".parq", ".pq")


@dataclass(frozen=True)
class Output:
    as_json: bool
    as_csv: bool
    html: str | None
    out: str | None
    kind: FileKind

    def write(self, rows: Results | ImageTable, shown: Sequence[str]) -> None:
        """With no option, print the columns `shown` as a table."""
        if self.out:
            from cbir_dist.store.store import parquet_bytes

            save(self.out, bytes(parquet_bytes(rows.to_arrow())), self.kind)
        elif self.html:
            save(self.html, rows.to_html().encode())
        elif self.as_json or self.as_csv:
            from cbir_dist.display.row_text import csv_chunks, json_chunks

            chunks_of = json_chunks if self.as_json else csv_chunks
            for chunk in chunks_of(rows.column_names, _batches(rows)):
                click.echo(chunk, nl=False)
        else:
            _print_table(rows, list(dict.fromkeys(shown)))


def _batches(rows: Results | ImageTable) -> Iterable[pa.Table]:
    from cbir_dist.api.image_table import batches_of
    from cbir_dist.api.results import batches_of_hits

    return batches_of_hits(rows) if isinstance(rows, cbir_dist.Results) else batches_of(rows)


def _print_table(rows: Results | ImageTable, names: list[str]) -> None:
    from cbir_dist.api.image_table import records_of

    records = [record for batch in _batches(rows) for record in records_of(batch.select(names))]
    if isinstance(rows, cbir_dist.Duplicates):  # so that the files to keep stand out
        for record in records:
            record["keep"] = "keep" if record["keep"] else ""
    print_table(records, names)


def columns_named(rows: ImageTable, names: Iterable[str]) -> list[str]:
    """What the rows call some metadata columns, which may have another letter case or a prefix."""
    spelled = {name.lower(): name for name in rows.column_names}
    found = (spelled.get(f"meta_{name}") or spelled.get(name) for name in map(str.lower, names))
    return list(filter(None, found))


def row_options(what: str, *leading: str) -> Callable[[Command], Command]:
    """Gives a command the arguments `where` and `output`.

    --out replaces an existing file only if it is a table whose first columns are `leading`.
    """
    kind = FileKind(f"table of {what}", _PARQUET, partial(_starts_with, leading))

    def with_output(command: Command) -> Command:
        @wraps(command)
        def run(as_json: bool, as_csv: bool, html: str | None, out: str | None, **rest: Any) -> Any:
            at_most_one(json=as_json, csv=as_csv, html=html, out=out)
            if out and not out.lower().endswith(_PARQUET):
                raise click.UsageError(
                    "--out writes Parquet; end its name with .parquet, or use --csv."
                )
            if out:
                _refuse_a_source(out, rest["index"])
            return command(output=Output(as_json, as_csv, html, out, kind), **rest)

        return run

    return together(
        where_option,
        json_option,
        click.option("--csv", "as_csv", is_flag=True, help="Print CSV."),
        html_option("Write a gallery to one self-contained page."),
        output_option("--out", kind, f"Write the {what} to a Parquet file."),
        with_output,
    )


def _starts_with(leading: tuple[str, ...], file: BinaryIO) -> bool:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return tuple(pq.read_schema(file).names[: len(leading)]) == leading
    except pa.ArrowInvalid:
        return False


def _refuse_a_source(out: str, index: str) -> None:
    """An earlier output has a path column, so it may since have been indexed as a catalogue."""
    from cbir_dist.storage.files import relative_to

    opened = cbir_dist.open_index(index, storage_options=given_storage_options())
    for source in opened.info()["sources"]:
        if relative_to(source["location"], absolute(out)) == "":
            raise click.UsageError(f"{out} is a source of the index; give --out another name.")
