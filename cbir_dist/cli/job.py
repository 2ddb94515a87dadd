"""`cbir job`."""

from typing import Any

import click

import cbir_dist
from cbir_dist.cli.options import cluster_options
from cbir_dist.cli.output import print_json, say
from cbir_dist.cli.storage_option import storage_option


@click.command(short_help="Run the re-index job in a TOML file.")
@click.argument("config")
@click.option("--report", metavar="FILE", help="Also write the JSON report to this file or URL.")
@storage_option
@cluster_options
def job(config: str, **options: Any) -> None:
    """Run the re-index job in the TOML file CONFIG, and print a JSON report.

    Exits 1 unless the run is complete.
    """
    from cbir_dist.api.job import failing_on_sigterm

    with failing_on_sigterm():
        outcome = cbir_dist.run_job(config, **options)
    print_json([outcome.to_dict()])
    if outcome.error:
        say(f"Error: {outcome.error['message']}")
    if outcome.status != "ok":
        raise click.exceptions.Exit(1)
