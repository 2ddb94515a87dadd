"""The README's first `cbir index` and `cbir query` with an empty kernel cache, and with a full one.

Workers share the compiling, so a run with one worker shows what that saves.
"""

import os
import runpy
import time
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks.harness import (
    CBIR,
    CORES,
    Sample,
    exit_on_misses,
    fresh,
    hardware,
    run,
    table,
    target,
)

#: The most seconds that compiling may add to the two commands.
TARGET = 7.5


def costs(cache, *arguments):
    """Seconds, and CPU seconds with those of the workers."""
    start, before = time.perf_counter(), os.times()
    run(*CBIR, *arguments, environment={"NUMBA_CACHE_DIR": str(cache)})
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


def both_commands(photos, cache, workers):
    index = costs(cache, "index", photos, "--to", fresh("first-index"), "--workers", workers)
    return *index, *costs(cache, "query", photos.parent / "first-index", photos / "cat/whole.jpg")


@click.command(help=__doc__)
@click.option("--rounds", default=3)
def main(rounds):
    print(hardware())
    script = runpy.run_path(str(Path(__file__).parents[1] / "jobs/sample_photos.py"))
    script["write_samples"](photos := fresh("first-photos"))
    measure = partial(both_commands, photos)
    runs = {"empty, one worker": [measure(fresh("first-cache"), 1)], "empty": [], "full": []}
    for _ in range(rounds):
        runs["empty"].append(measure(cache := fresh("first-cache"), CORES))
        runs["full"].append(measure(cache, CORES))
    headings = "kernel cache", "index", "its CPU", "query", "its CPU"
    with table(f"The sample photographs on {CORES} workers, seconds", *headings) as row:
        for name, values in runs.items():
            row(name, *(Sample(list(column)) for column in zip(*values, strict=True)))
    index, _, query, _ = np.median(np.subtract(runs["empty"], runs["full"]), axis=0)
    print("\nSeconds that compiling adds:", target(index + query, at_most=TARGET))
    exit_on_misses()


if __name__ == "__main__":
    main()
