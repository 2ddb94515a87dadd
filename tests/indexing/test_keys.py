"""Rows that the user's own ids identify."""

import pandas as pd
import pytest

import cbir_dist
from cbir_dist.errors import SourceError, UsageError
from cbir_dist.indexing import ranges
from tests.indexing.support import counts, everything, files_in, head
from tests.support import write_image


@pytest.fixture
def frame(photos):
    """36 products, of which the last 12 share the first photo. Keys run against the paths."""
    paths = [path for path, _ in files_in(photos)]
    return pd.DataFrame({"path": paths + paths[:1] * 12, "id": range(136, 100, -1), "price": 1.5})


def by_key(index):
    return {hit.metadata["meta_id"]: hit.path for hit in everything(index)}


@pytest.mark.parametrize("rows_per_range", [5, 1000])
def test_a_key_stays_the_same_row(frame, photos, tmp_path, build, monkeypatch, rows_per_range):
    monkeypatch.setattr(ranges, "ROWS_PER_RANGE", rows_per_range)
    index = tmp_path / "index"
    report = build(frame, index, key="id")
    assert counts(report) == {"added": 36} and (report.decoded == 24 or rows_per_range == 5)

    frame.loc[1, "path"] = str(write_image(photos / "new.jpg", 100))
    frame.loc[2, "path"] = frame.loc[3, "path"]
    frame.loc[30, "price"] = 2
    report = build(frame := frame.drop(index=31), index)
    assert (counts(report), report.decoded) == ({"changed": 3, "removed": 1, "unchanged": 32}, 1)
    assert by_key(index) == dict(zip(frame["id"], frame["path"], strict=True))
    found = cbir_dist.open_index(index).find(key=[135, "106", 136.0])
    assert [hit.metadata["meta_id"] for hit in found] == [135, 106, 136]
    assert build(frame, index).snapshot == report.snapshot


def test_a_key_keeps_its_row_while_its_new_photo_is_missing(frame, tmp_path, build):
    build(frame, index := tmp_path / "index", key="id")
    before = by_key(index)
    frame.loc[1, "path"] = str(tmp_path / "missing.jpg")
    assert (counts(build(frame, index)), by_key(index)) == ({"unchanged": 35, "failed": 1}, before)


def test_keys_can_be_taken_up_and_given_up_with_no_decoding(frame, tmp_path, build, update):
    build(frame[:24], index := tmp_path / "index")
    with pytest.raises(UsageError, match="has no keys"):
        cbir_dist.open_index(index).find(key=136)
    for key in ("ID", ""):
        report = update(index, key=key)
        assert (report.total, report.decoded, head(index).sources[0].key) == (24, 0, key or None)


def test_rows_of_one_photo_in_results(frame, tmp_path, build, cbir):
    answers = []
    for size in (3, 100):
        build(frame, index := tmp_path / str(size), key="id", partition_size=size)
        hits = cbir("query", index, "--by-key", 101, "-k", 5, "--json").records
        answers.append([hit["meta_id"] for hit in hits])
    assert answers == [[101, 102, 103, 104, 105]] * 2
    others = cbir("query", index, "--by-key", 101, "--exclude-self", "--json").records
    assert len(others) == 12 and frame["path"][0] not in {hit["path"] for hit in others}
    assert "No image has the key '7'" in cbir("query", index, "--by-key", 7).err
    assert all(row["keep"] for row in cbir("duplicates", index, "--json").records)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("id", 136, "id '136' in rows 1 and 6"), ("id", None, "no id in row 6"), ("sku", 1, "it has")],
)
def test_bad_keys(frame, tmp_path, build, key, value, message):
    frame.loc[5, "id"] = value
    with pytest.raises(SourceError, match=message):
        build(frame, tmp_path / "index", key=key)


def test_a_folder_has_no_keys(photos, tmp_path, build):
    with pytest.raises(UsageError, match="no column"):
        build(photos, tmp_path / "index", key="id")
