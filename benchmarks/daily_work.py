"""The commands of curating, serving and operating, on 10,000 images and on a million.

Those that read no image run on `fusion` indexes whose rows are written directly, as a catalogue
with keys and metadata would give them. The others run on real files, 2% of which are copies.
"""

import os
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec.structs import asdict, replace

import cbir_dist
from benchmarks.harness import CORES, exit_on_misses, fresh, table, target, watched, work_folder
from benchmarks.inputs import as_shards, collection, path_of
from benchmarks.ready_made import vectors_folder
from benchmarks.vectors import Derived
from cbir_dist.sources.metadata import metadata_json
from cbir_dist.store import Source, Store, history
from cbir_dist.store.failures import write_failures
from cbir_dist.store.records import QUALITY, Column
from cbir_dist.store.segments import ROWS, Rows, read_rows, write_segment, write_vectors

_SMALL, _CLASSES, _IMAGES_A_PRODUCT = 10_000, 100, 4
#: One row in so many changes its price, and as many files fail.
_EVERY = 100
_KEY = "sku-00000007"
_QUERY = "query", "--by-key", _KEY
#: By its name in the table, each command without its index. SCRATCH is a path with nothing at it.
COMMANDS = {
    "query --by-key": _QUERY,
    "query --group-by": (*_QUERY, "--group-by", "product"),
    "query --where price": (*_QUERY, "--where", "price < 50"),
    "query --where sharpness": (*_QUERY, "--where", "sharpness > 0.7"),
    "audit --label": ("audit", "--label", "category", "--csv"),
    "clusters": ("clusters", "--csv"),
    "sample -n 200": ("sample", "-n", 200, "--csv"),
    "diff": ("diff", "--csv"),
    "evaluate --labels": ("evaluate", "--labels", "category", "--max-queries", 200),
    "export --where": ("export", "SCRATCH", "--where", "price < 50"),
    "info --failed": ("info", "--failed"),
    "vacuum --purge": ("vacuum", "--purge", "--keep-days", 0),
}
#: What a long-lived process does differently. Each takes an index and a number not used before.
CALLS = {
    "find(key=)": lambda index, n: index.find(key=f"sku-{n:08d}"),
    "query(group_by=)": lambda index, n: index.query(n, group_by="product"),
    "query(where=), a new price": lambda index, n: index.query(n, where=f"price < {50 + n}"),
    "query(where=), a new sharpness": lambda index, n: index.query(n, where=f"sharpness > 0.7{n}"),
    "query(where=), the same again": lambda index, n: index.query(n, where="price < 50"),
}


_derived = cache(Derived)


def catalogue_index(count):
    """Two snapshots, which differ in 1% of the prices, spread over every partition. Made once.

    Vectors are blends of real ones. All partitions of one size share their other arrays.
    """
    if (location := work_folder() / f"daily-{count}").exists():
        return location
    derived, store, random = (
        _derived("fusion"),
        Store.at(fresh("derived")),
        np.random.default_rng(0),
    )
    real, record = derived.view.snapshot, derived.view.record
    store.initialise()
    pieces = [
        read_rows(derived.view.store, s, np.arange(s.images), s.columns) for s in real.segments
    ]
    versions = {name: column.version for name, column in real.segments[0].columns.items()}
    arrays = {name: np.concatenate([piece.columns[name] for piece in pieces]) for name in versions}
    means = derived.view.model.transform(arrays[next(n for n in versions if ":" in n)])
    means = means.reshape(_CLASSES, -1, means.shape[1]).mean(axis=1)
    shared = {}

    def segment_of(frame, vectors):
        metadata, types = metadata_json(pa.table(frame.drop(columns=["path", "sha256"])))
        known = dict(frame.items()) | {"key": frame["sku"], "metadata": metadata}
        known |= dict.fromkeys(("size", "width", "height"), np.full(len(frame), 200))
        rows = pa.table({name: known.get(name, pa.nulls(len(frame))) for name in ROWS.names})
        segment = write_segment(store, 0, "catalogue", {}, [Rows(rows.cast(ROWS), {})])
        if len(frame) not in shared:
            chosen = random.integers(len(arrays[QUALITY]), size=len(frame))
            shared[len(frame)] = {
                name: Column(
                    **asdict(store.write_array(f"{segment.folder}/{n}.zarr", arrays[name][chosen])),
                    version=version,
                )
                for n, (name, version) in enumerate(versions.items())
            }
        written = {record.name: write_vectors(store, record.model, vectors)}
        return replace(segment, columns=shared[len(frame)], vectors=written), types

    segments, changed, start = [], [], 0
    for paths, vectors in derived.blocks(count):
        frame = _catalogue(start, paths, (vectors @ means.T).argmax(axis=1), random)
        segments.append(segment_of(frame, vectors)[0])
        changed.append((frame[::_EVERY].assign(price=0.5), vectors[::_EVERY].copy()))
        start += len(paths)
    frames, vectors = zip(*changed, strict=True)
    repriced, types = segment_of(pd.concat(frames, ignore_index=True), np.concatenate(vectors))
    source = Source("catalogue", "catalogue", "/shop/catalogue.csv", columns=types, key="sku")
    for file in (record.assets, record.model.file):
        store.write(file.name, derived.view.store.read(file))
    first = replace(real, sources=(source,), segments=tuple(segments))
    history.commit(store, 0, first, "update")
    kept = [segment.without(np.arange(0, segment.rows, _EVERY)) for segment in segments]
    missing = {f"/shop/gone/{n:08d}.jpg": "No such file" for n in range(count // _EVERY)}
    failures = write_failures(store, None, missing)
    history.commit(
        store, 1, replace(first, segments=(*kept, repriced), failures=failures), "update"
    )
    return (work_folder() / "derived").rename(location)


def _catalogue(start, paths, classes, random):
    """2% of the categories are drawn at random."""
    count, numbers = len(paths), start + np.arange(len(paths))
    classes = np.where(random.random(count) < 0.02, random.integers(_CLASSES, size=count), classes)
    return pd.DataFrame(
        {
            "path": [f"/shop/{path}" for path in paths],
            "sha256": [os.urandom(32) for _ in paths],
            "sku": [f"sku-{number:08d}" for number in numbers],
            "product": numbers // _IMAGES_A_PRODUCT,
            "category": [f"category {number}" for number in classes],
            "price": random.uniform(1, 100, count).round(2),
            "split": random.choice(["train", "test"], count, p=[0.9, 0.1]),
        }
    )


def on_a_copy(name, index, *arguments):
    """Files are never rewritten, so links are copy enough."""
    shutil.copytree(index, copy := fresh("daily-copy"), copy_function=os.link)
    arguments = [fresh("daily-scratch") if each == "SCRATCH" else each for each in arguments]
    try:
        return watched(name, copy, *arguments)
    finally:
        fresh("daily-copy"), fresh("daily-scratch")


@contextmanager
def growth_table(count):
    """Gives a function that prints a command's `Costs` at both sizes."""
    headings = [f"{n:,}: {what}" for n in (_SMALL, count) for what in ("s", "CPU s", "MB")]
    with table("Whole processes", "command", *headings, "growth of CPU") as row:

        def both(name, small, large):
            cells = [cell for c in (small, large) for cell in (c.seconds, c.cpu_seconds, c.total)]
            growth = large.cpu_seconds / small.cpu_seconds
            row(name, *cells, target(growth, at_most=count / _SMALL))

        yield both


def commands(count, only):
    indexes = catalogue_index(_SMALL), catalogue_index(count)
    watched("query", indexes[0], *_QUERY[1:])  # compiles the kernels
    with growth_table(count) as row:
        for label, (name, *arguments) in COMMANDS.items():
            if label.startswith(only):
                row(label, *(on_a_copy(name, index, *arguments) for index in indexes))


def calls(count, _):
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as child:
        small, large = child.map(_call_times, [catalogue_index(_SMALL), catalogue_index(count)])
    with table("Calls on a warm index, CPU ms", "call", _SMALL, count, "growth") as row:
        for name in CALLS:
            growth = target(large[name] / small[name], at_most=count / _SMALL)
            row(f"`{name}`", small[name], large[name], growth)


def _call_times(location):
    index, times = cbir_dist.open_index(location, workers=CORES), {}
    index.query(1, where="width > 0")  # loads every partition
    for name, call in CALLS.items():
        clock = []
        for number in range(1, 5):  # the first is not counted
            call(index, number)
            clock.append(time.process_time())
        times[name] = 1e3 * float(np.median(np.diff(clock)))
    return times


def catalogue_of_files(count):
    """Each step's name and costs."""
    root, index, folder = collection("overlays", count), fresh("daily-files"), fresh("daily-shop")
    paths, random = [str(path_of(root, n)) for n in range(count)], np.random.default_rng(0)
    frame = _catalogue(0, paths, random.integers(_CLASSES, size=count), random)
    frame = frame.drop(columns="sha256").assign(path=paths)
    folder.mkdir()
    frame.to_csv(catalogue := folder / "catalogue.csv", index=False)
    options = "--to", index, "--key", "sku", "--descriptor", "fusion"
    yield "index --key, of a CSV file", watched("index", catalogue, *options)
    frame.loc[::_EVERY, "price"] = 0.5
    frame.to_csv(catalogue, index=False)
    yield "update, 1% repriced", watched("update", index)
    yield "duplicates --across", watched("duplicates", index, "--across", "split", "--csv")
    yield "update --thumbnails", on_a_copy("update", index, "--thumbnails")
    yield "update --add-descriptor cdh", watched("update", index, "--add-descriptor", "cdh")
    yield "query --using", watched("query", index, paths[7], "--using", "cdh")
    yield "update --drop-descriptor", watched("update", index, "--drop-descriptor", "cdh")
    fresh("daily-files"), fresh("daily-shop")


def tar_shards(count):
    shards, index = as_shards(collection("overlays", count)), fresh("daily-files")
    yield "index, of tar shards", watched("index", shards, "--to", index, "--descriptor", "fusion")
    yield "update, no shard changed", watched("update", index)
    member = shards / "0000.tar" / path_of(Path(), 7)
    page = work_folder() / "daily-hits.html"
    yield "query --html, of a member", watched("query", index, member, "--html", page)
    fresh("daily-files"), fresh("shards"), page.unlink()


def ready_made(count):
    index = fresh("daily-files")
    yield "index, of vectors", watched("index", vectors_folder(count), "--to", index)
    yield "update, no vector changed", watched("update", index)
    fresh("daily-files")


def words(count):
    """Blends of Corel-1000's vectors, as `siglip` would take days to describe a million."""
    derived = _derived("siglip")
    index = derived.write_index(derived.blocks(count))
    yield "query --text", watched("query", index, "--text", "a red bus")
    fresh("derived")


def from_sources(steps, count, _):
    dict(steps(_SMALL // 10))  # compiles the kernels
    small = dict(steps(_SMALL))
    with growth_table(count) as row:
        for name, large in steps(count):
            row(name, small[name], large)


PARTS = {"commands": commands, "calls": calls} | {
    steps.__name__: partial(from_sources, steps)
    for steps in (catalogue_of_files, tar_shards, ready_made, words)
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--rows", default=1_000_000, help="In the large index.")
@click.option("--only", multiple=True, help="Time only the commands that start so.")
def main(parts, rows, only):
    for part in parts or PARTS:
        PARTS[part](rows, only or "")
    exit_on_misses()


if __name__ == "__main__":
    main()
