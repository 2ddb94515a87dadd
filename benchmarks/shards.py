"""Shards beside loose files and a DataLoader; vectors beside LanceDB; a catalogue of ten million.

CBIR_PEER_PYTHON names an interpreter that has webdataset, timm and torchvision.
"""

import os
import sys
from functools import partial

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import cbir_dist
from benchmarks.harness import (
    CBIR,
    CORES,
    exit_on_misses,
    fresh,
    run,
    seconds,
    side_by_side,
    table,
    target,
    watched,
)
from benchmarks.indexing import PEERS, ours
from benchmarks.inputs import as_shards, collection
from cbir_dist.cluster import Cluster
from tests.s3 import new_bucket, running_server

LANCEDB = """
import sys, lancedb, pyarrow.dataset
rows = pyarrow.dataset.dataset(sys.argv[1]).scanner().to_reader()
lancedb.connect(sys.argv[2]).create_table("vectors", rows)
"""


def containers(rounds):
    folder = collection("photos", 20_000)
    shards = as_shards(folder)

    def loop():
        script = os.environ["CBIR_PEER_PYTHON"], PEERS / "webdataset_loop.py"
        return float(run(*script, shards, CORES).split()[-1])

    def from_s3(prefix):
        options = {"storage_options": bucket.options, "client": client, "progress": False}
        report = cbir_dist.build(
            f"{bucket.url}/{prefix}", fresh("index"), descriptor="fusion", **options
        )
        return report.total / report.seconds

    with table("Images a second", "tar shards", "against", "theirs", "ours", "ratio") as row:

        def race(name, our_run, rival, their_run, least):
            ours, theirs = side_by_side(rounds, ours=our_run, theirs=their_run).values()
            row(name, rival, theirs, ours, target(ours.median / theirs.median, at_least=least))

        race("on disk", partial(ours, shards), "loose files", partial(ours, folder), 1)
        race("`hybrid`", partial(ours, shards, "hybrid"), "a DataLoader loop", loop, 2)
        with running_server() as server, Cluster(workers=CORES).connect() as client:
            bucket = new_bucket(server, "photos")
            bucket.upload(folder, "loose")
            bucket.upload(shards, "shards")
            from_s3("shards")
            race("on S3", partial(from_s3, "shards"), "loose files", partial(from_s3, "loose"), 2)


def vectors(rounds):
    (folder := fresh("vectors")).mkdir()
    for part in range(10):
        values = np.random.default_rng(part).standard_normal(100_000 * 128, np.float32)
        rows = pa.table({"vector": pa.FixedSizeListArray.from_arrays(values, 128)})
        pq.write_table(rows, folder / f"{part}.parquet", 10_000, use_dictionary=False)
    index = "index", folder, "--vector-column", "vector", "--to"
    times = side_by_side(
        rounds,
        theirs=lambda: seconds(run, sys.executable, "-c", LANCEDB, folder, fresh("lance")),
        ours=lambda: seconds(run, *CBIR, *index, fresh("index")),
    )
    headings = "LanceDB, s", "ours, s", "ratio", "client MB"
    with table("A million vectors, whole processes", *headings) as row:
        ratio = times["theirs"].median / times["ours"].median
        row(*times.values(), target(ratio, at_least=1), watched(*index, fresh("index")).client)


def catalogue(_):
    """Its rows have versions, so that listing and diff need none of their files."""
    (folder := fresh("parts")).mkdir()
    for part in range(20):
        numbers = range(500_000 * part, 500_000 * (part + 1))
        paths = [f"/photos/{number // 1000:05d}/{number:08d}.jpg" for number in numbers]
        rows = pa.table({"path": paths, "version": ["1"] * len(paths), "sku": numbers})
        pq.write_table(rows, folder / f"{part:02d}.parquet", 100_000)
    options = "--to", fresh("index"), "--descriptor", "fusion", "--dry-run"
    costs = watched("index", folder, *options, "--json")
    with table("A catalogue's listing and diff", "rows", "s", "client MB", "worker MB") as row:
        row(costs.report["added"], costs.seconds, target(costs.client, at_most=500), costs.worker)


PARTS = {part.__name__: part for part in (containers, vectors, catalogue)}


@click.command(help=__doc__)
@click.option("--rounds", default=3)
@click.option("--only", multiple=True, type=click.Choice(list(PARTS)), default=list(PARTS))
def main(rounds, only):
    for name in only:
        PARTS[name](rounds)
    exit_on_misses()


if __name__ == "__main__":
    main()
