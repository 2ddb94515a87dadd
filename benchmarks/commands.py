"""Every command and API call but the build, timed on one index."""

import shutil
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from urllib.request import ProxyHandler, build_opener

import cbir_dist
from benchmarks.harness import CBIR, fresh, run, seconds, side_by_side
from benchmarks.inputs import crop, path_of

QUERIES, ADDED = 200, 100
#: `neighbours` is one search for each image, so its job grows with the square.
_MOST_FOR_NEIGHBOURS = 10_000


def command_times(root, index):
    """Seconds for each command as a whole process. The index ends with the images that it had."""
    scratch, image = fresh("commands"), path_of(root, 7)
    (extra := scratch / "extra").mkdir(parents=True)
    for number in range(ADDED):
        (extra / f"{number}.jpg").write_bytes(crop("photos", number))
    (moved := scratch / "moved").symlink_to(extra)
    (listed := scratch / "queries.txt").write_text(
        "\n".join(str(path_of(root, number)) for number in range(QUERIES))
    )
    (job := scratch / "job.toml").write_text(f"index = '{index}'")
    times = {}

    def timed(label, name, *arguments):
        times[f"`{name}{label}"] = seconds(run, *CBIR, name, *arguments)

    timed(" --refit now`", "update", index, "--refit", "now")
    timed(" --repair`", "update", index, "--repair")
    timed("`", "vacuum", index, "--keep-days", 0)
    timed("`, no change", "job", job)
    timed(f"`, {ADDED} more files", "index", extra, "--to", index)
    timed(" move`", "sources", index, "move", extra, moved)
    timed(" remove`", "sources", index, "remove", moved)
    timed("`", "rollback", index, cbir_dist.open_index(index).snapshot)
    timed("`", "info", index)
    timed("`", "verify", index)
    timed("`", "query", index, image)
    timed(" --where`", "query", index, image, "--where", "size > 6000")
    timed(" --html`", "query", index, image, "--html", scratch / "hits.html")
    timed(f" --from`, {QUERIES} files", "query", index, "--from", listed, "--csv")
    timed(f"`, {QUERIES} queries", "evaluate", index, "--max-queries", QUERIES)
    times["`serve`, to its first page"] = _first_page(index)
    timed("`", "export", index, scratch / "export")
    shutil.rmtree(scratch)
    return times


def call_times(root, index):
    """Milliseconds for each call on a warm handle, in a process that has seen no other index."""
    with ProcessPoolExecutor(1, get_context("spawn")) as child:
        return child.submit(_call_times, root, index).result()


def _call_times(root, index):
    opened, image = cbir_dist.open_index(index), path_of(root, 7)
    query = partial(opened.query, image)
    calls = {
        "open_index": partial(cbir_dist.open_index, index),
        "refresh": opened.refresh,
        "info": opened.info,
        "history": opened.history,
        "skipped": opened.skipped,
        "find": partial(opened.find, image),
        "embed": partial(opened.embed, image),
        "describe": partial(cbir_dist.describe, image, descriptor=opened.info()["descriptor"]),
        "search": partial(opened.search, opened.embed(image)),
        "query": query,
        "query(where=)": partial(query, where="size > 6000"),
        "query(under=)": partial(query, under=image.parent),
        "query(like=)": partial(query, like=[1, 2], unlike=[3]),
        "query(expand=True)": partial(query, expand=True),
    }
    times = side_by_side(5, **{name: partial(seconds, call) for name, call in calls.items()})
    opened.images()  # imports Dask's collections
    lazy = {
        "images": opened.images,
        "features": lambda: opened.features()[:, 0],
        "vectors": lambda: opened.vectors()[:, 0],
    }
    if len(opened) <= _MOST_FOR_NEIGHBOURS:
        lazy["neighbours"] = opened.neighbours
    times |= side_by_side(1, **{n: partial(seconds, _computed, make) for n, make in lazy.items()})
    return {f"`{name}`": sample.map(lambda s: 1e3 * s) for name, sample in times.items()}


def _computed(make):
    return make().compute()


def _first_page(index):
    start, command = time.perf_counter(), [*CBIR, "serve", index, "--port", "0", "--no-token"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            address = server.stdout.readline().decode().strip().rstrip("/")
            build_opener(ProxyHandler({})).open(f"{address}/api/sample").close()
            return time.perf_counter() - start
        finally:
            server.terminate()
