"""Updates beside a bare listing and a full build, and indexing from S3. Needs `minio` on PATH."""

import json
import os
import random
import shutil
import sys
import time
from contextlib import contextmanager
from functools import partial
from multiprocessing import Pipe, Process

import click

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
from benchmarks.inputs import collection, crop, path_of
from cbir_dist.cluster import Cluster
from tests.s3 import new_bucket, running_proxy, running_server

FUSION = "--descriptor", "fusion"

BARE_LISTING = """
import os, sys
def walk(folder):
    return sum(walk(e.path) if e.is_dir() else e.stat().st_size for e in os.scandir(folder))
walk(sys.argv[1])
"""


def command(*arguments, expect):
    """Seconds for a whole process, whose report must hold the expected counts."""
    start = time.perf_counter()
    report = json.loads(run(*CBIR, *arguments, "--workers", CORES, "--json"))
    assert report | expect == report, report
    return time.perf_counter() - start


def files_of(index):
    return {path: path.stat().st_mtime_ns for path in index.rglob("*")}


def edit(root, count, changed):
    """Give some files new bytes, spread over the whole collection."""
    for number in random.sample(range(count), changed):
        data = crop("thumbnails", number)
        path_of(root, number).write_bytes(
            data[:-2] + b"\xff\xfe\x00\x0a" + os.urandom(8) + data[-2:]
        )


def update_times(count, rounds):
    root, index, tiny = collection("thumbnails", count), fresh("updated"), fresh("tiny")
    build = command("index", root, "--to", index, *FUSION, expect={"added": count})
    command("index", collection("thumbnails", 1), "--to", tiny, *FUSION, expect={"added": 1})

    def unchanged():
        before = files_of(index)
        elapsed = command("update", index, expect={"unchanged": count, "read": 0})
        assert files_of(index) == before, "an update with nothing to do wrote something"
        return elapsed

    def one_percent():
        edit(root, count, count // 100)
        return command("update", index, expect={"changed": count // 100, "refitted": False})

    times = side_by_side(
        rounds,
        listing=partial(seconds, run, sys.executable, "-c", BARE_LISTING, root),
        start=partial(command, "update", tiny, expect={"unchanged": 1}),
        unchanged=unchanged,
        changed=one_percent,
    )
    listing, start, idle, changed = (sample.median for sample in times.values())
    with table(f"Updating {count:,} thumbnails", "run", "seconds", "result") as row:
        row("full build", build, "")
        row("bare listing: `scandir` and `stat`", times["listing"], "")
        row("start-up: updating an index of one image", times["start"], "")
        row(
            "nothing changed",
            times["unchanged"],
            f"{target(idle / (listing + start), at_most=1.5)} times those two",
        )
        share = target(100 * (changed - idle) / build, at_most=5)
        row("1% changed", times["changed"], f"{share}% of a build more")


def after_small_updates(client, updates=300):
    """Each adds five images, changes two and removes one."""
    root, worn = fresh("growing"), fresh("worn")
    shutil.copytree(data_folder() / "corel10k", root, copy_function=shutil.copyfile)
    options = {"client": client, "progress": False}
    cbir_dist.build(root, worn, descriptor="fusion", **options)
    old = random.Random(0).sample(sorted(root.rglob("*.jpg")), 3 * updates)
    for step in range(updates):
        path_of(root, 5 * step).parent.mkdir(exist_ok=True)
        for number in range(5 * step, 5 * step + 5):
            path_of(root, number).write_bytes(crop("thumbnails", number))
        for number in (1, 2):
            old.pop().write_bytes(crop("thumbnails", number * 10_000 + step))
        old.pop().unlink()
        cbir_dist.update(worn, **options)
    cbir_dist.build(root, new := fresh("new"), descriptor="fusion", **options)
    indexes = {"new": cbir_dist.open_index(new), "worn": cbir_dist.open_index(worn)}
    queries = random.Random(1).sample(sorted(root.rglob("*.jpg")), 200)

    def milliseconds(index):
        return sum(seconds(index.query, path) for path in queries) / len(queries) * 1e3

    times = side_by_side(9, **{name: partial(milliseconds, i) for name, i in indexes.items()})
    with table(f"Queries after {updates} updates", "index", "partitions", "ms", "ratio") as row:
        for name, label in (("new", "built afresh"), ("worn", "updated")):
            partitions = indexes[name].info()["partitions"]
            row(label, partitions, times[name], times[name].median / times["new"].median)


def _serve_proxy(upstream, delay, pipe):
    with running_proxy(upstream, delay) as proxy:
        pipe.send(proxy.endpoint)
        pipe.recv()


@contextmanager
def proxy_process(upstream, delay):
    """Not in this process, where it would share a lock with the scheduler."""
    ours, theirs = Pipe()
    process = Process(target=_serve_proxy, args=(upstream, delay, theirs), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        process.kill()


def from_s3(client, rounds, count=10_000):
    root = collection("photos", count)
    cpu = {}

    def images_a_second(name, source, storage_options=None):
        before = sum(client.run(time.process_time).values())
        options = {"client": client, "progress": False, "storage_options": storage_options}
        report = cbir_dist.build(source, fresh("index"), descriptor="fusion", **options)
        assert report.total == count
        cpu.setdefault(name, []).append(sum(client.run(time.process_time).values()) - before)
        return count / report.seconds

    with running_server() as server:
        bucket = new_bucket(server)
        bucket.upload(root)
        with proxy_process(server.endpoint, 0) as near, proxy_process(server.endpoint, 0.02) as far:
            sources = {
                "local disk": (root, None),
                "S3": (bucket.url, bucket.options),
                "S3 through a proxy": (bucket.url, bucket.options | {"endpoint_url": near}),
                "the same, 20 ms added": (bucket.url, bucket.options | {"endpoint_url": far}),
            }
            runs = {name: partial(images_a_second, name, *s) for name, s in sources.items()}
            rates = side_by_side(rounds, **runs)
    with table(
        f"Indexing {count:,} photos", "from", "images a second", "worker CPU, ms each"
    ) as row:
        for name, sample in rates.items():
            row(name, sample, Sample(cpu[name]).map(lambda total: total / count * 1e3))
    ratio = Sample(cpu["S3"]).median / Sample(cpu["local disk"]).median
    print("\nWorkers' CPU from S3, over that from disk:", target(ratio, at_most=1.4))


@click.command(help=__doc__)
@click.option("--count", default=100_000, help="Images in the collection that is updated.")
@click.option("--rounds", default=3)
@click.option("--only", multiple=True, type=click.Choice(["times", "wear", "s3"]))
def main(count, rounds, only):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    if not only or "times" in only:
        update_times(count, rounds)
    with Cluster(workers=CORES).connect() as client:
        if not only or "wear" in only:
            after_small_updates(client)
        if not only or "s3" in only:
            from_s3(client, rounds)
    exit_on_misses()


if __name__ == "__main__":
    main()
