"""`cbir sources`, `verify`, `vacuum` and `rollback`."""

from dataclasses import asdict
from typing import Any

import click

import cbir_dist
from cbir_dist.cli.options import cluster_options, index_argument, json_option
from cbir_dist.cli.output import print_json, print_table, say


@click.command(short_help="List, move or remove an index's sources.")
@index_argument
@click.argument("action", metavar="[move OLD NEW | remove SOURCE]", nargs=-1)
@json_option
@cluster_options
def sources(index: str, action: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """List an index's sources, follow one to a new place, or drop one."""
    match action:
        case ():
            pass
        case ("move", old, new):
            number = cbir_dist.move_source(index, old, new, **options)
            say(f"Moved, in snapshot {number}. The next update checks the files and decodes none.")
        case ("remove", source):
            number = cbir_dist.remove_source(index, source, **options)
            say(f"Removed, in snapshot {number}. The files themselves are untouched.")
        case _:
            raise click.UsageError("After INDEX give nothing, `move OLD NEW` or `remove SOURCE`.")
    opened = cbir_dist.open_index(index, storage_options=options["storage_options"])
    records = opened.info()["sources"]
    if as_json:
        print_json(records)
    else:
        rows = [record | {"exclude": " ".join(record["exclude"])} for record in records]
        print_table(rows, ["location", "kind", "images", "exclude"])


@click.command()
@index_argument
@json_option
@cluster_options
def verify(index: str, as_json: bool, **cluster: Any) -> None:
    """Check every file of an index against its checksum."""
    problems = cbir_dist.verify(index, **cluster)
    if as_json:
        print_json([{"ok": not problems, "problems": problems}])
    for problem in problems:
        say(f"Error: {problem}")
    if problems:
        raise click.exceptions.Exit(1)
    say("The index is whole.")


@click.command()
@index_argument
@click.option(
    "--keep-days",
    default=7.0,
    show_default=True,
    help="Keep the snapshots and the files of the last so many days.",
)
@click.option("--dry-run", is_flag=True, help="Only count what would be deleted.")
@click.option(
    "--purge", is_flag=True, help="Rewrite the files that hold deleted rows, so that those expire."
)
@json_option
@cluster_options
def vacuum(index: str, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Delete an index's old snapshots, and what killed runs left."""
    report = cbir_dist.vacuum(index, dry_run=dry_run, **options)
    if as_json:
        print_json([asdict(report)])
    else:
        click.echo(
            f"{'Would delete' if dry_run else 'Deleted'} {report.files:,} files "
            f"({report.bytes / 1e6:,.1f} MB). The oldest snapshot kept is {report.oldest}."
        )
    if options["purge"] and options["keep_days"] and not dry_run:
        say("Deleted rows leave the files as earlier snapshots expire; --keep-days 0 does it now.")


@click.command()
@index_argument
@click.argument("snapshot", type=int)
@json_option
def rollback(index: str, snapshot: int, as_json: bool, **options: Any) -> None:
    """Make an earlier SNAPSHOT the latest again."""
    number = cbir_dist.rollback(index, snapshot, **options)
    if as_json:
        print_json([{"snapshot": number}])
    else:
        click.echo(f"Snapshot {number} is a copy of snapshot {snapshot}.")
