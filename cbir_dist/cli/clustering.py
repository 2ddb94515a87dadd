"""`cbir clusters` and `cbir sample`."""

from typing import Any

import click

import cbir_dist
from cbir_dist.cli.options import cluster_options, index_argument, snapshot_option, using_option
from cbir_dist.cli.output import say
from cbir_dist.cli.rows import Output, row_options


@click.command(short_help="Sort the images into clusters of similar ones.")
@index_argument
@click.option("-k", type=int, metavar="N", help="The number of clusters. [default: up to 100]")
@row_options("clusters", "path", "cluster", "distance", "id")
@using_option
@snapshot_option
@cluster_options
def clusters(index: str, k: int | None, where: str | None, output: Output, **options: Any) -> None:
    """Sort the images into clusters of similar ones, the largest first."""
    with cbir_dist.open_index(index, **options) as opened:
        output.write(opened.clusters(k, where=where), ["cluster", "distance", "path"])


@click.command()
@index_argument
@click.option("-n", type=int, required=True, metavar="N", help="The number of images.")
@row_options("samples", "path", "cluster_size", "id")
@using_option
@snapshot_option
@cluster_options
def sample(index: str, n: int, where: str | None, output: Output, **options: Any) -> None:
    """Choose N images that cover the collection's variety."""
    with cbir_dist.open_index(index, **options) as opened:
        chosen = opened.sample(n, where=where)
    output.write(chosen, ["cluster_size", "path"])
    if len(chosen) < n:
        say(f"There are only {len(chosen):,} distinct images.")
