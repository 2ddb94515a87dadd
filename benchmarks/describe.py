"""CPU time to describe a decoded image on one core, and `cdh` against its plain reference."""

import time
from functools import partial

from benchmarks.corel import collection, decoded
from benchmarks.harness import hardware, side_by_side, table
from cbir_dist.descriptors.cdh import Cdh
from cbir_dist.descriptors.registry import get_descriptor
from tests.descriptors.cdh_reference import reference_cdh

DESCRIPTORS = ("hybrid", "fusion", "cdh", "hcs-1", "hcs-2", "hcs-3", "hcs-4")
COLLECTIONS = {"corel10k": "187x126", "corel1k": "384x256"}
IMAGES, ROUNDS = 50, 7


def sample(name):
    paths, _ = collection(name)
    return paths[:: len(paths) // IMAGES]


def nanoseconds_a_pixel(describe, images):
    describe(images[:1])  # compiled and warm
    start = time.thread_time_ns()
    describe(images)
    return (time.thread_time_ns() - start) / pixels_in(images)


def pixels_in(images):
    return sum(image[..., 0].size for image in images)


def one_by_one(function):
    return lambda images: [function(image) for image in images]


def every_descriptor():
    title = "Describing, resampling included; median (range)"
    with table(title, "descriptor", "original", "ms an image", "ns a decoded pixel") as row:
        for name in DESCRIPTORS:
            descriptor = get_descriptor(name)
            extract = descriptor.extractor(descriptor.create_assets())
            for folder, size in COLLECTIONS.items():
                images = decoded(sample(folder), descriptor)
                cost = side_by_side(ROUNDS, ns=partial(nanoseconds_a_pixel, extract, images))["ns"]
                megapixels = pixels_in(images) / len(images) / 1e6
                row(f"`{name}`", size, cost.map(megapixels.__mul__), cost)


def against_the_reference():
    title = "CDH-TxEo with no resampling, in ns a pixel; median (range)"
    with table(title, "space", "image", "`cdh`", "NumPy and scikit-image", "ratio") as row:
        for space in ("hsv", "lab"):
            ours, plain = Cdh(space).histograms, partial(reference_cdh, space=space)
            for folder, size in COLLECTIONS.items():
                images = decoded(sample(folder), Cdh(area=384 * 256))
                costs = side_by_side(
                    ROUNDS,
                    ours=partial(nanoseconds_a_pixel, one_by_one(ours), images),
                    plain=partial(nanoseconds_a_pixel, one_by_one(plain), images[::10]),
                )
                row(space, size, *costs.values(), costs["plain"].median / costs["ours"].median)


if __name__ == "__main__":
    print(hardware())
    every_descriptor()
    against_the_reference()
