"""`cbir query` and `cbir evaluate`."""

from __future__ import annotations

import os
from dataclasses import asdict
from typing import Any

import click

from cbir_dist.cli.options import (
    cluster_options,
    html_option,
    index_argument,
    json_option,
    open_index,
    snapshot_option,
    using_option,
    where_option,
)
from cbir_dist.cli.output import print_json, print_table, save, say
from cbir_dist.cli.rows import Output, row_options

_k_option = click.option("-k", default=12, show_default=True, help="Results for each query.")
_expand_option = click.option(
    "--expand", is_flag=True, help="Search again with the mean of the query and its first results."
)


def _region(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    try:
        left, top, right, bottom = map(int, text.replace(",", " ").split())
    except ValueError:
        raise click.BadParameter("give four whole numbers, such as 0,0,640,480.") from None
    return left, top, right, bottom


@click.command()
@index_argument
@click.argument("images", metavar="[IMAGE]...", nargs=-1)
@click.option("--text", multiple=True, metavar="WORDS", help="Search for these words. Repeatable.")
@_k_option
@click.option("--from", "listed", metavar="FILE", help="A text, CSV or Parquet list of queries.")
@click.option("--indexed", is_flag=True, help="The images are in the index: do not read them.")
@click.option("--by-key", multiple=True, metavar="VALUE", help="Query with the image of this key.")
@click.option("--under", metavar="PREFIX", help="Search only below this folder.")
@click.option("--max-distance", type=float, help="Return nothing farther than this.")
@click.option("--recall", type=float, help="Search approximately, with this recall, such as 0.95.")
@click.option("--group-by", metavar="COLUMN", help="Return the best hit of each of k groups.")
@click.option("--exclude-self", is_flag=True, help="Leave the query's own file out.")
@click.option("--region", callback=_region, metavar="L,T,R,B", help="Use only these pixels.")
@click.option("--like", multiple=True, metavar="IMAGE", help="Move towards this image.")
@click.option("--unlike", multiple=True, metavar="IMAGE", help="Move away from this image.")
@_expand_option
@row_options("hits", "query", "rank", "path", "distance")
@using_option
@snapshot_option
@cluster_options
def query(
    index: str,
    images: tuple[str, ...],
    text: tuple[str, ...],
    listed: str | None,
    indexed: bool,
    by_key: tuple[str, ...],
    output: Output,
    **options: Any,
) -> None:
    """Find the images that look like each IMAGE, or match words."""
    has_images = images or listed or by_key
    if not has_images and (not text or options["region"]):
        raise click.UsageError(
            "Give an IMAGE after the INDEX, a list of them with --from, or words with --text."
        )
    given: Any = [*images, *(_listed_images(listed, options["storage_options"]) if listed else ())]
    using = options["using"]
    with open_index(index, options) as opened:
        if indexed:
            given = opened.find(given)
            options.update({name: opened.find(options[name]) for name in ("like", "unlike")})
        given = [*given, *opened.find(key=by_key or None)]
        options.update(text=text or None, using=using, skip_bad=len(given) > 1)
        results = opened.query(given if has_images else None, **options)
    several = max(len(given), len(text)) > 1
    output.write(results, ["query"] * several + ["rank", "distance", "path"])
    for reason in results.failed.values():
        say(f"Error: {reason}")
    if results.failed:
        raise click.exceptions.Exit(1)
    if not results:
        say("No image matches.")


@click.command()
@index_argument
@click.option(
    "--labels",
    "--label",
    "labels",
    default="folder",
    show_default=True,
    metavar="folder|COLUMN|FILE",
    help="Each image's folder name, a metadata column, or a table of path and label.",
)
@where_option
@_k_option
@click.option("--count-query", is_flag=True, help="Count each image among its own results.")
@_expand_option
@click.option("--max-queries", default=10_000, show_default=True, help="Sample at most so many.")
@json_option
@html_option("Also write charts to one self-contained page.")
@using_option
@snapshot_option
@cluster_options
def evaluate(index: str, as_json: bool, html: str | None, **options: Any) -> None:
    """Measure precision, recall, F and mAP on labelled images."""
    with open_index(index, options) as opened:
        result = opened.evaluate(progress=True, **options)
    if as_json:
        print_json([result.to_dict()])
    else:
        rows = [*result.classes.items(), ("(all)", result)]
        records = [{"class": name} | asdict(scores) for name, scores in rows]
        print_table(records, ["class", "queries", "precision", "recall", "f", "map"])
        counted = "counted" if result.count_query else "left out"
        say(f"At {result.k} results, with mAP at {result.depth} and the query {counted}.")
    if result.unlabelled or result.unmatched:
        say(
            f"{result.unlabelled:,} indexed images have no label and count as wrong results; "
            f"{result.unmatched:,} labels name no indexed image."
        )
    if html:
        save(html, opened.evaluation_html(result).encode())


def _listed_images(location: str, storage_options: dict[str, Any]) -> list[str]:
    from cbir_dist.sources.catalogue import load_catalogue

    paths = load_catalogue(location, storage_options)["path"]
    return [os.fsdecode(path) for path in paths.to_pylist()]
