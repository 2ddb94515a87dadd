"""The format as docs/format.md gives it, and an index frozen in format 1."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import cbir_dist
from cbir_dist.errors import DamagedIndexError
from cbir_dist.store import Store
from tests.indexing.support import tree
from tests.support import write_image

PAGE = Path(__file__).parents[2] / "docs/format.md"
#: Three generated images and four empty files on S3; then 1.jpg was deleted. Never make it again.
FROZEN = Path(__file__).parent / "format1"


def test_the_example_reads_an_index_in_plain_pyarrow_and_zarr(
    photos, tmp_path, build, update, monkeypatch
):
    build(photos, tmp_path / "index", partition_size=8)
    (photos / "red/003.jpg").unlink()
    write_image(photos / "blue/002.jpg", 100)
    (photos / "bad.jpg").touch()  # alone in its segment, whose arrays have no row
    update(tmp_path / "index", partition_size=1)

    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    exec(example, names := {})
    found = {str(photos / os.fsdecode(path)): row for path, row in names["features_of"].items()}
    index = cbir_dist.open_index("index")
    paths = index.images()["path"].compute(scheduler="sync").tolist()
    assert sorted(found) == sorted(paths) and len(paths) == 23
    assert np.array_equal([found[p] for p in paths], index.features().compute(scheduler="sync"))


def test_an_index_of_format_1_opens_whole():
    assert cbir_dist.verify(FROZEN) == []
    latest, first = (cbir_dist.open_index(FROZEN, snapshot=n, workers=1) for n in (None, 1))
    assert [(row["total"], row["removed"]) for row in latest.history()] == [(3, 0), (2, 1)]
    assert [row["reason"] for row in latest.skipped()] == ["empty file"] * 4
    assert latest.features().compute(scheduler="sync").shape == (2, 24)

    query = first.vectors().compute(scheduler="sync")[:1]
    distances = {"0.jpg": 0, "1.jpg": 2.913875, "2.jpg": 2.914203}
    for index, names in [(first, distances), (latest, ["0.jpg", "2.jpg"])]:
        assert [(hit.path, hit.width, hit.distance) for hit in index.search(query)] == [
            (f"s3://photos/raw/{name}", 64, pytest.approx(distances[name], abs=1e-5))
            for name in names
        ]


def test_an_update_needs_no_right_to_delete(photos, bucket, proxy, build):
    proxy.rule = lambda method, _: 403 if method == "DELETE" else None
    options = bucket.through(proxy).options
    assert build(photos, f"{bucket.url}/index", storage_options=options).total == 24
    assert bucket.keys("index/scratch")


def test_files_are_written_once(photos, tmp_path, build, update):
    index = tmp_path / "index"
    build(photos, index, partition_size=6)
    before = {path: stamp for path, stamp in tree(index).items() if path.is_file()}
    write_image(photos / "red/000.jpg", 100)
    update(index, refit="now")
    cbir_dist.rollback(index, 1)
    assert before.items() < tree(index).items()


def test_a_few_vectors_are_read_by_range_and_checked(bucket, proxy):
    store = Store.at(f"{bucket.url}/index", bucket.through(proxy).options)
    vectors = np.random.default_rng(0).random((1000, 8), np.float32)
    file, rows = store.write_array("v.zarr", vectors, by_range=True), np.array([999, 3, 500, 3])
    bucket.put(
        f"index/{file.name}", bytes(vectors[:100].data) + bytes(3200) + bytes(vectors[200:].data)
    )
    assert np.array_equal(store.read_array_rows(file, rows), vectors[rows])
    with pytest.raises(DamagedIndexError, match="fails its checksum"):
        store.read_array_rows(file, np.array([150]))


def test_a_snapshot_file_does_not_grow_with_the_segments(photos, tmp_path, build):
    sizes = []
    for size in (24, 1):
        build(photos, tmp_path / str(size), partition_size=size)
        sizes.append((tmp_path / f"{size}/snapshots/0000000001.json").stat().st_size)
    assert abs(sizes[0] - sizes[1]) < 10
    assert min(tmp_path.glob("1/segment-lists/*/*")).stat().st_size < 24 * 300
