"""Real files by the million: time and memory of a build, then of every other command."""

import contextlib
import json
import subprocess
import time
from functools import partial

import click
import psutil

import cbir_dist
from benchmarks.harness import CBIR, CORES, fresh, run, seconds, side_by_side, table
from benchmarks.inputs import collection, path_of
from benchmarks.updates import edit


def watched(*arguments):
    """The report, the seconds, and the peak resident MB of the client and of any one worker."""
    command = [*CBIR, *map(str, arguments), "--workers", str(CORES), "--json"]
    start, peaks = time.perf_counter(), [0, 0]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as client:
        while client.poll() is None:
            with contextlib.suppress(psutil.Error):
                for process in (client, *client.children()):
                    role = process is not client
                    peaks[role] = max(peaks[role], process.memory_info().rss / 1e6)
            time.sleep(0.1)
        return json.loads(client.stdout.read()), time.perf_counter() - start, *peaks


def command_times(root, index):
    """Seconds for each command as a whole process, and for API calls on a warm handle."""
    image, folder = path_of(root, 7), path_of(root, 0).parent
    (queries := fresh("queries").with_suffix(".txt")).write_text(
        "\n".join(map(str, folder.iterdir()))
    )
    commands = {
        "query": ("query", index, image),
        "query --where": ("query", index, image, "--where", "size > 6000"),
        "query --from, 1,000 files": (
            "query",
            index,
            "--from",
            queries,
            "--out",
            queries.with_suffix(".parquet"),
        ),
        "evaluate, 1,000 queries": ("evaluate", index, "--max-queries", 1000),
        "info": ("info", index),
        "verify": ("verify", index),
        "export": ("export", index, fresh("export")),
        "rollback": ("rollback", index, cbir_dist.open_index(index).snapshot),
        "vacuum": ("vacuum", index, "--keep-days", 0),
        "update --refit now": ("update", index, "--refit", "now"),
    }
    times = {f"`cbir {name}`": seconds(run, *CBIR, *command) for name, command in commands.items()}
    fresh("export")
    opened = cbir_dist.open_index(index)
    calls = {
        "open_index": partial(cbir_dist.open_index, index),
        "query": partial(opened.query, image),
        "query(where=)": partial(opened.query, image, where="size > 6000"),
        "query(under=)": partial(opened.query, image, under=folder),
        "query(expand=True)": partial(opened.query, image, expand=True),
        "find": partial(opened.find, image),
    }
    warm = side_by_side(5, **{name: partial(seconds, call) for name, call in calls.items()})
    times |= {f"`{name}`": sample.median for name, sample in warm.items()}
    times["`images().compute()`"] = seconds(lambda: opened.images().compute())
    return times


@click.command(help=__doc__)
@click.option("--count", "counts", multiple=True, default=[10_000, 100_000, 1_000_000])
@click.option("--descriptor", default="fusion")
def main(counts, descriptor):
    times = {}
    headings = "images", "run", "seconds", "ms an image", "client MB", "worker MB"
    with table(f"Building with `{descriptor}`", *headings) as row:
        for count in counts:
            root, index = collection("thumbnails", count), fresh(f"scale-{descriptor}")
            report, elapsed, *memory = watched(
                "index", root, "--to", index, "--descriptor", descriptor
            )
            assert report["total"] == count
            row(
                count,
                f"build ({report['decoded']:,} decoded)",
                elapsed,
                elapsed / count * 1e3,
                *memory,
            )
            for label, changed in (
                ("update, nothing changed", 0),
                ("update, 1% changed", count // 100),
            ):
                edit(root, count, changed)
                report, elapsed, *memory = watched("update", index)
                assert report["changed"] == changed
                row(count, label, elapsed, "", *memory)
            times[count] = command_times(root, index)
    with table(f"Seconds with `{descriptor}`", "call", *counts) as row:
        for name in times[counts[0]]:
            row(name, *(times[count][name] for count in counts))


if __name__ == "__main__":
    main()
