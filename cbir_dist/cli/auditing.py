"""`cbir audit`."""

from typing import Any

import click

import cbir_dist
from cbir_dist.cli.options import cluster_options, index_argument, snapshot_option, using_option
from cbir_dist.cli.output import counts_text, say
from cbir_dist.cli.rows import Output, row_options

#: As in an update, the work is incomplete if it missed a larger share of the images.
_TOLERATED = 0.01


@click.command(short_help="List faulty images, outliers and wrong labels.")
@index_argument
@click.option(
    "--label",
    "--labels",
    "label",
    metavar="COLUMN|folder",
    help="Also look for wrong labels, in these.",
)
@row_options("issues", "path", "issue", "score", "suggested")
@using_option
@snapshot_option
@cluster_options
def audit(index: str, label: str | None, where: str | None, output: Output, **options: Any) -> None:
    """List faulty images, outliers and wrong labels, the worst of each issue first.

    The faults are blurry, dark, overexposed, blank, tiny and odd-shape. No image is read.
    The exit status is 1 if the index lacks the quality measures of over 1% of the images.
    """
    with cbir_dist.open_index(index, **options) as opened:
        found = opened.audit(label, where=where)
    output.write(found, ["issue", "score", *["suggested"] * (label is not None), "path"])
    say(f"Audited {found.images:,} images: {counts_text(found.counts) or 'no issue'}.")
    if found.unmeasured > _TOLERATED * found.images:
        raise click.exceptions.Exit(1)
