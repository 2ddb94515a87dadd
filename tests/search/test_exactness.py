"""Whatever the workers and partitions, a query gives what a one-machine brute force gives."""

import shutil

import numpy as np
import pytest

import cbir_dist
from cbir_dist.cluster import Cluster
from cbir_dist.descriptors import descriptor_names
from cbir_dist.descriptors.entropy import column_counts, entropies
from cbir_dist.errors import DamagedIndexError
from cbir_dist.search import exact, nearest
from cbir_dist.search.partition_cache import PARTITION_CACHE
from cbir_dist.store import Store, View
from tests.support import picture, write_collection

QUERIES = [picture(seed) for seed in (1, 500, 501)]
HAND_MADE = [name for name in descriptor_names() if name not in ("dinov2", "siglip")]


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    """With exact copies far apart in path order, so that ties span partitions."""
    folder = write_collection(tmp_path_factory.mktemp("collection"), 90)
    for name in ("a.jpg", "blue/z.jpg", "red/0.jpg", "zz.jpg"):
        shutil.copy(folder / "green/001.jpg", folder / name)
    return folder


def ranking(index, k=20, **options):
    return [(hit.query, hit.path, hit.distance) for hit in index.query(QUERIES, k, **options)]


def plain_distances(metric, query, vectors):
    """From the formulas, in float64."""
    query, vectors = query.astype(float), vectors.astype(float)
    if metric.name == "cosine":
        return 1 - vectors @ query
    if metric.name == "canberra":
        below = abs(vectors + vectors.mean(1, keepdims=True)) + abs(query + query.mean())
        return (abs(vectors - query) / below).sum(1)
    parts = np.split(vectors - query, np.cumsum(metric.widths)[:-1], axis=1)
    gaps = [
        (abs(p) ** (1 if n == "l1" else 2)).sum(1) for p, n in zip(parts, metric.norms, strict=True)
    ]
    return 1 - np.average([1 / (1 + gap) for gap in gaps], axis=0, weights=metric.weights)


@pytest.mark.parametrize("descriptor", HAND_MADE)
def test_equal_to_brute_force_on_one_machine(collection, tmp_path, build, descriptor):
    build(collection, tmp_path, descriptor=descriptor, partition_size=17)
    view, index = View.open(Store.at(tmp_path)), cbir_dist.open_index(tmp_path)
    paths = sorted(map(str, collection.rglob("*.jpg")))
    features = cbir_dist.describe(paths, descriptor)
    assert np.array_equal(view.entropies, entropies(column_counts(features)))

    vectors = view.model.transform(features)
    for image in QUERIES:
        query = index.embed(image)
        exact = view.metric.distances(query, vectors)[0]
        assert exact == pytest.approx(plain_distances(view.metric, query[0], vectors), 1e-4, 1e-5)
        expected = sorted(zip(exact.tolist(), paths, strict=True))
        for k in (1, 3, 12, 500):
            assert [(hit.distance, hit.path) for hit in index.query(image, k)] == expected[:k]


@pytest.mark.parametrize("descriptor", ["cdh", "fusion"])
def test_same_for_any_workers_and_partitions(collection, tmp_path, descriptor):
    rankings = []
    for workers, sizes in ((1, [1000]), (3, [1, 13])):
        with Cluster(workers=workers).connect() as client:
            for size in sizes:
                index = tmp_path / str(size)
                options = {"descriptor": descriptor, "partition_size": size, "progress": False}
                cbir_dist.build(collection, index, client=client, **options)
                for k in (2, 20):
                    rankings.append((k, ranking(cbir_dist.open_index(index, client=client), k)))
                    rankings.append((k, ranking(cbir_dist.open_index(index), k)))
    assert all(found == dict(rankings)[k] and len(found) == 3 * k for k, found in rankings)


def test_threads_give_the_same_answer(collection, tmp_path, build, monkeypatch):
    build(collection, tmp_path, partition_size=7)
    monkeypatch.setattr(exact, "_LEAST_PER_THREAD", 1)
    for k in (1, 2, 30):
        one, four = (cbir_dist.open_index(tmp_path, workers=threads) for threads in (1, 4))
        assert ranking(one, k) == ranking(four, k)


def test_an_index_larger_than_memory_streams(collection, tmp_path, build, monkeypatch):
    build(collection, tmp_path / "a", partition_size=7)
    build(collection, tmp_path / "b", partition_size=7)
    expected = ranking(cbir_dist.open_index(tmp_path / "a"))
    budget = cbir_dist.open_index(tmp_path / "b").info()["dimensions"] * 4 * 20
    monkeypatch.setattr(nearest, "PARTITION_CACHE", small := type(PARTITION_CACHE)(budget))
    index = cbir_dist.open_index(tmp_path / "b")
    assert ranking(index) == ranking(index) == expected
    assert 0 < small.size <= budget


def test_streaming_checks_each_local_file_once(collection, tmp_path, build, monkeypatch):
    build(collection, tmp_path / "a", partition_size=30)
    monkeypatch.setattr(nearest, "PARTITION_CACHE", type(PARTITION_CACHE)(0))
    index, read, checked = cbir_dist.open_index(tmp_path / "a"), Store.read, []
    monkeypatch.setattr(Store, "read", lambda s, file: checked.append(file.name) or read(s, file))
    assert ranking(index) == ranking(index)
    files = [name for name in checked if name.startswith("vectors/")]
    assert len(files) == len(set(files)) == 2 * index.info()["partitions"]

    damaged = tmp_path / "a" / files[0]
    damaged.write_bytes(bytes(damaged.stat().st_size))
    with pytest.raises(DamagedIndexError, match="fails its checksum"):
        ranking(index)
