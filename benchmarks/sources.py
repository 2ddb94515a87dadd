"""Listing and reading, on disk and on S3, beside the plain ways of doing the same.

Run `python -m benchmarks.sources` with `minio` on PATH: moto is too slow to keep up.
"""

import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import fsspec

from benchmarks.harness import data_folder
from cbir_dist.sources.folder import list_folder
from cbir_dist.storage.files import read_files
from cbir_dist.storage.protocol import FileContent
from tests.s3 import new_bucket, running_proxy, running_server

ROUNDS = 5
FOLDERS = 15
CONSUMER_SECONDS = 0.0007
DELAY = 0.02


def rounds(action, count, clock=time.process_time):
    """Microseconds for each of `count` items, in each round after a first to warm up."""
    times = []
    for _ in range(ROUNDS + 1):
        start = clock()
        action()
        times.append((clock() - start) / count * 1e6)
    return times[1:]


def bare_walk(folder):
    found = []
    for entry in os.scandir(folder):
        if entry.is_dir():
            found += bare_walk(entry.path)
        else:
            found.append((entry.path, entry.stat()))
    return found


def consume(root, files, options, work):
    """Read the files. Like decoding, the work holds the GIL for a part of its time only."""
    import zlib

    block = bytes(1 << 16)
    locations = [f"{root}/{os.fsdecode(path)}" for path in files["path"].to_pylist()]
    for content in read_files(locations, files["size"].to_pylist(), options):
        assert isinstance(content, FileContent), content
        end = time.thread_time() + work
        while work and time.thread_time() < end:
            zlib.crc32(block * 4)


def measure_disk(root):
    files = list_folder(root, [b""]).files
    paths = [Path(root, os.fsdecode(path)) for path in files["path"].to_pylist()]
    actions = {
        "list": lambda: list_folder(root, [b""]),
        "list with bare `scandir` and `stat`": lambda: bare_walk(root),
        "read": lambda: consume(root, files, None, 0),
        "read with bare `read_bytes`": lambda: all(map(Path.read_bytes, paths)),
    }
    return {f"disk: CPU to {name}": rounds(run, len(files)) for name, run in actions.items()}


def measure_s3(root, options):
    files = list_folder(root, [b""], storage_options=options).files
    s3fs, bucket = fsspec.url_to_fs(root, use_listings_cache=False, **options)
    keys = [f"{bucket}/{path.decode()}" for path in files["path"].to_pylist()[:300]]
    count = len(files)
    return {
        "S3: CPU to list": rounds(lambda: list_folder(root, [b""], storage_options=options), count),
        "S3: CPU to list with s3fs": rounds(lambda: s3fs.find(bucket, detail=True), count),
        "S3: CPU to read": rounds(lambda: consume(root, files, options, 0), count),
        "S3: CPU to read with s3fs": rounds(lambda: s3fs.cat(keys), len(keys)),
    }


def measure_consumer(root, options):
    files = list_folder(root, [b""], storage_options=options).files
    return rounds(
        lambda: consume(root, files, options, CONSUMER_SECONDS), len(files), time.perf_counter
    )


def main():
    corel = data_folder() / "corel10k"
    # The proxy runs in this process, so the measuring is done in another.
    with (
        running_server() as server,
        running_proxy(server.endpoint) as proxy,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child,
    ):
        bucket = new_bucket(server)
        for folder in sorted(corel.iterdir())[:FOLDERS]:
            bucket.upload(folder, folder.name)
        results = child.submit(measure_disk, str(corel)).result()
        results |= child.submit(measure_s3, bucket.url, bucket.options).result()
        for proxy.delay in (0, DELAY):
            name = f"S3: wall time to read and use, {proxy.delay * 1000:g} ms added to requests"
            options = bucket.through(proxy).options
            results[name] = child.submit(measure_consumer, bucket.url, options).result()
    print(f"| Corel-10K files, {server.kind} | µs a file, median | range |\n|---|--:|--:|")
    for name, times in results.items():
        print(f"| {name} | {statistics.median(times):.1f} | {min(times):.1f} to {max(times):.1f} |")
    *_, prompt, delayed = map(statistics.median, results.values())
    print(f"\nA consumer that works {CONSUMER_SECONDS * 1000:g} ms a file keeps ", end="")
    print(f"{prompt / delayed:.0%} of its rate under the delay.")


if __name__ == "__main__":
    main()
