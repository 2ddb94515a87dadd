"""Exact queries beside FAISS and LanceDB, on the same vectors and threads.

Our times are those of the whole `Index.search` call, paths included.
"""

import itertools
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import click
import numpy as np
import pyarrow as pa
from llvmlite.binding import get_host_cpu_features
from threadpoolctl import threadpool_limits

import cbir_dist
from benchmarks.harness import (
    CBIR,
    CORES,
    Sample,
    data_folder,
    exit_on_misses,
    fresh,
    run,
    seconds,
    side_by_side,
    table,
    target,
)
from benchmarks.inputs import collection
from benchmarks.peers.tuned_faiss import faiss
from benchmarks.vectors import Derived
from cbir_dist.cluster import Cluster
from cbir_dist.search.partition_cache import PARTITION_CACHE
from cbir_dist.store import Store, View

K, ROUNDS = 12, 5
PARTS = ("fusion", "cdh", "identical", "fixed", "dask")
IMPORTS = "import numpy, numba, pyarrow, PIL.Image"


def race(queries, repeats, rounds=ROUNDS, **searches):
    """Milliseconds a call. Each round takes new queries, and the median of `repeats` calls."""

    def timer(search):
        search(queries[0])
        stream = itertools.cycle(queries)
        return lambda: (
            1e3 * statistics.median(seconds(search, next(stream)) for _ in range(repeats))
        )

    return side_by_side(rounds, **{name: timer(search) for name, search in searches.items()})


def warm_index(location, threads, queries):
    """A partition's paths are read for its first hit; other queries than the timed ones do that."""
    index = cbir_dist.open_index(location, workers=threads)
    index.search(queries, 1000)
    return index


def flat_index(blocks, view, count):
    metric = faiss.METRIC_INNER_PRODUCT if view.metric.name == "cosine" else faiss.METRIC_Canberra
    dimensions = view.model.dimensions
    flat = faiss.IndexFlat(dimensions, metric)
    flat.codes.resize(count * dimensions * 4)  # growing it would need twice the memory
    flat.codes.resize(0)
    for _, vectors in blocks:
        flat.add(vectors)
    return flat


def check_exact(location, query):
    view = View.open(Store.at(location))
    every = [view.metric.distances(query, p.block()["vectors"])[0] for p in view.partitions]
    hits = cbir_dist.open_index(location).search(query, K)
    assert [hit.distance for hit in hits] == np.sort(np.concatenate(every))[:K].tolist()


def check_close(hits, their_distances):
    assert np.allclose([hit.distance for hit in hits], np.ravel(their_distances), atol=1e-5)


def compare(row, label, threads, wanted, times):
    ratio = times["theirs"].median / times["ours"].median
    row(label, threads, times["theirs"], times["ours"], target(ratio, at_least=wanted))


def against_faiss(row, derived, count):
    """FAISS gives a lone query one thread; so do we here."""
    is_cosine = derived.view.metric.name == "cosine"
    name = f"`{derived.view.descriptor.name}`, {count:,}"
    location = derived.write_index(derived.blocks(count))
    flat = flat_index(derived.blocks(count), derived.view, count)
    singles = derived.vectors(100, count + 1)[:, None]
    check_exact(location, singles[0])
    for threads in (1, CORES):
        faiss.omp_set_num_threads(threads)
        index = warm_index(location, threads, derived.vectors(20, count + 3))
        searches = {
            "ours": lambda q, i=index: i.search(q, K).paths,
            "theirs": lambda q: flat.search(q, K),
        }
        repeats = 9 if is_cosine and count <= 1e6 else 1
        label = f"{name}, one query, FAISS flat{'' if is_cosine else ' Canberra'}"
        compare(row, label, threads, 3 if is_cosine else 15, race(singles, repeats, **searches))
    if is_cosine:
        batch = derived.vectors(1000, count + 2)
        check_close(index.search(batch[:50], K), 1 - flat.search(batch[:50], K)[0])
        with threadpool_limits(CORES):
            times = race([batch], 1, rounds=3, **searches)
        features = get_host_cpu_features()
        wanted = 2 if features.get("avxvnni") or features.get("avx512vnni") else 1
        compare(row, f"{name}, 1,000 queries, FAISS flat", CORES, wanted, times)
    return location


def against_lancedb(row, derived, count, location):
    import lancedb

    def batches():
        for paths, vectors in derived.blocks(count):
            lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            yield pa.record_batch({"path": paths, "vector": lists})

    lance = lancedb.connect(fresh("lance")).create_table(
        "images", batches(), next(batches()).schema
    )
    index = warm_index(location, CORES, derived.vectors(20, count + 3))

    def theirs(query):
        search = lance.search(query).distance_type("dot").select(["path", "_distance"])
        return search.limit(K).to_arrow()

    queries = derived.vectors(100, count + 1)
    check_close(index.search(queries[0], K), theirs(queries[0])["_distance"])
    times = race(queries, 3, ours=lambda q: index.search(q, K).paths, theirs=theirs)
    compare(row, f"`fusion`, {count:,}, one query, LanceDB exact", CORES, 5, times)
    fresh("lance")


def near_identical(row, derived, count):
    blocks = partial(derived.blocks, count, make=derived.near_identical)
    index = warm_index(derived.write_index(blocks()), 1, derived.near_identical(2, count + 3))
    flat = flat_index(blocks(), derived.view, count)
    faiss.omp_set_num_threads(1)
    searches = {"ours": lambda q: index.search(q, K).paths, "theirs": lambda q: flat.search(q, K)}
    name = f"`{derived.view.descriptor.name}`, {count:,} near-identical"
    for kind, make in (("like", derived.near_identical), ("unlike", derived.vectors)):
        queries = make(100, count + 1)[:, None]
        check_exact(index.location, queries[0])
        times = race(queries, 9 if derived.view.metric.name == "cosine" else 1, **searches)
        compare(row, f"{name}, one query {kind} them, FAISS flat", 1, 1, times)


def whole_process(location):
    image = next((data_folder() / "corel1k").rglob("*.jpg"))
    commands = {
        "imports": (sys.executable, "-c", IMPORTS),
        "query": (*CBIR, "query", location, image),
    }
    run(*commands["query"])
    times = side_by_side(7, **{name: partial(seconds, run, *c) for name, c in commands.items()})
    with table("A query as a whole process, seconds", "imports", "`cbir query`", "ratio") as row:
        row(*times.values(), target(times["query"].median / times["imports"].median, at_most=2))


def fixed_costs(derived, count):
    """What a call costs besides its scan, and what a second thread gains."""
    queries = derived.vectors(100, count + 1)
    with table("Fixed costs, ms", "of", "ms") as row:
        for rows, partitions, most in ((1000, 1, 0.25), (64_000, 1000, 1.5)):
            location = derived.write_index(derived.blocks(rows, rows // partitions))
            index = warm_index(location, 1, queries)
            times = race(
                queries,
                40,
                paths=lambda q, i=index: i.search(q, K).paths,
                hits=lambda q, i=index: list(i.search(q, K)),
            )
            row(f"{rows:,} vectors in {partitions:,}", target(times["paths"].median, at_most=most))
            row("the same, as `Hit` objects", times["hits"])
        location = derived.write_index(derived.blocks(count))
        view = View.open(Store.at(location))
        groups = [set(range(start, start + K)) for start in range(0, len(view.partitions) - K, K)]
        loads = [seconds(PARTITION_CACHE.session().rows_at, view, group) for group in groups]
        row("a partition's first hit", Sample(loads).map(lambda s: 1e3 * s / K))
        one, two = (warm_index(location, threads, queries) for threads in (1, CORES))
        for name, times in race(queries, 20, one=one.search, two=two.search).items():
            row(f"{count:,} vectors on {name} of the threads", times)


def through_dask(derived, count=64_000):
    """One thread scans in both cases, so the difference is the round trip."""
    queries = derived.vectors(100, count + 1)
    headings = "partitions", "in process", "through Dask", "cost"
    with Cluster(workers=1).connect() as client, table("Dask's cost, ms", *headings) as row:
        for partitions in (16, 1000):
            location = derived.write_index(derived.blocks(count, count // partitions))
            local = cbir_dist.open_index(location, workers=1)
            remote = cbir_dist.open_index(location, client=client)
            times = race(queries, 40, local=local.search, remote=remote.search)
            cost = times["remote"].median - times["local"].median
            row(partitions, *times.values(), target(cost, at_most=10))


def while_indexing(derived, count):
    """Queries through a cluster, when it is idle and while a build keeps each worker busy."""
    queries = itertools.cycle(derived.vectors(100, count + 1))
    location, photos = derived.write_index(derived.blocks(count)), collection("photos", 50_000)
    with Cluster(workers=CORES).connect() as client, ThreadPoolExecutor(1) as background:
        index = cbir_dist.open_index(location, client=client)
        index.search(derived.vectors(20, count + 3), 1000)

        def one():
            time.sleep(0.05)
            return 1e3 * seconds(index.search, next(queries))

        times = {"idle": [one() for _ in range(100)], "indexing": []}
        build = background.submit(
            cbir_dist.build,
            photos,
            fresh("index"),
            descriptor="fusion",
            client=client,
            progress=False,
        )
        while not build.done():
            times["indexing"].append(one())
        build.result()
    with table(
        f"Queries on {count:,} through a cluster, ms",
        "cluster",
        "queries",
        "time",
        "99th percentile",
    ) as row:
        for state, values in times.items():
            row(state, len(values), Sample(values), np.percentile(values, 99))


@click.command(help=__doc__)
@click.option("--count", default=1_000_000)
@click.option("--only", multiple=True, type=click.Choice(PARTS))
def main(count, only):
    if "OPENBLAS_CORETYPE" in os.environ:
        sys.exit("Unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE: they slow the peers' BLAS.")
    parts, fusion = only or PARTS, Derived("fusion")
    with table("Queries, ms", "search", "threads", "theirs", "ours", "ratio") as row:
        if "cdh" in parts:
            against_faiss(row, Derived("cdh"), count)
        if "identical" in parts:
            near_identical(row, fusion, count)
            near_identical(row, Derived("cdh"), count)
        if "fusion" in parts:
            location = against_faiss(row, fusion, count)
            against_lancedb(row, fusion, count, location)
    if "fusion" in parts:
        whole_process(location)
    if "fixed" in parts:
        fixed_costs(fusion, count)
    if "dask" in parts:
        through_dask(fusion)
        while_indexing(fusion, count)
    fresh("derived")
    exit_on_misses()


if __name__ == "__main__":
    main()
