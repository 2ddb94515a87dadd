"""Approximate search beside our exact scan, FAISS and LanceDB, on the same vectors and threads.

The queries are real vectors that took no part in the collection. Our times are those of the whole
`Index.search` call, paths included. Each peer gets its fastest setting that reaches the recall:
FAISS both the one that was asked of us, and the higher one that we got. Last, both are tuned.
"""

import json
import os
import sys
import time
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import click
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import cbir_dist
from benchmarks.harness import (
    CORES,
    data_folder,
    exit_on_misses,
    fresh,
    number,
    run,
    seconds,
    table,
    target,
    watched,
    work_folder,
)
from benchmarks.peers.ivf import Faiss, Lance, faiss, tune
from benchmarks.queries import K, race
from benchmarks.ready_made import blocks_in, held_out, vectors_folder
from cbir_dist.cluster import Cluster
from cbir_dist.metrics import Cosine
from tests.s3 import new_bucket, running_server

RECALL = 0.95
#: Prints the seconds, the peak resident MB (ru_maxrss would be the parent's), and the bytes read.
FIRST_QUERY = """
import json, sys, time, cbir_dist
from cbir_dist.store.backends import Backend
sizes, read = [], Backend.read
Backend.read = lambda *a: (data := read(*a), sizes.append(len(data)))[0]
start = time.perf_counter()
index = cbir_dist.open_index(sys.argv[1], storage_options=json.loads(sys.argv[2]))
list(index.search(json.loads(sys.argv[3]), recall=json.loads(sys.argv[4])))
took = time.perf_counter() - start
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1e3
print(json.dumps([took, peak, sum(sizes)]))
"""


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def built(count, dimensions):
    """The index, and what its two steps cost. It is made once."""
    location = work_folder() / f"approximate-{count}-{dimensions}"
    record = location.with_suffix(".json")
    if not (location.exists() and record.exists()):
        steps = []
        for arguments in (
            ("index", vectors_folder(count, dimensions), "--to", location),
            ("update", location, "--approximate"),
        ):
            size, costs = size_of(location), watched(*arguments)
            added = (size_of(location) - size) / 1e9
            steps.append([costs.seconds, costs.cpu_seconds, added, costs.client, costs.worker])
        record.write_text(json.dumps(steps))
    headings = "step", "s", "CPU s", "GB", "client MB", "worker MB"
    with table(f"Indexing {count:,} vectors of {dimensions} dimensions", *headings) as row:
        for name, step in zip(("exact", "lists"), json.loads(record.read_text()), strict=True):
            row(name, *step)
    return location


def distances(index, queries, k=K, **options):
    found = index.search(queries, k, **options).to_arrow()["distance"]
    return found.to_numpy().reshape(len(queries), k)


def recall_against(exact):
    """A hit is right if it is no farther than the true k-th, but for a peer's rounding."""
    return lambda found: float(np.mean(found <= exact[:, -1:] + 1e-6))


def recalls(location, dimensions):
    index, queries = cbir_dist.open_index(location), held_out(dimensions)[:500]
    random = np.random.default_rng(1).standard_normal((200, dimensions))
    own = index.vectors()[:: len(index) // 200].compute()
    cases = [
        ("held out", queries, {}),
        ("random", Cosine().canonical(random), {}),
        ("own", own, {}),
    ]
    if len(index) <= 10**7:
        cases.append(("held out, a tenth allowed", queries, {"where": "path like '%7.jpg'"}))
    with table("Recall@12", "queries", "asked", "found", "ms each") as row:
        for name, some, options in cases:
            recall_of = recall_against(distances(index, some, **options))
            for asked in (0.8, RECALL, 0.99):
                found = recall_of(distances(index, some, recall=asked, **options))
                search = partial(index.search, k=K, recall=asked, **options)
                ms = race(some, 40, rounds=1, ours=lambda q, s=search: s(q).paths)["ours"]
                row(name, asked, target(found, at_least=asked), ms)


def unseen_classes():
    """Real vectors. Each tenth of the classes in turn is left out of the index, or filtered out."""
    headings = "descriptor", "queries' class", "k", "mean", "worst tenth"
    with Cluster(workers=CORES).connect() as client, table("Corel-10K, for 0.95", *headings) as row:
        for descriptor in ("fusion", "hybrid"):
            location, options = work_folder() / f"corel10k-{descriptor}", {"progress": False}
            cbir_dist.build(data_folder() / "corel10k", location, descriptor=descriptor, **options)
            real = cbir_dist.open_index(location)
            vectors, paths = real.vectors().compute(), real.images()["path"].compute()
            tenths = np.array([int(Path(path).parent.name) % 10 for path in paths])
            frame, found = pd.DataFrame({"v": list(vectors), "tenth": tenths}), defaultdict(list)

            def index_of(rows):
                options = {"vector_column": "v", "approximate": True, "progress": False}
                cbir_dist.build(rows, location := fresh("tenths"), client=client, **options)
                return cbir_dist.open_index(location, workers=CORES)

            def measure(case, index, queries, found=found, **options):
                for k in (1, K):
                    recall_of = recall_against(distances(index, queries, k, **options))
                    hits = distances(index, queries, k, recall=RECALL, **options)
                    found[case, k].append(recall_of(hits))

            whole = index_of(frame)
            for tenth in range(10):
                measure("filtered out", whole, vectors[tenths == tenth], where=f"tenth != {tenth}")
            for tenth in range(10):
                measure("not indexed", index_of(frame[tenths != tenth]), vectors[tenths == tenth])
            for (case, k), each in found.items():
                row(descriptor, case, k, target(np.mean(each), at_least=RECALL), min(each))


class Races:
    """Our search for the recall, against each rival."""

    def __init__(self, location, count):
        self.count, self.blocks = count, partial(blocks_in, vectors_folder(count))
        self.queries = held_out()
        self.indexes = {n: cbir_dist.open_index(location, workers=n) for n in (1, CORES)}
        self.exact = distances(self.indexes[CORES], self.queries)
        self.asked, self.recall = RECALL, self._found(RECALL)

    def _found(self, asked):
        return recall_against(self.exact)(
            distances(self.indexes[CORES], self.queries, recall=asked)
        )

    def run(self, rival):
        title = f"Queries on {self.count:,}, ms; our recall is {number(self.recall)}"
        with table(title, "against", "its recall", "threads", "theirs", "ours", "ratio") as row:
            for name, recall, least, threads, queries, theirs in rival(self):
                index = self.indexes[threads]
                faiss.omp_set_num_threads(threads)
                with threadpool_limits(threads):
                    times = race(
                        queries,
                        max(min(len(queries), 200), 3),
                        ours=lambda q, index=index: index.search(q, K, recall=self.asked).paths,
                        theirs=theirs,
                    )
                ratio = target(times["theirs"].median / times["ours"].median, at_least=least)
                row(name, recall, threads, times["theirs"], times["ours"], ratio)

    def exact_scan(self):
        search = partial(self.indexes[1].search, k=K)
        yield "our exact scan", 1, 15, 1, self.queries[:10], lambda q: search(q).paths

    def faiss(self):
        peer, recall_of = Faiss(self.blocks, self.count), recall_against(self.exact)
        search = partial(peer.distances, k=K)
        for wanted in (self.recall, RECALL):
            setting, recall = tune(peer, self.queries, K, recall_of, wanted, (5, 10, 20, 40))
            yield _named(peer, setting), recall, 1, 1, self.queries[:, None], search
            yield "the same, 1,000 queries", recall, 2, CORES, [self.queries], search
        self.asked = next(n / 100 for n in range(70, 100) if self._found(n / 100) >= RECALL)
        name = f"the same, when we ask for {self.asked} and get {number(self._found(self.asked))}"
        yield name, recall, 1, 1, self.queries[:, None], search
        yield "the same, 1,000 queries", recall, 2, CORES, [self.queries], search
        self.asked = RECALL

    def lancedb(self):
        peer, queries = Lance(self.blocks, self.count), self.queries[:100]
        recall_of = recall_against(self.exact[:100])
        setting, recall = tune(peer, queries, K, recall_of, RECALL, (20, 60))
        yield (
            _named(peer, setting),
            recall,
            4,
            CORES,
            queries[:, None],
            partial(peer.distances, k=K),
        )


def _named(peer, setting):
    build = f"built in {number(peer.cpu_seconds)} CPU s and {number(peer.bytes / 1e9)} GB"
    return f"{type(peer).__name__} {setting}, {build}"


def first_query(location, options, dimensions, recall):
    arguments = map(json.dumps, (options, held_out(dimensions)[0].tolist(), recall))
    return json.loads(run(sys.executable, "-c", FIRST_QUERY, location, *arguments))


def new_process(location, dimensions):
    index, queries = cbir_dist.open_index(location), held_out(dimensions)[:20]
    with table("A new process", "recall", "first query, s", "peak MB", "later queries, ms") as row:
        for recall in (RECALL, None):
            first = first_query(location, None, dimensions, recall)[:2]
            index.search(queries, K, recall=recall)
            later = race(queries, 4, ours=lambda q, r=recall: index.search(q, K, recall=r).paths)
            row(recall or "exact", *first, later["ours"])


def from_s3(location, dimensions):
    with running_server() as server, table("The first query on S3", "s", "MB read", "%") as row:
        (bucket := new_bucket(server)).upload(location, "index")
        took, _, read = first_query(f"{bucket.url}/index", bucket.options, dimensions, RECALL)
        row(took, read / 1e6, target(100 * read / size_of(location), at_most=2))


def neighbours(location):
    index = cbir_dist.open_index(location)
    lengths = index.neighbours(K, recall=RECALL).map_partitions(len)
    with table("`neighbours(recall=0.95)`", "images", "s", "CPU s") as row:
        cpu, took = time.process_time(), seconds(lengths.compute, num_workers=CORES)
        row(len(index), target(took, at_most=60 * len(index) / 1e6), time.process_time() - cpu)


PARTS = ("recall", "classes", "exact", "faiss", "lancedb", "process", "s3", "neighbours")


@click.command(help=__doc__)
@click.option("--count", default=10_000_000)
@click.option("--dimensions", default=128, help="Peers are run at 128 only.")
@click.option("--only", multiple=True, type=click.Choice(["build", *PARTS]), default=PARTS)
def main(count, dimensions, only):
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    location = built(count, dimensions)
    races = cache(partial(Races, location, count))
    parts = {
        "recall": partial(recalls, location, dimensions),
        "classes": unseen_classes,
        "exact": lambda: races().run(Races.exact_scan),
        "faiss": lambda: races().run(Races.faiss),
        "lancedb": lambda: races().run(Races.lancedb),
        "process": partial(new_process, location, dimensions),
        "s3": partial(from_s3, location, dimensions),
        "neighbours": partial(neighbours, location),
    }
    for name in PARTS:
        if name in only:
            parts[name]()
    exit_on_misses()


if __name__ == "__main__":
    main()
