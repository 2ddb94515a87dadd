"""`cbir job`."""

import signal
from typing import Any

import click

import cbir_dist
from cbir_dist.cli.options import cluster_options
from cbir_dist.cli.output import print_json, say


@click.command()
@click.argument("config")
@click.option("--report", metavar="FILE", help="Also write the JSON report to this file or URL.")
@cluster_options
def job(config: str, **options: Any) -> None:
    """Run the re-index job in the TOML file CONFIG, and print a JSON report.

    Exits 1 unless the run is complete.
    """
    # Schedulers stop a job with SIGTERM, and the report should say that they did.
    usual = signal.signal(signal.SIGTERM, _interrupt)
    try:
        outcome = cbir_dist.run_job(config, **options)
    finally:
        signal.signal(signal.SIGTERM, usual)
    print_json([outcome.to_dict()])
    if outcome.error:
        say(f"Error: {outcome.error['message']}")
    if outcome.status != "ok":
        raise click.exceptions.Exit(1)


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt("stopped by SIGTERM")
