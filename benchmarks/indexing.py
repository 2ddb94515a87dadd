"""`cbir index` as a whole process, beside the peers on the same files and cores.

CBIR_PEER_PYTHON names an interpreter that has imagededup and ImageHash.
"""

import json
import os
import sys
import time
from functools import partial
from pathlib import Path

import click

from benchmarks.harness import CBIR, CORES, data_folder, fresh, run, side_by_side, table
from benchmarks.inputs import collection

PEERS = Path(__file__).parent / "peers"
#: About a minute's work for imagededup's pHash.
COUNTS = {"thumbnails": 100_000, "photos": 50_000, "camera": 1_000}


def ours(folder, *options, workers=CORES):
    """Images a second."""
    command = *CBIR, "index", folder, "--to", fresh("index"), "--workers", workers, "--json"
    start = time.perf_counter()
    report = json.loads(run(*command, *options))
    return report["total"] / (time.perf_counter() - start)


def rate(*command):
    """Images a second of a script that prints how many it did."""
    start = time.perf_counter()
    return int(run(*command).split()[-1]) / (time.perf_counter() - start)


def peer(name, folder):
    return rate(os.environ["CBIR_PEER_PYTHON"], PEERS / "hashes_and_cnn.py", name, folder, CORES)


def plain_dask(folder):
    return rate(sys.executable, "-m", "benchmarks.peers.plain_dask", folder, fresh("plain"), CORES)


def races():
    """For each input: our run, and each rival's with the ratio that we aim for."""
    corel = data_folder() / "corel10k"
    yield (
        "corel",
        partial(ours, corel, "--descriptor", "cdh"),
        {"plain Dask and scikit-image, against `cdh`": (partial(plain_dask, corel), 4)},
    )
    photos = collection("photos", COUNTS["photos"])
    few = collection("photos", 5_000)
    yield (
        "photos",
        partial(ours, photos),
        {
            "imagededup pHash": (partial(peer, "imagededup_phash", photos), 2),
            "bare ImageHash pHash loop": (partial(peer, "imagehash_loop", photos), 1),
            "imagededup CNN (on 5,000)": (partial(peer, "imagededup_cnn", few), 20),
            "plain Dask and scikit-image (on 5,000)": (partial(plain_dask, few), 10),
            "cbir-dist with 1 worker": (partial(ours, photos, workers=1), 1.8),
        },
    )
    thumbnails = collection("thumbnails", COUNTS["thumbnails"])
    yield (
        "thumbnails",
        partial(ours, thumbnails),
        {"imagededup pHash": (partial(peer, "imagededup_phash", thumbnails), 1)},
    )
    camera = collection("camera", COUNTS["camera"])
    floor = partial(rate, sys.executable, PEERS / "decode_only.py", camera, CORES)
    yield (
        "camera",
        partial(ours, camera),
        {
            "imagededup pHash": (partial(peer, "imagededup_phash", camera), 4),
            "reading and decoding alone": (floor, 1 / 1.25),
        },
    )


@click.command(help=__doc__)
@click.option("--rounds", default=3)
@click.option("--only", multiple=True, type=click.Choice(["corel", *COUNTS]))
def main(rounds, only):
    if "CBIR_PEER_PYTHON" not in os.environ and set(only) != {"corel"}:
        sys.exit("Set CBIR_PEER_PYTHON, or give --only corel.")
    for descriptor in ("cdh", "fusion"):  # kernels compile once for each installation
        ours(data_folder() / "corel1k", "--descriptor", descriptor)
    headings = "input", "against", "theirs", "ours", "ratio", "target"
    with table("Indexing, images a second", *headings) as row:
        for name, our_run, rivals in races():
            if only and name not in only:
                continue
            rates = side_by_side(rounds, ours=our_run, **{n: r for n, (r, _) in rivals.items()})
            for rival, (_, target) in rivals.items():
                ratio = rates["ours"].median / rates[rival].median
                row(name, rival, rates[rival], rates["ours"], ratio, target)


if __name__ == "__main__":
    main()
