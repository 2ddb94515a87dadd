"""Workers' peak memory in `duplicates` and in an update, on a synthetic index.

First with four workers that Dask holds to 1 GB each, then with more and more workers and no limit.
That series has fewer rows, so its shards are a quarter of the usual size, to give each worker some.
benchmarks/synthetic.py says what is synthetic. It needs Linux, and 0.8 GB of disk a million rows.
"""

import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import click
import dask
import numpy as np
from distributed import Client, LocalCluster

import cbir_dist
from benchmarks.harness import exit_on_misses, fresh, hardware, table, target
from benchmarks.synthetic import KINDS, Synthetic
from benchmarks.usage import QUIET, Usage, usage
from cbir_dist.analysis.duplicates import graph

SERIES_SCALE = 4
LIMIT_MB, EDITED = 1000, 200
HEADINGS = "workers", "run", "workers' CPU s", "client and scheduler, MB", "largest worker, MB"


class Run(NamedTuple):
    result: object
    client: Usage
    workers: list[Usage]
    restarted: int

    @property
    def peak(self):
        return max(worker.peak for worker in self.workers)

    def cells(self):
        return sum(worker.cpu for worker in self.workers), self.client.peak


def duplicates(client, index):
    found = cbir_dist.open_index(index, client=client).duplicates().to_arrow()
    return found["id"].to_numpy(), found["group"].to_numpy()


def duplicates_in_small_shards(client, index):
    graph.ROWS_PER_SHARD //= SERIES_SCALE
    return duplicates(client, index)


def update(client, index):
    return cbir_dist.update(index, client=client, progress=False)


def on_new_cluster(job, index, workers, limit):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.ERROR,
    }
    dask.config.set(QUIET)
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, memory_limit=limit, **options) as own,
        Client(own, timeout=300) as client,
    ):
        client.wait_for_workers(workers)
        before, result = client.run(usage), job(client, index)
        after = client.run(usage)
        return Run(result, usage(), list(after.values()), len(before.keys() - after.keys()))


def measured(*arguments):
    """In a new process, so that the client's peak is that of this run."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(on_new_cluster, *arguments).result()


def updated(synthetic, turn, workers, limit):
    synthetic.change(turn, EDITED)
    run = measured(update, synthetic.index, workers, limit)
    report = run.result
    assert (report.changed, report.read, report.decoded) == (EDITED, 4 * EDITED, 2 * EDITED), report
    assert report.unchanged > synthetic.rows, report
    return run


def recovery(synthetic, ids, groups):
    group = np.zeros(ids.max() + synthetic.rows, np.int64)
    group[ids] = groups
    found = (group[synthetic.copies] == group[synthetic.originals]) & (group[synthetic.copies] > 0)
    others = np.setdiff1d(ids[ids < synthetic.rows], [synthetic.copies, synthetic.originals])
    with table("Planted copies in their original's group, %", "all", *KINDS, "other rows") as row:
        shares = [100 * found[synthetic.kinds == kind].mean() for kind in range(len(KINDS))]
        shares[0] = target(shares[0], at_least=100)
        row(target(100 * found.mean(), at_least=95), *shares, len(others))


def capped(rows, jobs):
    synthetic, runs = Synthetic(rows), {}
    with table(f"{synthetic.rows:,} rows, 1 GB a worker", *HEADINGS, "workers restarted") as row:
        for job in jobs:
            if job == "update":
                run = updated(synthetic, 0, 4, LIMIT_MB * 10**6)
            else:
                run = measured(duplicates, synthetic.index, 4, LIMIT_MB * 10**6)
            peak, runs[job] = target(run.peak, at_most=LIMIT_MB), run
            row(4, job, *run.cells(), peak, target(run.restarted, at_most=0))
    if "duplicates" in runs:
        recovery(synthetic, *runs["duplicates"].result)


def series(rows, jobs):
    synthetic = Synthetic(rows)
    with table(f"{synthetic.rows:,} rows, no limit", *HEADINGS) as row:
        for job in jobs:
            peak = None
            for turn, workers in enumerate((2, 4, 8)):
                if job == "update":
                    run = updated(synthetic, turn, workers, None)
                else:
                    run = measured(duplicates_in_small_shards, synthetic.index, workers, None)
                row(
                    workers, job, *run.cells(), target(run.peak, at_most=peak) if peak else run.peak
                )
                peak = run.peak


@click.command(help=__doc__)
@click.option("--rows", default=10_000_000, help="For the capped workers; 0 to leave them out.")
@click.option("--series-rows", default=2_000_000, help="For 2, 4 and 8 workers; or 0.")
@click.option("--job", "jobs", multiple=True, type=click.Choice(["duplicates", "update"]))
def main(rows, series_rows, jobs):
    print(hardware())
    for part, count in ((capped, rows), (series, series_rows)):
        if count:
            part(count, jobs or ["duplicates", "update"])
    fresh("synthetic")
    exit_on_misses()


if __name__ == "__main__":
    main()
