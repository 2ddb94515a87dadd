"""Clusters and samples, on blobs of ready-made vectors and on images."""

import shutil

import numpy as np
import pandas as pd
import pytest

import cbir_dist
from cbir_dist.analysis import kmeans
from cbir_dist.errors import UsageError

#: Six tight blobs of very different sizes.
BLOB = np.repeat(np.arange(6), [200, 60, 20, 6, 3, 1])
VECTORS = np.eye(6)[BLOB] + 0.01 * np.random.default_rng(0).standard_normal((290, 6))
FRAME = pd.DataFrame({"emb": list(VECTORS.astype("f4")), "n": range(290), "blob": BLOB})


@pytest.fixture
def indexed(tmp_path, client):
    def indexed(**frames):
        location = tmp_path / "".join(frames)
        cbir_dist.build(
            frames, location, vector_column="emb", key="n", client=client, progress=False
        )
        return cbir_dist.open_index(location, client=client)

    return indexed


def test_blobs_are_found_and_sampled(indexed):
    index = indexed(a=FRAME)
    found = index.clusters(6).to_pandas()
    assert (found["cluster"] == found["blob"] + 1).all() and sorted(found["n"]) == list(range(290))
    units = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
    centre = units[:200].sum(axis=0) / np.linalg.norm(units[:200].sum(axis=0))
    expected = np.sort(index._view.metric.distances(centre[None], units[:200])[0])
    assert found["distance"][:200].tolist() == pytest.approx(expected, abs=1e-6)
    sample = index.sample(6).to_pandas()
    assert sample["n"].tolist() == found.groupby("cluster")["n"].first().tolist()
    assert sample["cluster_size"].tolist() == [200, 60, 20, 6, 3, 1]
    assert [row["blob"] for row in index.sample(3, where="blob > 2")] == [3, 4, 5]
    for count in (0, 2.5, 10_001):
        with pytest.raises(UsageError, match=r"whole number|at most 10,000"):
            index.sample(count)


def test_partitions_do_not_change_the_clusters(indexed, monkeypatch):
    monkeypatch.setattr(kmeans, "_FITTED", 100)
    monkeypatch.setattr(kmeans, "_FITTED_PER_CENTRE", 1)
    monkeypatch.setattr(kmeans, "_ROWS_PER_TASK", 40)
    whole, parts = indexed(a=FRAME), indexed(b=FRAME[1::2], c=FRAME[::2])
    one, other = (i.clusters(9).to_pandas()[["n", "cluster", "distance"]] for i in (whole, parts))
    assert one.equals(other) and one["cluster"].max() == 9


def test_too_few_clusters_are_made_up_with_the_farthest_distinct_images():
    rows = [
        (0, 7, 0, 0.1),
        (1, 8, 0, 0.5),
        (2, 8, 0, 0.5),
        (3, 9, 0, 0.3),
        (4, 5, 2, 0),
        (5, 4, 0, 0.2),
    ]
    chosen = kmeans.representatives(np.array(rows, kmeans.ASSIGNED), 4)
    assert chosen["id"].tolist() == [0, 4, 1, 3]


def test_the_commands(photos, tmp_path, build, cbir):
    shutil.copy(photos / "red/000.jpg", photos / "red/copy.jpg")
    build(photos, index := tmp_path / "index", add_descriptor="cdh")
    rows = cbir("clusters", index, "-k", 3, "--using", "cdh", "--json").records
    assert len({(row["cluster"], row["path"].split("/")[-2]) for row in rows}) == 3
    cbir("clusters", index, "--html", page := tmp_path / "page.html")
    assert page.read_text().count("<img") == 25 and "Cluster: 4" in page.read_text()
    for command in (
        ["query", index, photos / "red/000.jpg"],
        ["duplicates", index],
        ["diff", index],
    ):
        cbir(*command, "--where", "width > 7", "--html", page)
        facts = f"<dd>{index}</dd>", "<dt>snapshot</dt> <dd>1</dd>", "<dd>width &gt; 7</dd>"
        assert all(fact in page.read_text() for fact in facts)
    everything = cbir("sample", index, "-n", 30, "--csv")
    assert len(everything.out.splitlines()) == 25 and "only 24 distinct" in everything.err
