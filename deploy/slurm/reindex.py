"""Run a re-index job on workers that Slurm starts. It needs dask-jobqueue.

The queue, the account and each job's size come from Dask's configuration: see jobqueue.yaml.
"""

import json
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import click
import dask
from dask.utils import parse_timedelta
from dask_jobqueue import SLURMCluster
from distributed import Client

import cbir_dist
from cbir_dist.api.job import failing_on_sigterm
from cbir_dist.cluster.security import Credentials, PrivateScheduler

#: Other users share the nodes. A worker's HTTP port has no login, so it gets no pages; and Dask
#: imports modules from its scratch folder, so that is a private one.
PROLOGUE = [
    "export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'",
    'DASK_TEMPORARY_DIRECTORY="$(mktemp -d)" || exit',
    "export DASK_TEMPORARY_DIRECTORY",
    """trap 'rm -rf "$DASK_TEMPORARY_DIRECTORY"' EXIT""",
]
WORKER_ARGUMENTS = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def setting(name: str) -> Any:
    return dask.config.get(f"jobqueue.slurm.{name}", None)


def walltime_seconds(walltime: str) -> int:
    """Slurm's forms are M, M:S, H:M:S, D-H, D-H:M and D-H:M:S. 0 means no limit."""
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", walltime):  # such as UNLIMITED
        return 0
    numbers = [int(part) for part in re.split("[-:]", walltime)]
    first = 0 if "-" in walltime else 1 if len(numbers) == 3 else 2
    return sum(n * unit for n, unit in zip(numbers, (86_400, 3600, 60, 1)[first:], strict=False))


def lifetime_arguments() -> list[str]:
    """Workers hand over their results and leave before Slurm kills them, and not all at once."""
    if seconds := walltime_seconds(str(setting("walltime"))):
        return ["--lifetime", f"{0.9 * seconds:.0f}s", "--lifetime-stagger", f"{seconds // 20}s"]
    return []


def keep_jobs_running(cluster: SLURMCluster, jobs: int, stop: threading.Event) -> None:
    """Submit a new job for each whose workers have all gone.

    `cluster.adapt` does not notice the end of a job that holds several workers.
    """
    timeout = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
    last_seen: dict[str, float] = {}
    cluster.scale(jobs=jobs)
    while not stop.wait(1):
        now = time.monotonic()
        for worker in list(cluster.scheduler_info["workers"].values()):
            name = str(worker["name"])  # the job's, with a number if the job holds several
            last_seen[name if name in cluster.worker_spec else name.rpartition("-")[0]] = now
        if ended := [job for job, seen in last_seen.items() if now - seen > timeout]:
            cluster.sync(cluster.scale_down, ended)
            cluster.scale(jobs=jobs)
            last_seen = {job: seen for job, seen in last_seen.items() if job not in ended}


@contextmanager
def slurm_client(jobs: int) -> Iterator[Client]:
    """A cluster that admits only holders of a key made for it. Its jobs end with the block."""
    scheduler_options = dict(setting("scheduler-options") or {})
    scheduler_options.pop("dashboard", None)
    arguments = [*lifetime_arguments(), *(setting("worker-extra-args") or []), *WORKER_ARGUMENTS]
    with (
        TemporaryDirectory(prefix="cbir-") as scratch,
        SLURMCluster(
            security=Credentials.generate().security(),
            scheduler_cls=PrivateScheduler,
            scheduler_options=scheduler_options | {"scratch": scratch},
            job_script_prologue=[*(setting("job-script-prologue") or []), *PROLOGUE],
            worker_extra_args=arguments,
        ) as cluster,
        Client(cluster) as client,
    ):
        stop = threading.Event()
        keeper = threading.Thread(target=keep_jobs_running, args=(cluster, jobs, stop))
        keeper.start()
        try:
            yield client
        finally:
            stop.set()
            keeper.join()


@click.command(help=__doc__)
@click.argument("config")
@click.option("--jobs", type=click.IntRange(min=1), default=4, help="Slurm jobs to keep running.")
@click.option("--report", metavar="FILE", help="Also write the JSON report here.")
def main(config: str, jobs: int, report: str | None) -> None:
    with failing_on_sigterm(), slurm_client(jobs) as client:
        outcome = cbir_dist.run_job(config, report=report, client=client)
    click.echo(json.dumps(outcome.to_dict()))
    sys.exit(outcome.status != "ok")


if __name__ == "__main__":
    main()
