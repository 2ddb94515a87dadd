"""`cbir duplicates`."""

from typing import TYPE_CHECKING, Any

import click

import cbir_dist
from cbir_dist.cli.options import cluster_options, index_argument, snapshot_option
from cbir_dist.cli.output import say
from cbir_dist.cli.rows import Output, columns_named, row_options

if TYPE_CHECKING:
    from cbir_dist.api.duplicates import Duplicates


@click.command()
@index_argument
@click.option("--against", metavar="INDEX", help="List only copies across the two indexes.")
@click.option(
    "--across", metavar="COLUMN", help="List only groups with several values of this column."
)
@click.option(
    "--threshold", type=float, metavar="T", help="The greatest distance of a near copy, 0 to 1."
)
@click.option(
    "--prefer", multiple=True, metavar="PREFIX", help="Keep the copy below this folder, if any."
)
@click.option(
    "--spare",
    type=click.Choice(["copies", "all"]),
    default="copies",
    show_default=True,
    help="Spare only files that a kept file stands in for, or all but one of each group.",
)
@row_options("copies", "group", "path", "keep", "kind")
@snapshot_option
@cluster_options
def duplicates(
    index: str,
    against: str | None,
    threshold: float | None,
    prefer: tuple[str, ...],
    spare: str,
    across: str | None,
    where: str | None,
    output: Output,
    **options: Any,
) -> None:
    """Group exact and near copies, and mark the files to keep. Nothing is deleted."""
    with cbir_dist.open_index(index, **options) as opened:
        found = opened.duplicates(
            against, threshold, prefer, spare=spare, across=across, where=where
        )
    columns = ["group", "keep", "kind", "distance", "reason", *["index"] * bool(against)]
    output.write(found, [*columns, *columns_named(found, [across] if across else []), "path"])
    _summarise(found)


def _summarise(found: "Duplicates") -> None:
    from cbir_dist.analysis.duplicates.reasons import STALE

    if not found:
        say("No copies found.")
        return
    table = found.to_arrow()
    spare, reasons = table["keep"].to_pylist().count(False), table["reason"].to_pylist()
    say(f"Groups: {found.groups:,}, with {len(found):,} files. Spare: {spare:,}.")
    if stale := sum(reason in STALE for reason in reasons):
        say(
            f"Unreadable or not as indexed, and so kept: {stale:,}. "
            "Check that the workers can read the files, and run `cbir update`."
        )
