"""CPU time to describe a decoded image on one core, and `cdh` against its plain reference."""

import time
from functools import partial

from benchmarks.corel import collection, decoded
from benchmarks.harness import exit_on_misses, hardware, side_by_side, table, target
from cbir_dist.descriptors.cdh import Cdh
from cbir_dist.descriptors.registry import get_descriptor
from tests.descriptors.cdh_reference import reference_cdh

DESCRIPTORS = ("hybrid", "fusion", "cdh", "hcs-1", "hcs-2", "hcs-3", "hcs-4")
COLLECTIONS = {"corel10k": "187x126", "corel1k": "384x256"}
IMAGES, ROUNDS = 50, 7
#: The most that describing may cost: ms an image, and ns a decoded pixel.
TARGETS = {"fusion": (0.6, None), "cdh": (None, 15)}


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
    with table(
        title, "descriptor", "original", "ms an image", "ns a decoded pixel", "target"
    ) as row:
        for name in DESCRIPTORS:
            descriptor = get_descriptor(name)
            extract = descriptor.extractor(descriptor.create_assets())
            for folder, size in COLLECTIONS.items():
                images = decoded(sample(folder), descriptor)
                cost = side_by_side(ROUNDS, ns=partial(nanoseconds_a_pixel, extract, images))["ns"]
                megapixels = pixels_in(images) / len(images) / 1e6
                costs = cost.map(megapixels.__mul__), cost
                bounds = zip(costs, TARGETS.get(name, ()), strict=False)
                judged = [target(sample.median, at_most=most) for sample, most in bounds if most]
                row(f"`{name}`", size, *costs, "".join(judged))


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
                ratio = costs["plain"].median / costs["ours"].median
                row(space, size, *costs.values(), target(ratio, at_least=10))


if __name__ == "__main__":
    print(hardware())
    every_descriptor()
    against_the_reference()
    exit_on_misses()
