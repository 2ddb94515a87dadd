"""A descriptor's whole path, from pixels to distances, in one process."""

import numpy as np

from cbir_dist.descriptors.base import Corpus
from cbir_dist.descriptors.entropy import column_counts, entropies


def flat(colour, height=8, width=8):
    return np.full((height, width, 3), colour, np.uint8)


def describe(descriptor, images):
    return descriptor.extractor(descriptor.create_assets())(images)


def fit(descriptor, features):
    sample = features[: descriptor.sample_size].astype(np.float32)
    corpus = Corpus(len(features), entropies(column_counts(features)), sample)
    return descriptor.fit(corpus, descriptor.create_assets())


def feature_distances(descriptor, queries, features):
    model = fit(descriptor, features)
    return model.metric.distances(model.transform(queries), model.transform(features))


def distances(descriptor, queries, images):
    return feature_distances(
        descriptor, describe(descriptor, queries), describe(descriptor, images)
    )
