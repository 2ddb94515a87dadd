"""`cbir duplicates`."""

from typing import TYPE_CHECKING, Any

import click

import cbir_dist
from cbir_dist.cli.options import (
    at_most_one,
    cluster_options,
    html_option,
    index_argument,
    json_option,
    snapshot_option,
)
from cbir_dist.cli.output import print_csv, print_json, print_table, save, say

if TYPE_CHECKING:
    from cbir_dist.api.duplicates import Duplicates


@click.command()
@index_argument
@click.option("--against", metavar="INDEX", help="List only copies across the two indexes.")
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
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@html_option("Write the groups to one self-contained page.")
@snapshot_option
@cluster_options
def duplicates(
    index: str,
    against: str | None,
    threshold: float | None,
    prefer: tuple[str, ...],
    spare: str,
    as_json: bool,
    as_csv: bool,
    html: str | None,
    **options: Any,
) -> None:
    """Group exact and near copies, and mark the files to keep. Nothing is deleted."""
    at_most_one(json=as_json, csv=as_csv, html=html)
    with cbir_dist.open_index(index, **options) as opened:
        found = opened.duplicates(against, threshold, prefer, spare=spare)
    if html:
        save(html, found.to_html().encode())
    elif as_json:
        print_json(found)
    elif as_csv:
        print_csv(found, found.to_arrow().column_names)
    else:
        columns = ["group", "keep", "kind", "distance", "reason"]
        columns += ["index", "path"] if against else ["path"]
        shown = ({name: row[name] for name in columns} for row in found)
        print_table([row | {"keep": "keep" if row["keep"] else ""} for row in shown], columns)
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
