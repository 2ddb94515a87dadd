"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

Command = Callable[..., Any]

index_argument = click.argument("index")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
snapshot_option = click.option("--snapshot", type=int, help="Use this snapshot, not the latest.")


def together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def quick_start(command: Command) -> Command:
    @wraps(command)
    def prepared(**arguments: Any) -> Any:
        from cbir_dist.startup import spare_imports

        spare_imports()
        return command(**arguments)

    return prepared


cluster_options = together(
    click.option("--workers", type=int, metavar="N", help="Use N local cores. [default: all]"),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
    quick_start,
)


def at_most_one(**chosen: object) -> None:
    if sum(map(bool, chosen.values())) > 1:
        raise click.UsageError(f"Give only one of {', '.join(f'--{name}' for name in chosen)}.")
