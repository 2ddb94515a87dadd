"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

import cbir_dist
from cbir_dist.cli.output import PAGE
from cbir_dist.cli.storage_option import given_storage_options, storage_option
from cbir_dist.storage.output_file import FileKind, check_output

Command = Callable[..., Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
snapshot_option = click.option("--snapshot", type=int, help="Use this snapshot, not the latest.")
where_option = click.option(
    "--where", metavar="FILTER", help="Use only the images for which this SQL condition holds."
)
using_option = click.option(
    "--using", metavar="DESCRIPTOR", help="Use this descriptor of the index, not its default."
)


def index_argument(command: Command) -> Command:
    return click.argument("index")(storage_option(command))


def output_option(name: str, kind: FileKind, help_text: str) -> Callable[[Command], Command]:
    """An option that names a file to write. A wrong place is refused before any work."""

    def check(_: click.Context, __: click.Parameter, location: str | None) -> str | None:
        if location is not None:
            if not location.strip():
                raise click.BadParameter(f"give a file name, such as out{kind.extensions[0]}.")
            check_output(location, kind, given_storage_options())
        return location

    return click.option(name, metavar="FILE", callback=check, help=help_text)


def html_option(help_text: str) -> Callable[[Command], Command]:
    return output_option("--html", PAGE, help_text)


def together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def quick_start(command: Command) -> Command:
    @wraps(command)
    def prepared(**arguments: Any) -> Any:
        from cbir_dist.images.quiet import silence_decoders
        from cbir_dist.startup import spare_imports

        spare_imports()
        silence_decoders()
        return command(**arguments)

    return prepared


cluster_options = together(
    click.option("--workers", type=int, metavar="N", help="Use N local cores. [default: all]"),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
    quick_start,
)


def open_index(location: str, options: dict[str, Any]) -> "cbir_dist.Index":
    """Open the index, taking the options that say how out of a command's `options`."""
    names = ("snapshot", "using", "storage_options", "scheduler", "workers")
    return cbir_dist.open_index(location, **{name: options.pop(name, None) for name in names})


def at_most_one(**chosen: object) -> None:
    if sum(map(bool, chosen.values())) > 1:
        raise click.UsageError(f"Give only one of {', '.join(f'--{name}' for name in chosen)}.")
