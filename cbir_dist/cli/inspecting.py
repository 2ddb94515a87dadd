"""`cbir info`, `cbir diff` and `cbir export`."""

from typing import Any

import click

import cbir_dist
from cbir_dist.cli.options import (
    at_most_one,
    cluster_options,
    index_argument,
    json_option,
    quick_start,
    snapshot_option,
    using_option,
    where_option,
)
from cbir_dist.cli.output import cell, counts_text, print_json, print_table, say
from cbir_dist.cli.rows import Output, columns_named, row_options

_HISTORY = ["snapshot", "time", "operation", "total", "added", "changed", "moved", "removed"]


@click.command()
@index_argument
@click.option("--skipped", is_flag=True, help="List the files that are not usable, and why.")
@click.option("--failed", is_flag=True, help="List what the last update could not read, and why.")
@click.option("--history", is_flag=True, help="List the snapshots.")
@json_option
@using_option
@snapshot_option
@quick_start
def info(
    index: str, skipped: bool, failed: bool, history: bool, as_json: bool, **options: Any
) -> None:
    """Describe an index."""
    at_most_one(skipped=skipped, failed=failed, history=history)
    opened = cbir_dist.open_index(index, **options)
    if skipped or failed:
        records = opened.skipped() if skipped else opened.failed()
    else:
        records = opened.history() if history else [opened.info()]
    if as_json:
        print_json(records)
    elif not records:
        say("No file was skipped." if skipped else "Nothing failed.")
    elif skipped or failed or history:
        print_table(records, _HISTORY if history else ["path", "reason"])
    else:
        _print_summary(records[0])


@click.command()
@index_argument
@click.argument("old", type=int, required=False)
@click.argument("new", type=int, required=False)
@row_options("changes", "path", "change", "old_path", "changed_columns")
@cluster_options
def diff(
    index: str, old: int | None, new: int | None, where: str | None, output: Output, **options: Any
) -> None:
    """List the images that differ between two snapshots. By default, those of the last update."""
    with cbir_dist.open_index(index, **options) as opened:
        found = opened.diff(old, new, where=where)
        keys = [source["key"] for source in opened.info()["sources"] if source["key"]]
    shown = ["change", *columns_named(found, keys), "path", "old_path", "changed_columns"]
    output.write(found, shown)
    say(f"From snapshot {found.old} to {found.new}: {counts_text(found.counts) or 'no change'}.")


@click.command()
@index_argument
@click.argument("folder")
@click.option("--features", is_flag=True, help="Add the raw features.")
@where_option
@using_option
@snapshot_option
@cluster_options
def export(index: str, folder: str, features: bool, where: str | None, **options: Any) -> None:
    """Write the images and their vectors to FOLDER as plain Parquet."""
    with cbir_dist.open_index(index, **options) as opened:
        count = opened.export(folder, features=features, where=where)
        say(f"Exported {count:,} images to {folder}.")


def _print_summary(summary: dict[str, Any]) -> None:
    sources = [
        f"{source['location']} ({source['images']:,} images)" for source in summary["sources"]
    ]
    summary = summary | {"descriptors": ", ".join(d["descriptor"] for d in summary["descriptors"])}
    lists = _about_lists(summary.pop("approximate"))
    lines = [(name, value) for name, value in summary.items() if name != "sources" and value != {}]
    for name, value in lines + lists + [("source", source) for source in sources]:
        if isinstance(value, dict):
            value = ", ".join(f"{key}={item}" for key, item in value.items())
        click.echo(f"{name.replace('_', ' '):18} {cell(value)}")


def _about_lists(lists: dict[str, Any] | None) -> list[tuple[str, Any]]:
    if lists is None:
        return [("approximate", "off")]
    counts = "{images:,} images in {lists:,} lists, and {unlisted:,} scanned exactly"
    trial = "trials found {found:.3f}, and read {share_read:.2%} of the vectors"
    trials = [(f"recall {row['recall']}", trial.format_map(row)) for row in lists["measured"]]
    return [("approximate", counts.format_map(lists)), *trials]
