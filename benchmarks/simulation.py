"""A simulation: the real indexing graph for 100 million rows, with stand-ins for its tasks.

The client, the scheduler and the snapshot are real, and are what is measured. No image is listed,
read or described, so this says nothing of workers or storage. The graph depends on the number
of threads, so a few workers with many stand for a large cluster. It needs Linux.
"""

import asyncio
import logging
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import click
import dask
from distributed import Client, Scheduler, Worker

import cbir_dist
from benchmarks import stand_ins
from benchmarks.harness import Sample, exit_on_misses, fresh, hardware, seconds, table, target
from benchmarks.usage import QUIET, usage
from cbir_dist.indexing import pipeline
from cbir_dist.store import Store, history
from tests.support import write_collection

STAGES = ["list_sources", "diff", "extract_all", "fit_where_due", "transform_all", "commit"]
SPAWN = multiprocessing.get_context("spawn")
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
#: Neither the client nor the scheduler should need a large machine.
MOST_MB = 4000


async def scheduler_process(addresses):
    async with Scheduler(port=0, worker_ttl="1 hour", **LOOPBACK) as scheduler:
        addresses.put(scheduler.address)
        await scheduler.finished()


async def worker_process(address, threads):
    stand_ins.prepare_workers()
    async with Worker(address, nthreads=threads, memory_limit=0, **LOOPBACK) as worker:
        await worker.finished()


def serve(process, *arguments):
    logging.disable(logging.ERROR)
    dask.config.set(QUIET)
    asyncio.run(process(*arguments))


@contextmanager
def cluster(workers, threads):
    def start(*arguments):
        (process := SPAWN.Process(target=serve, args=arguments, daemon=True)).start()
        stack.callback(process.kill)

    with ExitStack() as stack:
        start(scheduler_process, addresses := SPAWN.Queue())
        address = addresses.get()
        for _ in range(workers):
            start(worker_process, address, threads)
        client = stack.enter_context(Client(address, timeout=300))
        client.wait_for_workers(workers)
        yield client


def simulate(title, source, index, *size):
    """Prints a table. Returns the report, and the peak MB of the scheduler and of the client."""

    def counters():
        tasks = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        return tasks, client.run_on_scheduler(usage), usage()

    def measured(name, stage):
        def run(*arguments, **options):
            before, result, after = counters(), stage(*arguments, **options), counters()
            costs = [(b.cpu - a.cpu, b.peak) for a, b in zip(before[1:], after[1:], strict=True)]
            row(name, after[0] - before[0], *costs[0], *costs[1])
            return result

        return run

    stand_ins.install()
    dask.config.set(QUIET)
    headings = "stage", "tasks", "scheduler: CPU s", "peak MB", "client: CPU s", "peak MB"
    with cluster(*size) as client, table(title, *headings) as row:
        for name in STAGES:
            patch.object(pipeline, name, measured(f"`{name}`", getattr(pipeline, name))).start()
        options = {"descriptor": "fusion", "client": client, "progress": False}
        report = measured("all", cbir_dist.build)(source, index, **options)
        return report, *(process.peak for process in counters()[1:])


def snapshot(index):
    store = Store.at(index)
    head = history.head(store)
    files = history.snapshot_name(head.number), head.segment_list.name
    size = sum((index / name).stat().st_size for name in files) / 1e6
    opening = Sample([seconds(cbir_dist.open_index, index) for _ in range(3)])
    with table("The snapshot", "segments", "MB", "seconds to open") as row:
        row(len(head.segments), size, opening)


@click.command(help=__doc__)
@click.option("--rows", default=100_000_000)
@click.option("--workers", default=4)
@click.option("--threads", default=25, help="Of each worker.")
def main(rows, workers, threads):
    print(hardware())
    folder, peaks = fresh("simulation"), {}
    source, index = write_collection(folder / "source", 24), folder / "index"
    cbir_dist.build(source, folder / "template", descriptor="fusion", progress=False)
    os.environ.update({stand_ins.ROWS: str(rows), stand_ins.TEMPLATE: str(folder / "template")})
    for name, changed in (("build", 0), ("update", len(range(0, rows, stand_ins.CHANGED_EVERY)))):
        title = f"Simulated {name}: {rows:,} rows, {changed:,} changed, {workers * threads} threads"
        with ProcessPoolExecutor(1, SPAWN) as pool:  # so that the client's peak is this run's
            report, *peaks[name] = pool.submit(
                simulate, title, source, index, workers, threads
            ).result()
        assert (report.total, report.changed) == (rows, changed), report
    snapshot(index)
    with table("Peak MB", "run", "scheduler", "client") as row:
        for name, both in peaks.items():
            row(name, *(target(peak, at_most=MOST_MB) for peak in both))
    fresh("simulation")
    exit_on_misses()


if __name__ == "__main__":
    main()
