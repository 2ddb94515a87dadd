"""Real files by the million: a build's time and memory, then every other command and call.

Descriptors other than `fusion` get the same files with derived features, as some would take hours.
"""

import click

from benchmarks.commands import call_times, command_times
from benchmarks.harness import fresh, hardware, table, watched
from benchmarks.inputs import collection
from benchmarks.queries import whole_process
from benchmarks.tenfold import tenfold
from benchmarks.updates import edit
from benchmarks.vectors import Derived
from cbir_dist.descriptors import descriptor_names

SMALL, MIDDLE = 10_000, 100_000


def build_and_update(row, count):
    root, index = collection("thumbnails", count), fresh(f"scale-{count}")

    def step(label, *command):
        costs = watched(*command, "--json")
        row(count, label, costs.seconds, costs.seconds / count * 1e3, costs.client, costs.worker)
        return costs.report

    report = step("build", "index", root, "--to", index, "--descriptor", "fusion")
    assert report["total"] == report["decoded"] == count, report
    for label, changed in (("nothing", 0), ("1%", count // 100)):
        edit(root, count, changed)
        assert step(f"update, {label} changed", "update", index)["changed"] == changed
    step("duplicates", "duplicates", index)
    return root, index


def everything_else(descriptor, collections):
    """Prints the times of each command and call, at each size."""
    derived, commands, calls = None if descriptor == "fusion" else Derived(descriptor), [], []
    for root, real in collections.values():
        index = derived.in_place_of(real) if derived else real
        commands.append(command_times(root, index))
        calls.append(call_times(root, index))
        fresh("derived")
    for title, times in (("commands, seconds", commands), ("calls, ms", calls)):
        with table(f"`{descriptor}`: {title}", "", *collections) as row:
            for name in times[0]:
                row(name, *(size.get(name, "") for size in times))


@click.command(help=__doc__)
@click.option("--count", default=1_000_000)
@click.option("--descriptor", "descriptors", multiple=True, default=descriptor_names())
def main(count, descriptors):
    print(hardware())
    headings = "images", "run", "seconds", "ms an image", "client MB", "worker MB"
    with table("Building with `fusion`", *headings) as row:
        built = {
            size: build_and_update(row, size) for size in sorted({SMALL, min(MIDDLE, count), count})
        }
    whole_process(built[count][1])
    tenfold(built[count][1])
    for descriptor in descriptors:
        everything_else(descriptor, {size: built[size] for size in (SMALL, count)})


if __name__ == "__main__":
    main()
