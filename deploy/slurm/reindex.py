"""Run a re-index job on workers that Slurm starts. It needs dask-jobqueue and cryptography.

The queue, the account and each job's size come from Dask's configuration: see jobqueue.yaml.
"""

import json
import signal
import sys

import click
from dask_jobqueue import SLURMCluster
from distributed import Client

import cbir_dist


@click.command(help=__doc__)
@click.argument("config")
@click.option("--jobs", type=click.IntRange(min=1), default=4, help="Slurm jobs to submit.")
@click.option("--report", metavar="FILE", help="Also write the JSON report here.")
def main(config: str, jobs: int, report: str | None) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the jobs are cancelled
    # Other users share the network. `security` makes a TLS certificate for this run alone.
    with SLURMCluster(security=True) as cluster, Client(cluster) as client:
        cluster.scale(jobs=jobs)
        outcome = cbir_dist.run_job(config, report=report, client=client)
    click.echo(json.dumps(outcome.to_dict()))
    sys.exit(outcome.status != "ok")


if __name__ == "__main__":
    main()
