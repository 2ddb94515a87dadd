"""A descriptor's whole path, from pixels to distances, in one process."""

import itertools

import numpy as np
from PIL import Image
from skimage import data as photographs

from cbir_dist.descriptors.base import Corpus
from cbir_dist.descriptors.entropy import column_counts, entropies


def flat(colour, height=8, width=8):
    return np.full((height, width, 3), colour, np.uint8)


def views():
    """100 overlapping views of four photographs."""
    names = ("astronaut", "chelsea", "coffee", "rocket")
    wholes = [Image.fromarray(getattr(photographs, name)()).resize((480, 320)) for name in names]
    corners = itertools.product(range(0, 321, 80), range(0, 201, 50))
    return [whole.crop((x, y, x + 160, y + 120)) for x, y in corners for whole in wholes]


def describe(descriptor, images):
    return descriptor.extractor(descriptor.create_assets())(images)


def fit(descriptor, features, assets=None):
    sample = features[: descriptor.sample_size].astype(np.float32)
    corpus = Corpus(len(features), entropies(column_counts(features)), sample)
    return descriptor.fit(corpus, assets or descriptor.create_assets())


def feature_distances(descriptor, queries, features):
    model = fit(descriptor, features)
    return model.metric.distances(model.transform(queries), model.transform(features))


def distances(descriptor, queries, images):
    return feature_distances(
        descriptor, describe(descriptor, queries), describe(descriptor, images)
    )
