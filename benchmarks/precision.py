"""Every descriptor on the Corel collections, beside the papers. Rewrites two pages' tables."""

import contextlib
import io
import re
import time
from pathlib import Path

import click
import numpy as np

import cbir_dist
from benchmarks.harness import CORES, data_folder, exit_on_misses, fresh, table, target
from cbir_dist.cluster import Cluster

DOCS = Path(__file__).parents[1] / "docs"
#: Corel-1000 P@20, Corel-5K P@12 and Corel-10K P@12 as published.
PAPERS = {
    "cdh": ("", 62.64, 51.06),
    "hcs-1": (75.6, "", ""),
    "hcs-2": (78.4, "", ""),
    "hcs-3": (76.2, "", ""),
    "hcs-4": (80.1, "", ""),
    "fusion": ("", "", ""),
    "hybrid": ("", "", ""),
    "dinov2": ("", "", ""),
}
#: The least precision on the same three, with the query counted. benchmarks.hcs_settings holds
#: the other `hcs` models to the paper's figures, which they reach only with `dimensions`.
TARGETS = {
    "cdh": (None, 62.64, 57),
    "hcs-1": (75.6, None, None),
    "fusion": (82, 77, 68),
    "hybrid": (94, None, 88),
    "dinov2": (97, None, None),
}
HEADINGS = "Corel-1000 P@20", "Corel-5K P@12", "Corel-10K P@12"
TABLES = [
    (DOCS / "descriptors.md", "Precision and cost", (*HEADINGS, "ms an image", "bytes an image")),
    (
        DOCS / "internals/precision.md",
        "Corel-10K P@12 in detail",
        ("even classes", "odd classes", "with `--expand`", "one round of feedback"),
    ),
]


def percent(share):
    return f"{100 * share:.1f}"


def precisions(index, k, paper):
    counted, left_out = (index.evaluate(k=k, count_query=flag) for flag in (True, False))
    published = f"; paper {paper}" if paper else ""
    return f"{percent(counted.precision)} ({percent(left_out.precision)}){published}", counted


def feedback(index, every=20):
    """P@12 among images not yet shown, before and after marking the first 12."""
    before, after = [], []
    for query in index.find(range(0, len(index), every)):
        folder = Path(query.path).parent
        first = index.query(query, 24, exclude_self=True)
        marks = {True: [], False: []}
        for hit in first[:12]:
            marks[Path(hit.path).parent == folder].append(hit)
        second = index.query(query, 24, exclude_self=True, like=marks[True], unlike=marks[False])
        unseen = [path for path in second.paths if path not in first.paths[:12]][:12]
        before += [Path(path).parent == folder for path in first.paths[12:]]
        after += [Path(path).parent == folder for path in unseen]
    return f"{percent(np.mean(before))} → {percent(np.mean(after))}"


def measure(client, descriptor):
    data, (paper_1k, paper_5k, paper_10k) = data_folder(), PAPERS[descriptor]
    options = {"descriptor": descriptor, "client": client, "progress": False}
    cbir_dist.build(data / "corel1k", location := fresh("precision"), **options)
    on_1k, scores_1k = precisions(cbir_dist.open_index(location), 20, paper_1k)

    before = sum(client.run(time.process_time).values())
    images = cbir_dist.build(data / "corel10k", fresh("precision"), **options).total
    cpu = sum(client.run(time.process_time).values()) - before
    size = sum(file.stat().st_size for file in location.rglob("*") if file.is_file())
    index = cbir_dist.open_index(location)
    on_10k, scores = precisions(index, 12, paper_10k)

    cbir_dist.update(location, exclude=map(str, range(50, 100)), refit="now", **options)
    on_5k, scores_5k = precisions(cbir_dist.open_index(location), 12, paper_5k)
    cells = [on_1k, on_5k, on_10k, cpu / images * 1e3, size / images]
    splits = [np.mean([s.precision for s in [*scores.classes.values()][odd::2]]) for odd in (0, 1)]
    expanded = index.evaluate(count_query=True, expand=True).precision
    found = zip(HEADINGS, (scores_1k, scores_5k, scores), TARGETS.get(descriptor, ()), strict=False)
    judged = {name: target(100 * s.precision, at_least=least) for name, s, least in found if least}
    if descriptor == "fusion":
        judged["points from `--expand`"] = target(100 * (expanded - scores.precision), at_least=2)
        judged["bytes an image"] = target(size / images, at_most=5000)
    return cells, [*map(percent, splits), percent(expanded), feedback(index)], judged


@click.command(help=__doc__)
@click.argument("descriptors", nargs=-1, type=click.Choice(list(PAPERS)))
def main(descriptors):
    """With DESCRIPTORS, only prints their rows."""
    with Cluster(workers=CORES).connect() as client:
        rows = {name: measure(client, name) for name in descriptors or PAPERS}
    for part, (page, title, headings) in enumerate(TABLES):
        with (
            contextlib.redirect_stdout(io.StringIO()) as text,
            table(title, "descriptor", *headings) as row,
        ):
            for name, cells in rows.items():
                row(f"`{name}`", *cells[part])
        print(text.getvalue())
        if not descriptors:
            before, _, after = re.split("<!-- measured -->|<!-- end -->", page.read_text())
            page.write_text(f"{before}<!-- measured -->\n{text.getvalue()}\n<!-- end -->{after}")
    with table("Targets", "descriptor", "figure", "measured") as row:
        for name, (*_, judged) in rows.items():
            for figure in judged.items():
                row(f"`{name}`", *figure)
    exit_on_misses()


if __name__ == "__main__":
    main()
