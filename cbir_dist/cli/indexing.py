"""`cbir index` and `cbir update`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import cbir_dist
from cbir_dist.cli.options import cluster_options, index_argument, json_option, together
from cbir_dist.cli.output import counts_text, print_json, say
from cbir_dist.cli.storage_option import storage_option

if TYPE_CHECKING:
    from cbir_dist import Report


def _parameters(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE.")
    return {key.strip(): value for key, _, value in (pair.partition("=") for pair in pairs)}


def _share(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        return float(text.removesuffix("%").replace(",", ".")) / (100 if "%" in text else 1)
    except ValueError:
        raise click.BadParameter("give a share such as 0.05 or 5%.") from None


_run_options = together(
    click.option(
        "--descriptor",
        metavar="NAME",
        help="hybrid (the default), fusion, siglip, dinov2, cdh, or hcs-1 to hcs-4.",
    ),
    click.option(
        "--add-descriptor", multiple=True, metavar="NAME", help="Keep this descriptor as well."
    ),
    click.option("--drop-descriptor", multiple=True, metavar="NAME", help="Stop keeping this one."),
    click.option(
        "--param",
        "params",
        multiple=True,
        callback=_parameters,
        metavar="[NAME.]KEY=VALUE",
        help="Set a parameter of a descriptor.",
    ),
    click.option(
        "--exclude",
        multiple=True,
        callback=lambda _, __, patterns: patterns or None,
        metavar="GLOB",
        help="Also leave out matching files, now and in updates. '' clears earlier patterns.",
    ),
    click.option(
        "--format",
        type=click.Choice(["files", "tar", "zip", "parquet"], case_sensitive=False),
        help="How to read a new source. By default its name and contents decide.",
    ),
    click.option("--image-column", metavar="COLUMN", help="The Parquet column that holds images."),
    click.option("--vector-column", metavar="COLUMN", help="The column of ready-made vectors."),
    click.option("--key", metavar="COLUMN", help="Identify a catalogue's rows by this column."),
    click.option(
        "--thumbnails/--no-thumbnails",
        default=None,
        help="Store small previews, so that galleries need no originals. It is remembered.",
    ),
    click.option(
        "--approximate/--no-approximate",
        default=None,
        help="Keep inverted lists, for quick queries with --recall. It is remembered.",
    ),
    click.option(
        "--quality/--no-quality",
        default=None,
        help="Store the measures that `cbir audit` uses, as a new index does. It is remembered.",
    ),
    click.option(
        "--model-from", metavar="INDEX", help="Use that index's model, so that distances compare."
    ),
    click.option(
        "--refit",
        type=click.Choice(["auto", "now", "never"], case_sensitive=False),
        default="auto",
        help="When to fit the model again. auto: once 10% of the images have changed.",
    ),
    click.option(
        "--change-descriptor", is_flag=True, help="Confirm that all images may be described anew."
    ),
    click.option(
        "--allow-removal", is_flag=True, help="Confirm a run beyond --max-removed or --max-bad."
    ),
    click.option(
        "--max-removed",
        default="50%",
        callback=_share,
        metavar="SHARE",
        help="Stop if more of a source's images would be removed. [default: 50%]",
    ),
    click.option(
        "--max-bad",
        callback=_share,
        metavar="SHARE",
        help="Stop if more of a source's images have become bad files. [default: 10%, or 5 files]",
    ),
    click.option(
        "--max-failed",
        default="1%",
        callback=_share,
        metavar="SHARE",
        help="Exit 0 if at most this share of each source's files fails, such as 0.05 or 5%.",
    ),
    click.option("--repair", is_flag=True, help="Make damaged files of the index again."),
    click.option("--dry-run", is_flag=True, help="Show the plan; read no image and write nothing."),
    click.option("--partition-size", type=int, metavar="N", help="Files in each task."),
    json_option,
    cluster_options,
)


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--to", required=True, metavar="INDEX", help="The index's folder or URL.")
@storage_option
@_run_options
def index(sources: tuple[str, ...], to: str, as_json: bool, **options: Any) -> None:
    """Index images, or ready-made vectors.

    A SOURCE is a folder, a catalogue or shards, on a disk or at a URL. If the index exists, the
    sources are added to its own and it is updated.
    """
    _print_report(cbir_dist.build(sources, to, **options), as_json)


@click.command()
@index_argument
@_run_options
def update(index: str, as_json: bool, **options: Any) -> None:
    """Bring an index up to date with its sources."""
    _print_report(cbir_dist.update(index, **options), as_json)


def _print_report(report: Report, as_json: bool) -> None:
    """Exits 1 after an incomplete run."""
    if as_json:
        print_json([report.to_dict()])
    else:
        names = ("added", "changed", "moved", "removed", "unchanged", "skipped", "failed")
        counts = counts_text({name: getattr(report, name) for name in names})
        subject = "Would hold" if report.dry_run else f"Snapshot {report.snapshot} holds"
        click.echo(f"{subject} {report.total:,} images: {counts}. Took {report.seconds:.1f} s.")
        if report.refitted and report.snapshot > 1:
            say("The model was fitted again, so distances have changed.")
        if report.ignored:
            say(f"Left out: {counts_text(report.ignored)}.")
        if report.skipped:
            say("`cbir info INDEX --skipped` lists the skipped files and why.")
    for place, reason in report.failures.items():
        say(f"Could not read {place}: {reason}.")
    if not report.complete and any("No such file" in why for why in report.failures.values()):
        say("If a source has moved, say where to with `cbir sources INDEX move OLD NEW`.")
    if report.failed > len(report.failures) and not report.dry_run:
        say("`cbir info INDEX --failed` lists every failure.")
    if not report.complete:
        raise click.exceptions.Exit(1)
