"""The settings of `cdh` on Corel-10K, and the sweeps of its paper's Tables 1 to 4.

Precision is P@12 with the query counted. Takes about five minutes of one core.
"""

import io
from dataclasses import replace
from functools import cache
from itertools import cycle

import numpy as np
from PIL import Image

from benchmarks.corel import collection, decoded, nearest, precisions
from benchmarks.harness import table
from cbir_dist.descriptors.cdh import Cdh
from cbir_dist.images.resize import resize_to_area
from tests.descriptors.ranking import describe, fit

K, EVERY = 12, 5
SETTINGS = {
    "default": {},
    "`keep=459`": {"keep": 459},
    "`keep=242`": {"keep": 242},
    "`floor=0`": {"floor": 0},
    "`wrap_hue=false`": {"wrap_hue": False},
    "`area=24000`": {"area": 24_000},
    "`space=lab`": {"space": "lab"},
    "as the paper": {"keep": 242, "floor": 0, "wrap_hue": False, "area": 24_000},
}
TEXTURES = (8, 16, 24, 32, 64, 128, 256)
ORIENTATIONS = (6, 12, 18, 24, 30, 36)
# The paper gives only the products, but for 15x5x5.
COLOURS = (
    *("8x3x3", "10x3x3", "12x3x3", "8x4x4", "10x4x4", "12x4x4"),
    *("15x4x4", "12x5x5", "14x5x5", "15x5x5", "15x6x6"),
)


def half_size_copy(pixels):
    """With Pillow's defaults: bicubic, and JPEG quality 75."""
    image, saved = Image.fromarray(pixels), io.BytesIO()
    image.resize((image.width // 2, image.height // 2)).save(saved, "JPEG")
    return np.array(Image.open(saved))


def settings(images, classes):
    copies = [half_size_copy(pixels) for pixels in images[::EVERY]]
    described = cache(lambda cdh: (describe(cdh, images), describe(cdh, copies)))
    headings = ("columns", "Corel-10K", "odd classes", "Corel-5K", "half-size copy first")
    with table("Settings", "setting", *headings) as row:
        for title, parameters in SETTINGS.items():
            descriptor = Cdh(**parameters)
            features, queries = described(replace(descriptor, keep=None))
            whole = precisions(descriptor, features, classes, K)
            half = precisions(descriptor, features[classes < 50], classes[classes < 50], K)
            first = nearest(descriptor, queries, features, 1)[:, 0]
            found = 100 * (first == np.arange(len(images))[::EVERY])
            shares = whole, whole[classes % 2 == 1], half, found
            row(title, fit(descriptor, features).dimensions, *(f"{s.mean():.1f}" for s in shares))


def sweeps(images, classes, space):
    default = Cdh(space)
    images = [resize_to_area(pixels, default.area) for pixels in images]

    def halves(descriptor):
        """The histograms of Eq. 7 and 8, and of Eq. 9 and 10. They share no level."""
        features = np.array([descriptor.histograms(pixels) for pixels in images])
        return np.hsplit(features, [sum(descriptor.widths[:2])])

    def precision(*parts):
        return f"{precisions(default, np.hstack(parts), classes, K, EVERY).mean():.1f}"

    usual_colours, usual_edges = halves(default)
    by_colour, by_orientation = {}, {}
    for texture in TEXTURES:
        textured = replace(default, texture_levels=texture, edge_texture_levels=texture)
        for colour, orientation in zip(COLOURS, cycle(ORIENTATIONS)):
            varied = replace(textured, colour_levels=colour, orientation_levels=orientation)
            colours, edges = halves(varied)
            by_colour[texture, colour] = precision(colours, usual_edges)
            if (texture, orientation) not in by_orientation:
                by_orientation[texture, orientation] = precision(usual_colours, edges)

    grids = ("colour", COLOURS, by_colour), ("orientation", ORIENTATIONS, by_orientation)
    for name, columns, cells in grids:
        with table(f"`{space}`: texture and {name} levels", "texture", *columns) as row:
            for texture in TEXTURES:
                row(texture, *(cells[texture, column] for column in columns))


def main():
    paths, classes = collection("corel10k")
    images = decoded(paths, Cdh())
    settings(images, classes)
    chosen = np.flatnonzero(classes % 4 == 0)
    for space in ("hsv", "lab"):
        sweeps([images[i] for i in chosen], classes[chosen], space)


if __name__ == "__main__":
    main()
