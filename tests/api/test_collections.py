from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pytest

import cbir_dist
from cbir_dist.errors import UsageError
from tests.support import write_collection


@pytest.fixture(scope="module")
def folder(_cluster, tmp_path_factory):
    """Its index has deleted rows, a skipped file, and metadata with a gap."""
    folder = tmp_path_factory.mktemp("collections")
    photos = write_collection(folder / "photos", 24)
    (photos / "bad.jpg").write_text("no")
    paths = sorted(map(str, photos.rglob("*.jpg")))
    frame = pd.DataFrame({"path": paths, "stars": pd.array([*range(24), None], "Int64")})
    options = {"descriptor": "fusion", "client": _cluster, "progress": False}
    cbir_dist.build(frame, folder / "index", partition_size=13, **options)
    cbir_dist.build(frame.drop(index=[5]), folder / "index", **options)
    return folder


@pytest.fixture
def index(folder):
    return cbir_dist.open_index(folder / "index")


@pytest.mark.parametrize("on_cluster", [False, True])
def test_frames_and_arrays_line_up(index, client, on_cluster):
    collections = index.images(), index.features(), index.vectors()
    scheduler = client if on_cluster else "threads"
    images, features, vectors = (lazy.compute(scheduler=scheduler) for lazy in collections)
    assert len(images) == len(index) == 23
    assert images["stars"].tolist() == [*range(1, 5), *range(6, 24), pd.NA]
    assert (features.shape, vectors.shape) == (collections[1].shape, collections[2].shape)
    assert np.array_equal(features, cbir_dist.describe(images["path"]))
    assert np.array_equal(vectors, index.embed(images["path"]))


def test_neighbours_are_queries_that_leave_themselves_out(index, client):
    found = index.neighbours(3).compute(scheduler=client)
    paths = index.images()["path"].compute(scheduler="sync")
    expected = index.query(paths, 3, exclude_self=True).to_pandas()
    assert found.to_numpy().tolist() == expected[found.columns].to_numpy().tolist()


@pytest.mark.parametrize("on_cluster", [False, True])
def test_duckdb_reads_an_export(index, folder, tmp_path, client, on_cluster):
    index = cbir_dist.open_index(index.location, client=client if on_cluster else None)
    index.export(tmp_path / "out", features=True)
    table = duckdb.read_parquet(f"{tmp_path}/out/*.parquet").order("id").df()
    assert table["path"].tolist() == index.images()["path"].compute(scheduler="sync").tolist()
    assert np.array_equal(np.stack(table["vector"]), index.embed(table["path"]))
    assert np.array_equal(np.stack(table["features"]), cbir_dist.describe(table["path"]))
    assert table["stars"].sum() == sum(range(24)) - 5
    for taken in (tmp_path / "out", folder / "photos/bad.jpg"):
        with pytest.raises(UsageError, match="not an empty folder"):
            index.export(taken)


def test_a_rows_label_is_its_position_in_the_arrays(index):
    images = index.images()
    assert images.npartitions > 1
    assert images.compute(scheduler="sync").index.tolist() == list(range(23))
    assert images.loc[20:21].compute(scheduler="sync")["stars"].tolist() == [22, 23]


def test_dates_and_lists_stay_what_they_are(photos, tmp_path, build):
    row = {"day": date(2024, 1, 31), "tags": ["a", "b"], "price": 1.5, "sku": "007"}
    build(pd.DataFrame([row | {"path": str(photos / "red/000.jpg")}]), tmp_path / "index")
    images = cbir_dist.open_index(tmp_path / "index").images()
    (found,) = images[list(row)].compute(scheduler="sync").to_dict("records")
    assert found | {"tags": list(found["tags"])} == row


def test_metadata_named_like_an_exported_array_gives_way(photos, tmp_path, build):
    row = {"path": str(photos / "red/000.jpg"), "Vector": "svg", "meta_Vector": "taken"}
    build(pd.DataFrame([row]), tmp_path / "index")
    index = cbir_dist.open_index(tmp_path / "index")
    index.export(tmp_path / "out")
    table = duckdb.read_parquet(f"{tmp_path}/out/*.parquet")
    ((vector, *metadata),) = table.select("vector, meta_meta_Vector, meta_Vector").fetchall()
    assert np.array_equal(vector, index.embed(row["path"])[0])
    assert metadata == ["svg", "taken"]
