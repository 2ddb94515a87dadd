"""Precision and recall of `find_duplicates` beside imagededup's pHash, and its time at scale.

python -m benchmarks.duplicates                    # edited copies mixed into Corel-10K
python -m benchmarks.duplicates --rows 1000000     # the same among distractors, timed

CBIR_PEER_PYTHON names an interpreter that has imagededup.
"""

import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from itertools import combinations
from pathlib import Path

import click
import numpy as np
from PIL import Image

import cbir_dist
from benchmarks.harness import CORES, data_folder, table
from benchmarks.usage import usage
from cbir_dist.analysis.duplicates import DEFAULT_THRESHOLD, find_duplicates, graph
from cbir_dist.analysis.duplicates.candidates import Keyed, entries_of
from cbir_dist.analysis.duplicates.collection import Collection
from cbir_dist.analysis.duplicates.passes import search_shards
from cbir_dist.analysis.duplicates.signature_keys import keys_of
from cbir_dist.attributes.signature import SIGNATURE_BYTES, signature
from cbir_dist.cluster import Cluster
from cbir_dist.cluster.shuffle import joined
from cbir_dist.store import Store, View
from tests.duplicates.samples import EDITS, view_of

PHASH = """
import json, sys
from imagededup.methods import PHash
hasher = PHash(verbose=False)
print(json.dumps([int(hasher.encode_image(path), 16) for path in json.load(sys.stdin)]))
"""
PHASH_BITS = 10  # imagededup's default distance


class Mixture:
    """Corel-10K and six edited copies of every tenth photo. A family is a photo and its copies."""

    def __init__(self, client, data, scratch):
        self.photos = sorted((data / "corel10k").glob("*/*"))
        (scratch / "copies").mkdir()
        family = {photo: number for number, photo in enumerate(self.photos)}
        edit = dict.fromkeys(self.photos, "")
        for number, photo in list(enumerate(self.photos))[::10]:
            image = Image.open(photo).convert("RGB")
            for name, change in EDITS.items():
                copy = scratch / "copies" / f"{number}-{name}.jpg"
                change(image).save(copy, quality=75)
                family[copy], edit[copy] = family[photo], name
        self.view = indexed(client, [data / "corel10k", scratch / "copies"], scratch / "mixture")
        self.paths = paths_of(self.view)
        self.family = [family[path] for path in self.paths]
        self.edit = [edit[path] for path in self.paths]
        self.true = pairs_sharing(self.family, range(len(self.paths)))

    def score(self, found, parity=(0, 1)):
        """Precision and recall over the pairs whose first photo's class has this parity."""

        def part(pairs):
            return {p for p in pairs if min(self.family[i] for i in p) // 100 % 2 in parity}

        right = len(part(found & self.true))
        return f"{right / len(part(found)):.2%} | {right / len(part(self.true)):.2%}"

    def recall_by_edit(self, found):
        """The share of copies that are paired with their original."""

        def count(pairs):
            edits = [(self.edit[a], self.edit[b]) for a, b in pairs]
            return Counter(max(pair) for pair in edits if "" in pair)

        right, wanted = count(found & self.true), count(self.true)
        return " | ".join(f"{right[name] / wanted[name]:.1%}" for name in EDITS)


def indexed(client, sources, index):
    cbir_dist.build(sources, index, descriptor="fusion", client=client, progress=False)
    return View.open(Store.at(index))


def paths_of(view):
    return [
        Path(os.fsdecode(p)) for part in view.partitions for p in part.table()["path"].to_pylist()
    ]


def pairs_sharing(labels, rows):
    members = {}
    for label, row in zip(labels, rows, strict=True):
        members.setdefault(label, []).append(row)
    return {pair for group in members.values() for pair in combinations(sorted(group), 2)}


def groups_of(client, view, threshold=DEFAULT_THRESHOLD):
    """Groups do not depend on `spare`, and with "all" no pixels are compared."""
    return find_duplicates(client, view, threshold=threshold, spare="all")


def pairs_of(groups):
    return pairs_sharing(groups["group"].to_pylist(), groups["id"].to_pylist())


def phash_pairs(paths):
    listing = json.dumps(list(map(str, paths))).encode()
    output = subprocess.check_output([os.environ["CBIR_PEER_PYTHON"], "-c", PHASH], input=listing)
    hashes = np.array(json.loads(output.splitlines()[-1]), np.uint64)
    return {
        (row, row + 1 + int(offset))
        for row, bits in enumerate(hashes)
        for offset in np.flatnonzero(np.bitwise_count(hashes[row + 1 :] ^ bits) <= PHASH_BITS)
    }


def print_table(title, heading, rows):
    with table(title, *heading.split(" | ")) as row:
        for cells in rows:
            row(cells)


def accuracy(client, mixture, data, scratch):
    methods = {
        f"threshold {threshold}": pairs_of(groups_of(client, mixture.view, threshold))
        for threshold in (DEFAULT_THRESHOLD, 0.1, 0.18, 0.2, 0.24, 0.3)
    }
    (scratch / "recoloured").mkdir()
    for path in (data / "corel1k" / "dinosaurs").iterdir():
        red, green, blue = Image.open(path).split()
        Image.merge("RGB", (green, blue, red)).save(scratch / "recoloured" / f"{path.stem}.png")
    view = indexed(client, [data / "corel1k" / "dinosaurs", scratch / "recoloured"], scratch / "d")
    default, paths = next(iter(methods)), paths_of(view)
    dinosaurs = {default: pairs_of(groups_of(client, view))}
    if os.environ.get("CBIR_PEER_PYTHON"):
        methods["pHash"], dinosaurs["pHash"] = phash_pairs(mixture.paths), phash_pairs(paths)
    else:
        print("CBIR_PEER_PYTHON is not set, so imagededup's pHash is left out.")
    print_table(
        "Pairs found",
        "method | even: precision | recall | odd: precision | recall | all: precision | recall",
        [
            " | ".join([name, *(mixture.score(found, p) for p in ((0,), (1,), (0, 1)))])
            for name, found in methods.items()
        ],
    )
    print_table(
        "Copies paired with their original",
        " | ".join(["recall by edit", *EDITS]),
        [f"{name} | {mixture.recall_by_edit(methods[name])}" for name in dinosaurs],
    )
    print_table(
        "Dinosaurs",
        "false pairs | of two original dinosaurs | of one in two colours",
        [
            f"{name} | {sum(paths[a].suffix == paths[b].suffix == '.jpg' for a, b in found)}"
            f" | {sum(paths[a].stem == paths[b].stem for a, b in found)}"
            for name, found in dinosaurs.items()
        ],
    )
    false = Counter(
        " and ".join(sorted("/".join(mixture.photos[mixture.family[i]].parts[-2:]) for i in pair))
        for pair in methods[default] - mixture.true
    )
    print_table(
        "False pairs",
        "photos behind the false pairs | pairs",
        [f"{k} | {n}" for k, n in sorted(false.items())],
    )


def distractors(photos, count):
    """Signatures of parts of the photos, too small to be copies of the whole, in varied colours."""
    random, result = np.random.default_rng(0), np.empty((count, SIGNATURE_BYTES), np.uint8)
    for number, photo in enumerate(photos):
        pixels = np.array(Image.open(photo).convert("RGB"))
        for row in range(number, count, len(photos)):
            height, width = (pixels.shape[:2] * random.uniform(0.3, 0.7, 2)).astype(int)
            top, left = random.integers((len(pixels) - height, pixels.shape[1] - width))
            part = pixels[top : top + height, left : left + width]
            result[row] = signature(part.take(random.permutation(3), axis=2))
    return result


def candidate_pairs(client, keys, shards):
    rows = np.array_split(np.random.default_rng(0).permutation(len(keys)), shards)
    parts = client.scatter([Keyed.of(keys[part], part, part) for part in rows], hash=False)
    found = joined(client.gather(search_shards(client, parts, len(client.nthreads()))))
    own, others = entries_of(found.table)
    return np.unique(np.sort(np.column_stack([found.rows[own], others])), axis=0)


def at_scale(client, mixture, rows, scratch, repeats, shards):
    own = Collection.of(mixture.view, None).signatures(np.arange(len(mixture.paths)))
    signatures = np.concatenate([own, distractors(mixture.photos, max(rows - len(own), 0))])
    if shards:
        graph.ROWS_PER_SHARD = math.ceil(len(signatures) / shards)
    shards = math.ceil(len(signatures) / graph.ROWS_PER_SHARD)
    groups = timed(client, view_of(scratch / "large", signatures), repeats)
    found = pairs_of(groups.filter(groups["id"].to_numpy() < len(own)))
    pairs = candidate_pairs(client, keys_of(signatures), shards)
    inside = pairs[pairs[:, 1] < len(own)].tolist()
    reached = {row for a, b in inside if mixture.family[a] == mixture.family[b] for row in (a, b)}
    copies = {row for row, edit in enumerate(mixture.edit) if edit}
    print_table(
        "Among distractors",
        "images | candidate pairs | copies with a true candidate | precision | recall",
        [
            f"{len(signatures):,} | {len(pairs):,} | {len(reached & copies) / len(copies):.2%}"
            f" | {mixture.score(found)}"
        ],
    )


def cpu_seconds(client):
    return sum(worker.cpu for worker in client.run(usage).values())


def timed(client, view, repeats):
    seconds, cpu = [], []
    for _ in range(repeats):
        started, spent = time.perf_counter(), cpu_seconds(client)
        groups = groups_of(client, view)
        seconds.append(time.perf_counter() - started)
        cpu.append(cpu_seconds(client) - spent)
    print_table(
        "Time",
        "images | in groups | seconds: median (range) | workers' CPU seconds | a worker's peak MB",
        [
            f"{view.snapshot.images:,} | {len(groups):,} | {statistics.median(seconds):.1f}"
            f" ({min(seconds):.1f} to {max(seconds):.1f}) | {statistics.median(cpu):.1f}"
            f" | {max(worker.peak for worker in client.run(usage).values()):.0f}"
        ],
    )
    return groups


@click.command(help=__doc__)
@click.option("--rows", default=0, help="Add distractors up to this many images.")
@click.option("--shards", type=int, help="Search as a larger collection is searched.")
@click.option("--repeats", default=3)
@click.option("--workers", default=CORES)
def main(rows, shards, repeats, workers):
    with Cluster(workers=workers).connect() as client, tempfile.TemporaryDirectory() as tmp:
        client.wait_for_workers(workers)
        data, scratch = data_folder(), Path(tmp)
        mixture = Mixture(client, data, scratch)
        if not rows:
            accuracy(client, mixture, data, scratch)
        at_scale(client, mixture, rows, scratch, repeats, shards)


if __name__ == "__main__":
    main()
