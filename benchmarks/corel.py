"""The Corel collections in memory, for benchmarks that need no index."""

import numpy as np

from benchmarks.harness import data_folder
from cbir_dist.images.decode import decode
from tests.descriptors.ranking import fit


def collection(name):
    """The files of "corel1k" or "corel10k", and the class number of each."""
    paths = sorted((data_folder() / name).glob("*/*.jpg"))
    return paths, np.unique([path.parent.name for path in paths], return_inverse=True)[1]


def decoded(paths, descriptor):
    return [decode(path.read_bytes(), descriptor.working_pixels).pixels for path in paths]


def nearest(descriptor, queries, features, k):
    """The rows of each query's k nearest, shape (queries, k)."""
    model = fit(descriptor, features)
    blocks = [(model.metric.layout(model.transform(features)), None)]
    return model.metric.nearest(model.transform(queries), blocks, k).row.reshape(-1, k)


def precisions(descriptor, features, classes, k, every=1):
    """P@k in percent of every so many images as queries, each counted among its own results."""
    rows = nearest(descriptor, features[::every], features, k)
    return 100 * (classes[rows] == classes[::every, None]).mean(axis=1)
