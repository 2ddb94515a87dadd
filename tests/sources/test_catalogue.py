import os
import unicodedata
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from cbir_dist.errors import CbirError
from cbir_dist.sources.catalogue import (
    catalogue_files,
    fill_tokens,
    is_catalogue,
    load_catalogue,
)
from cbir_dist.sources.listing import FILES
from cbir_dist.sources.metadata import metadata_table, record_json
from tests.storage.support import list_all, write


def load(folder, text):
    (folder / "list.csv").write_text(text)
    return load_catalogue(folder / "list.csv", None)


def round_trip(table):
    listing, types = catalogue_files(table, [])
    assert listing.files.schema == FILES
    return metadata_table(listing.files["metadata"], types)


def test_is_catalogue(tmp_path):
    (tmp_path / "photos.csv").mkdir()
    assert all(map(is_catalogue, ["a.CSV", "s3://b/a.parquet", "https://h.test/a.tsv?dl=1"]))
    assert not any(map(is_catalogue, ["csv", "a.csv/b", "s3://b/a", tmp_path / "photos.csv"]))


def test_paths_start_at_the_catalogue(tmp_path, bucket):
    text = "path\nx/a.jpg\n../b.jpg\n/c.jpg\ns3://other/d//e.jpg\n./x/a.jpg\n"
    bucket.put("lists/a.csv", text.encode())
    remote = load_catalogue(f"{bucket.url}/lists/a.csv", bucket.options)
    for table, folder in ((load(tmp_path, text), str(tmp_path)), (remote, f"{bucket.url}/lists")):
        own = [f"{folder}/x/a.jpg", f"{folder.rpartition('/')[0]}/b.jpg"]
        assert table["path"].to_pylist() == [*own, "/c.jpg", "s3://other/d//e.jpg"]


def test_text_is_typed_only_where_nothing_is_lost(tmp_path):
    table = load(
        tmp_path,
        "path;ID;meta_ID;year;price;ok;code;land;long;day\n"
        "a.jpg;007;1;2020;4,50;TRUE;1e5;NA;12345678901234567890;01/02/2024\n"
        "b.jpg;12;2;n/a;3;false;2;DE;1;\n",
    )
    assert round_trip(table).to_pydict() == {
        "meta_meta_ID": ["007", "12"],
        "meta_ID": [1, 2],
        "year": [2020, None],
        "price": [4.5, 3.0],
        "ok": [True, False],
        "code": ["1e5", "2"],
        "land": ["NA", "DE"],
        "long": ["12345678901234567890", "1"],
        "day": ["01/02/2024", None],
    }


def test_a_data_frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    moment = datetime(2024, 1, 2, 3, 4, 5, 6)
    same = {
        "count": [2**62 + 1, 0],
        "when": [moment, None],
        "zoned": [moment.replace(tzinfo=UTC), None],
        "day": [date(2024, 1, 2), None],
        "tags": [["a", "b"], []],
        "text": ["2024-01-02", 'é "\n'],
        "nothing": [None, None],
    }
    frame = pd.DataFrame(
        same
        | {
            "kind": pd.Categorical(["x", None]),
            "score": [float("nan"), 0.1],
            "cost": [Decimal("1.5"), None],
            "mixed": [1, "a"],
            "nested": [{"a": 1}, None],
            "version": [3, None],
        },
        index=pd.Index([Path("a.jpg"), os.fsdecode(b"\xff.jpg")], object, name="path"),
    )
    table = load_catalogue(frame, None)
    assert round_trip(table).to_pydict() == same | {
        "kind": ["x", None],
        "score": [None, 0.1],
        "cost": [1.5, None],
        "mixed": ["1", "a"],
        "nested": ['{"a":1}', None],
    }
    files = catalogue_files(table, [])[0].files
    assert files["path"].to_pylist() == [bytes(tmp_path) + n for n in (b"/a.jpg", b"/\xff.jpg")]
    assert files["token"].to_pylist() == ["version:3", None]


def test_metadata_does_not_depend_on_column_order_or_empty_columns(tmp_path):
    texts = ["path,a,b\nx.jpg,1,é\n", "c,b,path,a\n,é,x.jpg,1\n"]
    for text in texts:
        listing, _ = catalogue_files(load(tmp_path, text), [])
        assert listing.files["metadata"].to_pylist() == ['{"a":1,"b":"é"}']


def test_rows_from_before_the_columns_changed():
    rows = pa.array(['{"a":1,"gone":2}', None, '{"a":"7","b":3}', '{"a":"x","b":"y"}'])
    types = {"a": "int64", "b": "string"}
    assert metadata_table(rows[:2], types).to_pydict() == {"a": [1, None], "b": [None, None]}
    expected = {"a": [1, None, 7, None], "b": [None, None, "3", "y"]}
    assert metadata_table(rows, types).to_pydict() == expected
    assert metadata_table(rows[:0], types).column_names == ["a", "b"]
    assert metadata_table(rows, {}).shape == (4, 0)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"path": ["a", "b", "./a"], "x": [1, 2, 3]}, "rows 1 and 3 with different values"),
        ({"path": ["a", "a"], "version": [1, 2]}, "rows 1 and 2 with different values"),
        ({"path": ["a", None]}, "no usable path in row 2"),
        ({"path": ["a", "https://me:hunter2@h.test/a"]}, "row 2: .* holds credentials"),
        ({"name": ["a"]}, "no column named path"),
    ],
)
def test_errors_name_the_row(columns, message):
    with pytest.raises(CbirError, match=message) as caught:
        load_catalogue(pd.DataFrame(columns), None)
    assert "hunter2" not in str(caught.value)


def test_a_catalogue_with_no_rows(tmp_path):
    listing, _ = catalogue_files(load(tmp_path, "path,a,version\n"), ["x"])
    assert len(fill_tokens(listing.files, None).files) == 0


@pytest.mark.parametrize(
    ("pattern", "kept"),
    [("raw", "c"), ("raw/*.jpg", "bc"), ("/p/raw", "bc"), ("s3://b/raw/", "ac"), ("*.png", "ac")],
)
def test_exclude(pattern, kept):
    paths = ["/p/raw/a.jpg", "s3://b/raw/b.png", "/p/c.jpg"]
    table = load_catalogue(pa.table({"path": paths, "name": list("abc")}), None)
    listing, types = catalogue_files(table, [pattern])
    assert metadata_table(listing.files["metadata"], types)["name"].to_pylist() == list(kept)
    assert listing.ignored == {"excluded": 3 - len(kept)}


def test_storage_is_asked_only_about_rows_without_a_version(tmp_path, bucket, proxy):
    write(tmp_path, ["a.jpg"])
    bucket.put("b.jpg", b"b")
    options = bucket.through(proxy).options
    text = f"path,Version\na.jpg,\ngone.jpg,\n{bucket.url}/b.jpg,\n{bucket.url}/c.jpg,01\n"
    listing = fill_tokens(catalogue_files(load(tmp_path, text), [])[0].files, options)
    assert set(proxy.requests) == {("HEAD", f"/{bucket.name}{key}") for key in ("", "/b.jpg")}
    assert [(row["size"], row["token"]) for row in listing.files.to_pylist()] == [
        list_all(tmp_path).files["a.jpg"],
        list_all(bucket.url, storage_options=options).files["b.jpg"],
        (None, "version:01"),
    ]
    assert listing.unlisted == {bytes(tmp_path / "gone.jpg"): "No such file or directory"}


def test_metadata_is_valid_json_even_with_nan_in_a_list():
    table = pa.table({"path": ["/a.jpg"], "box": [[1.0, float("nan")]], "x": [float("inf")]})
    listing, _ = catalogue_files(load_catalogue(table))
    assert listing.files["metadata"].to_pylist() == ['{"box":[1.0,null]}']


@pytest.mark.parametrize("form", ["parquet", "csv", "csv twice", "arrow", "levels"])
def test_the_row_numbers_of_pandas_are_not_metadata(tmp_path, form):
    frame = pd.DataFrame({"path": ["/a.jpg", "/b.jpg", "/c.jpg"], "n": [1, 2, 3]}, index=[5, 2, 9])
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv")
    pd.read_csv(tmp_path / "a.csv").to_csv(tmp_path / "b.csv")
    source = {
        "parquet": tmp_path / "a.parquet",
        "csv": tmp_path / "a.csv",
        "csv twice": tmp_path / "b.csv",
        "arrow": pa.Table.from_pandas(frame),
        "levels": frame.set_index("path", append=True),
    }[form]
    assert round_trip(load_catalogue(source)).to_pydict() == {"n": [1, 2, 3]}


def test_bytes_are_text_or_hexadecimal():
    columns = {
        "name": ["é".encode(), None],
        "hash": [b"\xff\x00", b"ab"],
        "names": [[b"a"], []],
        "mixed": [b"a", 1],
    }
    frame = pd.DataFrame({"path": ["/a.jpg", "/b.jpg"]} | columns)
    assert round_trip(load_catalogue(frame)).to_pydict() == {
        "name": ["é", None],
        "hash": ["ff00", "6162"],
        "names": ['["a"]', "[]"],
        "mixed": ["a", "1"],
    }


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ([".\\a.jpg", "x\\b.jpg", "c.jpg"], ["a.jpg", "x/b.jpg", "c.jpg"]),
        (["./x\\a.jpg", "x\\b.jpg"], ["x\\a.jpg", "x\\b.jpg"]),
        (["x\\a.jpg", "b.jpg"], ["x\\a.jpg", "b.jpg"]),
    ],
)
def test_relative_paths_from_windows(tmp_path, written, meant):
    table = load(tmp_path, "\n".join(["path", *written]))
    assert table["path"].to_pylist() == [str(tmp_path / name) for name in meant]


def test_a_path_in_the_spelling_of_another_system_is_explained(tmp_path):
    write(tmp_path, [unicodedata.normalize("NFD", "café.jpg")])
    table = load(tmp_path, "path\ncafé.jpg\nthé.jpg\nC:\\photos\\a.jpg\n")
    accent, gone, windows = fill_tokens(catalogue_files(table)[0].files).unlisted.values()
    assert accent.endswith("normalise the catalogue's paths to NFD")
    assert gone == "No such file or directory"
    assert "Windows path" in windows


def test_only_a_whole_number_is_too_large_to_stay_a_number():
    types = record_json({"flux": 3e20, "id_64": 2**64, "sizes": [1.5, 1e19]})[1]
    assert types == {"flux": "double", "id_64": "string", "sizes": "list<double>"}
