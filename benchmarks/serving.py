"""Many clients of `cbir serve` at once, beside the Python call that the server makes for them.

The clients are threads of this process, so on a small machine they take some of the server's CPU.
"""

import itertools
import json
import os
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlsplit

import click
import psutil

import cbir_dist
from benchmarks.harness import CBIR, CORES, data_folder, fresh, hardware, side_by_side, table
from benchmarks.vectors import Derived

K = 12


@contextmanager
def server(location):
    """Yields the process, and a function that opens a connection to it."""
    command = [*CBIR, "serve", location, "--port=0", f"--workers={CORES}", "--filterable=width"]
    command += ["--access-log", os.devnull]
    environment = {name: value for name, value in os.environ.items() if name != "CBIR_TOKEN"}
    process = psutil.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
    try:
        url, token = process.stdout.readline().strip().split("#token=")
        yield process, partial(connection, urlsplit(url).netloc, token)
    finally:
        process.terminate()
        process.wait()


@contextmanager
def connection(address, token):
    def request(path, body=None):
        opened.request("POST" if body else "GET", path, body, {"Authorization": f"Bearer {token}"})
        response = opened.getresponse()
        return response.status, response.read()

    with closing(HTTPConnection(address)) as opened:
        yield request


def rate(action, items, seconds, threads=1):
    """Items a second, over all threads. Each gives `action` its items until the time is up."""
    start = time.perf_counter()

    done = [0] * threads

    def stream(thread):
        for item in itertools.cycle(items[thread::threads]):
            if time.perf_counter() - start > seconds:
                return
            yield item
            done[thread] += 1

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(action, map(stream, range(threads))))
    return sum(done) / (time.perf_counter() - start)


@click.command(help=__doc__)
@click.option("--count", default=1_000_000)
@click.option("--clients", default=16)
@click.option("--descriptor", default="fusion")
@click.option("--seconds", default=5.0, help="Of each round.")
@click.option("--rounds", default=3)
def main(count, clients, descriptor, seconds, rounds):
    derived = Derived(descriptor)
    location = derived.write_index(derived.blocks(count))
    index, statuses = cbir_dist.open_index(location, workers=CORES), []
    files = [f.read_bytes() for f in sorted((data_folder() / "corel1k").rglob("*.jpg"))[::4]]
    headings = "search", "Python", "server", "ratio", "target", "errors", "server's MB after"
    print(hardware())
    with (
        server(location) as (process, connect),
        table(f"{clients} clients on {count:,} images, searches a second", *headings) as row,
    ):
        with connect() as request:
            sample = json.loads(request("/api/sample?count=1000")[1])["images"]
        hits = list(index.find([image["path"] for image in sample]))
        upload, wide = f"/api/search?k={K}&preview=false", "&filter=%7B%22width%22:100%7D"
        by_id = [(f"/api/search?k={K}&image={image['id']}", None) for image in sample]

        def call(options, queries):
            for query in queries:
                list(index.query(query, K, exclude_self=True, **options))

        def ask(requests):
            with connect() as request:
                statuses.extend([request(*arguments)[0] for arguments in requests])

        for name, queries, options, requests in (
            ("an indexed image", hits, {}, by_id),
            ("an upload", files, {}, [(upload, file) for file in files]),
            (
                "a filtered upload",
                files,
                {"where": "width = 100"},
                [(upload + wide, f) for f in files],
            ),
        ):
            first = len(statuses)
            call(options, queries[:50])
            ask(requests[:50])
            rates = side_by_side(
                rounds,
                python=partial(rate, partial(call, options), queries, seconds),
                server=partial(rate, ask, requests, seconds, clients),
            )
            ratio = rates["server"].median / rates["python"].median
            errors = sum(status != 200 for status in statuses[first:])
            row(name, *rates.values(), ratio, 0.8, errors, process.memory_info().rss / 1e6)
    fresh("derived")
    sys.exit(0 if set(statuses) == {200} else f"Statuses: {Counter(statuses)}")


if __name__ == "__main__":
    main()
