"""The `cbir` command: parse, call the API, print. Nothing heavy loads until a command runs."""

import gc
import os
import sys

import click

from cbir_dist.cli import (
    auditing,
    clustering,
    duplicates,
    indexing,
    inspecting,
    job,
    maintaining,
    querying,
    serving,
)
from cbir_dist.cli.output import say
from cbir_dist.errors import CbirError, UsageError
from cbir_dist.version import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="cbir-dist")
def cbir() -> None:
    """Find images that look like a given one, among millions."""


for _command in (
    indexing.index,
    indexing.update,
    job.job,
    querying.query,
    querying.evaluate,
    duplicates.duplicates,
    auditing.audit,
    clustering.clusters,
    clustering.sample,
    serving.serve,
    inspecting.info,
    inspecting.diff,
    inspecting.export,
    maintaining.sources,
    maintaining.verify,
    maintaining.vacuum,
    maintaining.rollback,
):
    cbir.add_command(_command)


def run(arguments: list[str] | None = None) -> int:
    """The exit status: 0 on success, 1 on failure, 2 on wrong usage."""
    try:
        return int(cbir.main(arguments, "cbir", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "cbir"
        say(f"Error: {error.format_message()} See `{command} --help`.")
        return 2
    except CbirError as error:
        say(f"Error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:  # such as a full disk under stdout, or a deleted working directory
        say(f"Error: {error}.")
        return 1
    except click.Abort:
        say("Interrupted. The index is whole, and finished partitions are kept.")
        return 130


def main() -> None:
    # Imports make a million objects and no garbage; the default would walk them again and again.
    gc.set_threshold(500_000)
    os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "critical")  # errors come as one line
    status = run()
    try:
        print(end="", flush=True)
    except OSError:  # reported already, and Python would report it again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()
    sys.exit(status)
