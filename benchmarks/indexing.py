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

from benchmarks.harness import (
    CBIR,
    CORES,
    data_folder,
    exit_on_misses,
    fresh,
    run,
    seconds,
    side_by_side,
    table,
    target,
)
from benchmarks.inputs import collection

PEERS = Path(__file__).parent / "peers"
#: About a minute's work for imagededup's pHash.
COUNTS = {"thumbnails": 100_000, "photos": 50_000, "camera": 500}
#: About a minute's work for us, where no slower peer takes part.
LONG_COUNTS = {"photos": 100_000, "camera": 2_500}


def ours(folder, descriptor="fusion", workers=CORES):
    """Images a second."""
    command = *CBIR, "index", folder, "--to", fresh("index"), "--workers", workers, "--json"
    start = time.perf_counter()
    report = json.loads(run(*command, "--descriptor", descriptor))
    return report["total"] / (time.perf_counter() - start)


def rate(*command):
    """Images a second of a script that prints how many it did."""
    start = time.perf_counter()
    return int(run(*command).split()[-1]) / (time.perf_counter() - start)


def peer(name, folder, cores=CORES):
    return rate(os.environ["CBIR_PEER_PYTHON"], PEERS / "hashes_and_cnn.py", name, folder, cores)


def cnn(folder):
    """Without its start-up, which is a fifth of a short run and nothing in one as long as ours."""
    script = os.environ["CBIR_PEER_PYTHON"], PEERS / "hashes_and_cnn.py"
    return float(run(*script, "imagededup_cnn", folder, CORES).split()[-2])


def plain_dask(folder):
    return rate(sys.executable, "-m", "benchmarks.peers.plain_dask", folder, fresh("plain"), CORES)


def corel():
    """Each race is a run, and each rival's with the ratio that we aim for."""
    folder = data_folder() / "corel10k"
    rivals = {"plain Dask and scikit-image, against `cdh`": (partial(plain_dask, folder), 4)}
    yield "Corel-10K", partial(ours, folder, "cdh"), rivals


def photos():
    folder, few = collection("photos", COUNTS["photos"]), collection("photos", 5_000)
    rivals = {
        "imagededup pHash": (partial(peer, "imagededup_phash", folder), 2),
        "bare ImageHash pHash loop": (partial(peer, "imagehash_loop", folder), 1),
        "imagededup CNN (on 5,000, less start-up)": (partial(cnn, few), 20),
        "plain Dask and scikit-image (on 5,000)": (partial(plain_dask, few), 10),
    }
    yield folder.name, partial(ours, folder), rivals


def workers():
    folder = collection("photos", LONG_COUNTS["photos"])
    alone = partial(ours, folder, workers=1)
    yield folder.name, partial(ours, folder), {"cbir-dist with 1 worker": (alone, 1.8)}
    # What a second core gives here to a loop with nothing to share.
    loop = partial(peer, "imagehash_loop", collection("photos", 10_000))
    yield "control: the ImageHash loop", loop, {"itself on 1 core": (partial(loop, 1), None)}


def thumbnails():
    folder = collection("thumbnails", COUNTS["thumbnails"])
    rivals = {"imagededup pHash": (partial(peer, "imagededup_phash", folder), 1)}
    yield folder.name, partial(ours, folder), rivals


def camera():
    folder = collection("camera", COUNTS["camera"])
    rivals = {"imagededup pHash": (partial(peer, "imagededup_phash", folder), 4)}
    yield folder.name, partial(ours, folder), rivals
    folder = collection("camera", LONG_COUNTS["camera"])
    floor = partial(rate, sys.executable, PEERS / "decode_only.py", folder, CORES)
    yield folder.name, partial(ours, folder), {"reading and decoding alone": (floor, 1 / 1.25)}


def hybrid():
    folder, few = collection("photos", COUNTS["photos"]), collection("photos", 5_000)
    rivals = {
        "imagededup CNN (on 5,000, less start-up)": (partial(cnn, few), 5),
        "`fusion`": (partial(ours, folder), None),
    }
    yield f"{folder.name}, with `hybrid`", partial(ours, folder, "hybrid"), rivals
    folder = collection("camera", COUNTS["camera"])
    rivals = {"`fusion`": (partial(ours, folder), 1 / 1.15)}
    yield f"{folder.name}, with `hybrid`", partial(ours, folder, "hybrid"), rivals


def first_query():
    """`cbir query` as a whole process, which for `hybrid` includes loading the network."""
    folder, queries = data_folder() / "corel1k", {}
    for descriptor in ("hybrid", "fusion"):
        run(*CBIR, "index", folder, "--to", index := fresh(descriptor), "--descriptor", descriptor)
        queries[descriptor] = partial(seconds, run, *CBIR, "query", index, next(folder.glob("*/*")))
        queries[descriptor]()
    with table(
        "`cbir query` on Corel-1000, seconds", *map("`{}`".format, queries), "target"
    ) as row:
        times = side_by_side(7, **queries)
        row(*times.values(), target(times["hybrid"].median, at_most=1.2))


RACES = {races.__name__: races for races in (photos, workers, thumbnails, camera, hybrid, corel)}


@click.command(help=__doc__)
@click.option("--rounds", default=3)
@click.option("--only", multiple=True, type=click.Choice(list(RACES)), default=list(RACES)[:-1])
def main(rounds, only):
    if "CBIR_PEER_PYTHON" not in os.environ and set(only) != {"corel"}:
        sys.exit("Set CBIR_PEER_PYTHON, or give --only corel.")
    for descriptor in ("cdh", "fusion", "hybrid"):  # kernels compile once for each installation
        ours(data_folder() / "corel1k", descriptor)
    headings = "input", "against", "theirs", "ours", "ratio"
    with table("Indexing, images a second", *headings) as row:
        for name, our_run, rivals in (race for kind in only for race in RACES[kind]()):
            rates = side_by_side(rounds, ours=our_run, **{n: r for n, (r, _) in rivals.items()})
            for rival, (_, least) in rivals.items():
                ratio = rates["ours"].median / rates[rival].median
                judged = target(ratio, at_least=least) if least else ratio
                row(name, rival, rates[rival], rates["ours"], judged)
    if "hybrid" in only:
        first_query()
    exit_on_misses()


if __name__ == "__main__":
    main()
