"""Filters and metadata columns outside queries: duplicates, evaluation, collections and export."""

import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import cbir_dist
from cbir_dist.analysis.duplicates.grouping import MIXED, splits_by_label
from cbir_dist.errors import UsageError
from tests.support import write_collection

WHERE = "split = 'test'"


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    """18 images, then copies: of 0 in its own split, of 1 in the other, and of 2 in none."""
    folder = write_collection(tmp_path_factory.mktemp("photos"), 18)
    paths = sorted(folder.rglob("*.jpg"), key=lambda path: path.name)
    paths += [shutil.copy(path, path.with_stem(f"copy{path.stem}")) for path in paths[:3]]
    splits = ["train"] * 9 + ["test"] * 9 + ["train", "test", None]
    colours = [path.parent.name for path in paths]
    return pd.DataFrame({"path": map(str, paths), "split": splits, "kind": colours, "n": range(21)})


@pytest.fixture(scope="module")
def location(frame, _cluster, tmp_path_factory):
    """Its first row is deleted and made again, and it has several partitions."""
    location = tmp_path_factory.mktemp("index")
    options = {"descriptor": "cdh", "partition_size": 8, "client": _cluster, "progress": False}
    cbir_dist.build(frame.replace({"n": {0: -1}}), location, **options)
    cbir_dist.build(frame, location, **options)
    return location


def groups(found):
    return sorted(sorted(rows["n"]) for _, rows in found.to_pandas().groupby("group"))


def test_leaks_across_a_column(location, client, cbir):
    index = cbir_dist.open_index(location, client=client)
    assert groups(index.duplicates()) == [[0, 18], [1, 19], [2, 20]]
    assert groups(index.duplicates(across="Split")) == [[1, 19], [2, 20]]
    assert groups(index.duplicates(where="split = 'train'")) == [[0, 18]]
    leaks = ("duplicates", location, "--across", "split", "--where", "split IS NOT NULL")
    rows = [(r["split"], r["kind"], r["meta_kind"]) for r in cbir(*leaks, "--json").records]
    assert rows == [("train", "exact", "green"), ("test", "exact", "green")]
    assert cbir(*leaks).out.splitlines()[0].split()[-2:] == ["split", "path"]
    assert cbir("duplicates", location, "--across", "kind").err == "No copies found.\n"
    with pytest.raises(UsageError, match="not both"):
        index.duplicates(index, across="split")


def test_a_label_is_mixed_if_its_rows_differ_or_one_is_mixed():
    labels, splits = np.array([0, 0, 1, 1, 2, 2, 3]), np.array([4, 4, 4, 5, MIXED, 4, MIXED])
    assert splits_by_label(labels, splits).tolist() == [4, MIXED, MIXED, MIXED]


def test_collections_and_export_hold_the_rows_that_pass(location, frame, tmp_path, client, cbir):
    index = cbir_dist.open_index(location, workers=1)
    with client.as_current():
        whole, images = index.images().compute(), index.images(where=WHERE).compute()
        passes = (whole["split"] == "test").fillna(False).to_numpy(bool)
        assert images["id"].tolist() == whole["id"][passes].tolist() and len(images) == 10
        for collection in (index.features, index.vectors):
            np.testing.assert_array_equal(collection(where=WHERE), np.array(collection())[passes])
        nearest = index.neighbours(2, where=WHERE).compute()
    assert len(nearest) == 20 and set(nearest["path"]) <= set(images["path"])
    assert "Exported 10 " in cbir("export", location, tmp_path / "out", "--where", WHERE).err
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == images["id"].tolist()
    assert cbir("export", location, tmp_path / "none", "--where", "n > 99").status == 2
    assert not (tmp_path / "none").exists()


def test_labels_from_a_column(location, frame, client):
    index = cbir_dist.open_index(location, client=client)
    assert index.evaluate("kind", 3) == index.evaluate("folder", 3)
    assert index.evaluate("split", 3).unlabelled == 1
    with pytest.raises(UsageError, match="no column 'colour'; use one of split, kind"):
        index.evaluate("colour")
    # With k = 9 each query sees all the other images that pass, of which 2 or 3 are right.
    for labels in ("kind", frame.set_index("path")["kind"]):
        scores = index.evaluate(labels, 9, where=WHERE)
        assert (scores.queries, scores.recall, scores.unmatched, scores.unlabelled) == (10, 1, 0, 0)
        assert scores.precision == pytest.approx((6 * 2 + 4 * 3) / 90)
