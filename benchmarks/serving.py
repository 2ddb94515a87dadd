"""Many clients of `cbir serve` at once, beside the Python call that the server makes for them.

The clients are threads of this process, so on a small machine they take some of the server's CPU.
"""

import itertools
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import click
import psutil

import cbir_dist
from benchmarks.harness import (
    CBIR,
    CORES,
    data_folder,
    exit_on_misses,
    fresh,
    hardware,
    side_by_side,
    table,
    target,
)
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
    headings = "search", "Python", "server", "ratio", "errors", "server's MB after"
    print(hardware())
    with (
        server(location) as (process, connect),
        table(f"{clients} clients on {count:,} images, searches a second", *headings) as row,
    ):
        with connect() as request:
            sample = json.loads(request("/api/sample?count=1000")[1])["images"]
        hits = list(index.find([image["path"] for image in sample]))
        upload = f"/api/search?k={K}&preview=false"

        def call(queries):
            for query, options in queries:
                list(index.query(query, K, exclude_self=True, **options))

        def ask(requests):
            with connect() as request:
                statuses.extend([request(*arguments)[0] for arguments in requests])

        def filtered(file, least):
            condition = urlencode({"filter": json.dumps({"width": {"gte": least}})})
            return (file, {"where": f"width >= {least}"}), (f"{upload}&{condition}", file)

        by_id = [f"/api/search?k={K}&image={image['id']}" for image in sample]
        # Each search is the arguments of the Python call, and those of the request.
        for name, searches in {
            "an indexed image": [((h, {}), (url,)) for h, url in zip(hits, by_id, strict=True)],
            "an upload": [((file, {}), (upload, file)) for file in files],
            "a filtered upload": [filtered(file, 100) for file in files],
            # Only searches with the same filter can share a scan.
            "a filter for each client": [filtered(f, n % clients) for n, f in enumerate(files)],
        }.items():
            queries, requests = zip(*searches, strict=True)
            first = len(statuses)
            call(queries[:50])
            ask(requests[:50])
            rates = side_by_side(
                rounds,
                python=partial(rate, call, queries, seconds),
                server=partial(rate, ask, requests, seconds, clients),
            )
            ratio = rates["server"].median / rates["python"].median
            errors = sum(status != 200 for status in statuses[first:])
            judged = target(ratio, at_least=0.8), target(errors, at_most=0)
            row(name, *rates.values(), *judged, process.memory_info().rss / 1e6)
    fresh("derived")
    exit_on_misses()


if __name__ == "__main__":
    main()
