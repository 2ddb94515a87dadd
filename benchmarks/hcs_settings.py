"""Ways to compare `hcs` features: the literal Eq. 27, what the index keeps, and `dimensions=64`.

The query counts among its results. The whole measurements of 256 layers take 4.2 GB of memory.
"""

from dataclasses import replace
from functools import partial

import click
import numpy as np

import cbir_dist
from benchmarks.corel import collection, decoded, precisions
from benchmarks.harness import (
    data_folder,
    exit_on_misses,
    fresh,
    seconds,
    side_by_side,
    table,
    target,
)
from benchmarks.vectors import Derived
from cbir_dist.descriptors.hcs import Hcs1, Hcs2, Hcs3, Hcs4
from cbir_dist.descriptors.hcs.measurements import layer_measurements, literal_similarities
from tests.descriptors.ranking import describe, feature_distances

DIMENSIONS = 64
#: The published P@20 on Corel-1000, which `dimensions` must reach.
TARGETS = {Hcs2: 78.4, Hcs3: 76.2, Hcs4: 80.1}
LITERAL = "colour alone, Eq. 27 on whole measurements"
#: Whole measurements are slow to compare, so only every so many of them are queries.
EVERY = 5
SETTINGS = {
    "colour alone, one norm a layer": {"sglcm_weight": 0},
    "colour, SGLCM and GLCM (`glcm_weight=0.2`)": {"glcm_weight": 0.2},
}


def literal_distances(descriptor, images):
    phi = descriptor.create_assets()["phi"]
    _, layers, width = phi.shape
    measured = np.fromiter(
        (layer_measurements(pixels, phi) for pixels in images),
        (np.float32, (layers, width, width)),
        len(images),
    )
    return -literal_similarities(measured[::EVERY], measured)


def literal():
    paths, classes = collection("corel1k")
    images = decoded(paths, Hcs4())
    cells = {title: [] for title in (LITERAL, *SETTINGS)}
    for descriptor in (Hcs3(), Hcs4()):
        features = describe(descriptor, images)
        distances = {LITERAL: literal_distances(descriptor, images)}
        for title, weights in SETTINGS.items():
            distances[title] = feature_distances(replace(descriptor, **weights), features, features)
        for title, matrix in distances.items():
            asked = classes[::EVERY] if title == LITERAL else classes
            correct = classes[np.argsort(matrix, axis=1)] == asked[:, None]
            # Classes have 100 images, so precision and recall at 100 are the same.
            scores = (100 * correct[:, :k].mean() for k in (20, 100))
            cells[title].append("{:.1f} / {:.1f}".format(*scores))
    with table("P@20 / recall at 100, in %", "features", "72 layers", "256 layers") as row:
        for title, pair in cells.items():
            row(title, *pair)


def projected():
    cells = {kind: [] for kind in (Hcs1, Hcs2, Hcs3, Hcs4)}
    for name, k in (("corel1k", 20), ("corel10k", 12)):
        paths, classes = collection(name)
        order = np.random.default_rng(0).permutation(len(paths))  # the fit takes the first rows
        images, classes = decoded([paths[i] for i in order], Hcs4()), classes[order]
        # The columns of `hcs-1` and `hcs-2` are the first of `hcs-3` and `hcs-4`.
        widest = {kind.layers: describe(kind(), images) for kind in (Hcs3, Hcs4)}
        for kind, row in cells.items():
            features = widest[kind.layers][:, : sum(kind().parts(kind().create_assets()).values())]
            scores = precisions(kind(dimensions=DIMENSIONS), features, classes, k)
            if name == "corel10k":
                row += [scores[classes % 2 == odd].mean() for odd in (0, 1)]
            else:
                score = scores.mean()
                row.append(target(score, at_least=TARGETS[kind]) if kind in TARGETS else score)
    headings = "model", "Corel-1000 P@20", "Corel-10K P@12, even classes", "odd classes"
    with table(f"With `dimensions={DIMENSIONS}`, in %", *headings) as row:
        for kind, scores in cells.items():
            row(f"`{kind.name}`", *scores)


def queries(count=1_000_000):
    location, times = fresh("corel10k-hcs-4"), {}
    try:  # `Derived` updates the index that it finds there, which keeps the parameter
        options = {"descriptor": "hcs-4", "params": {"dimensions": DIMENSIONS}, "progress": False}
        cbir_dist.build(data_folder() / "corel10k", location, **options)
        for derived in map(Derived, ("hcs-4", "fusion")):
            index = cbir_dist.open_index(derived.write_index(derived.blocks(count)))
            index.search(derived.vectors(20, count + 1), 1000)
            search = partial(seconds, index.search, derived.vectors(1, count + 2), 12)
            name = f"`{derived.view.descriptor.name}`, {derived.view.model.dimensions} dimensions"
            times[name] = side_by_side(25, s=search)["s"].map((1e3).__mul__)
    finally:
        fresh(location.name)
        fresh("derived")
    with table(f"One query of {count:,}, ms", *times) as row:
        row(*times.values())


PARTS = {part.__name__: part for part in (literal, projected, queries)}


@click.command(help=__doc__)
@click.option("--only", multiple=True, type=click.Choice(list(PARTS)), default=list(PARTS))
def main(only):
    for name in only:
        PARTS[name]()
    exit_on_misses()


if __name__ == "__main__":
    main()
