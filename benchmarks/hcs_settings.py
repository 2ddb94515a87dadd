"""What the index keeps of `hcs` against the literal Eq. 27, on Corel-1000.

The query counts among its results. The whole measurements of 256 layers take 4.2 GB of memory.
"""

from dataclasses import replace

import numpy as np

from benchmarks.corel import collection, decoded
from benchmarks.harness import table
from cbir_dist.descriptors.hcs import Hcs3, Hcs4
from cbir_dist.descriptors.hcs.measurements import layer_measurements, literal_similarities
from tests.descriptors.ranking import describe, feature_distances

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


def main():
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


if __name__ == "__main__":
    main()
