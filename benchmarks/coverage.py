"""How many classes of a skewed Corel-10K `Index.sample` covers, beside a random sample."""

import click
import numpy as np
import pandas as pd

import cbir_dist
from benchmarks.corel import collection
from benchmarks.harness import CORES, exit_on_misses, fresh, hardware, table, target
from cbir_dist.cluster import Cluster

SIZES = (50, 100, 200)
RANDOM_SAMPLES = 1000


def skewed(classes, seed):
    """Rows of a long tail: ten classes keep their 100 images, and the other ninety keep 5 each."""
    large = np.random.default_rng(seed).permutation(100)[:10]
    return np.concatenate(
        [np.flatnonzero(classes == c)[: 100 if c in large else 5] for c in range(100)]
    )


@click.command(help=__doc__)
@click.option("--descriptor", default="hybrid")
@click.option("--skews", default=5, help="Choices of the large classes, to average over.")
def main(descriptor, skews):
    print(hardware())
    paths, classes = collection("corel10k")
    random, found = np.random.default_rng(0), {size: [] for size in SIZES}
    with Cluster(workers=CORES).connect() as client:
        for seed in range(skews):
            rows, location = skewed(classes, seed), fresh("coverage")
            frame = pd.DataFrame(
                {"path": [str(paths[row]) for row in rows], "label": classes[rows]}
            )
            cbir_dist.build(frame, location, descriptor=descriptor, client=client, progress=False)
            index = cbir_dist.open_index(location, client=client)
            for size in SIZES:
                found[size].append(len({row["label"] for row in index.sample(size)}))
    title = f"Classes covered, of 100, among {len(rows):,} images ({descriptor})"
    with table(
        title, "sample", "`cbir sample`: mean (range)", "random: mean ± s.d.", "gain"
    ) as row:
        for size, ours in found.items():
            draws = [random.choice(classes[rows], size, False) for _ in range(RANDOM_SAMPLES)]
            chance = [len(set(draw)) for draw in draws]
            gain = np.mean(ours) - np.mean(chance)
            row(
                size,
                f"{np.mean(ours):.1f} ({min(ours)}–{max(ours)})",
                f"{np.mean(chance):.1f} ± {np.std(chance):.1f}",
                target(gain, at_least=1) if size == max(SIZES) else gain,
            )
    exit_on_misses()


if __name__ == "__main__":
    main()
