import csv
import io
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cbir_dist.errors import SourceError
from cbir_dist.sources.tables import read_table

LABELS = ("path", "label")


def parse(folder, name, content, columns=("path",)):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(folder / name, None, columns)


@pytest.mark.parametrize("name", ["a.csv", "a.TXT"])
@pytest.mark.parametrize(
    "text",
    [
        "path,label\na b.jpg,007\né.png,x y\n",
        "\ufeffPath;LABEL\r\na b.jpg;007\r\né.png;x y",
        "sep=|\rlabel|path\r007|a b.jpg\rx y|é.png\r",
        "File name\tClass\na b.jpg\t007\né.png\tx y\n",
        'Image\nExported, with care,\n,\n\n"path", "label",,\n a b.jpg , "007",,\n,,\né.png,x y\n',
        "a b.jpg,007\né.png,x y\n",
        "My labels\n007;a b.jpg\nx y;é.png\n",
        "foto,art\na b.jpg,007\né.png,x y\n",
        ",path,label\n0,a b.jpg,007\n,path,label\n1,é.png,x y\n",
    ],
)
def test_labels_as_people_save_them(tmp_path, name, text):
    table = parse(tmp_path, name, text, LABELS).select(LABELS)
    assert table.to_pydict() == {"path": ["a b.jpg", "é.png"], "label": ["007", "x y"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "/p/a, b.jpg\n#c.jpg\n"),
        ("a.txt", 'My photos\r\n\r\n"/p/a, b.jpg"\r\n#c.jpg \r\n'),
        ("a.txt", "path\n/p/a, b.jpg\n#c.jpg"),
        ("a.txt", "/p/a, b.jpg\t1\n#c.jpg\t2\n"),
        ("a.csv", 'URL\n"/p/a, b.jpg"\n#c.jpg\n'),
        ("a.csv", "/p/a, b.jpg\n#c.jpg\n"),
        ("a.csv", "/p/a, b.jpg;1,5\n#c.jpg;2,5\n"),
    ],
)
def test_lists_of_paths(tmp_path, name, text):
    assert parse(tmp_path, name, text)["path"].to_pylist() == ["/p/a, b.jpg", "#c.jpg"]


CELLS = st.text(' ,;|\t"\naé', max_size=6).map(lambda text: f"x{text}y")


@settings(max_examples=60)
@given(st.lists(st.tuples(CELLS, CELLS), max_size=4), st.sampled_from(",;|\t"))
def test_whatever_the_csv_module_writes_comes_back(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([LABELS, *rows])
    with tempfile.TemporaryDirectory() as folder:
        table = parse(Path(folder), "a.csv", text.getvalue())
    assert [tuple(row.values()) for row in table.to_pylist()] == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "name,year\nx,1\n", "put a header that names path and label"),
        ("a.csv", "path,a,b\nx.jpg,1,2\n", "no column named label, only path, a, b"),
        ("a.csv", "path,label,x,x\na.jpg,1,2,3\n", "Two columns are named x"),
        ("a.csv", "path,label\n\na,b.jpg,cat\n", "Line 3 has 3 cells"),
        ("a.csv", "path,label\na.jpg\n", "Line 2 has no label"),
        ("a.csv", 'path,label\na.jpg,"cat\nb.jpg,dog\n', "Line 2 is not CSV"),
        ("a.tsv", 'path\tlabel\na.jpg\t"Sun\nb.jpg\tcat\nc.jpg\t12"\n', "Line 2 opens.* line 4"),
        ("a.csv", 'label,path\n\n"Sun,a.jpg\r\n12",c.jpg\n', "Line 3 opens.* line 4"),
        ("a.csv", "é.jpg,cat".encode("cp1252"), "save it as UTF-8"),
        ("a.csv", "a.jpg,cat".encode("utf-16"), "save it as UTF-8"),
        ("a.parquet", "a.jpg,cat", "not a readable table"),
    ],
)
def test_errors_name_file_and_cause(tmp_path, name, content, message):
    with pytest.raises(SourceError, match=f"{name}.*{message}"):
        parse(tmp_path, name, content, LABELS)


def test_a_cell_of_several_lines_may_name_images(tmp_path):
    table = parse(tmp_path, "a.csv", 'path,also\na.jpg,"b.jpg\nc.jpg\nd.jpg"\n')
    assert table["also"].to_pylist() == ["b.jpg\nc.jpg\nd.jpg"]


def test_parquet_keeps_its_types(tmp_path):
    pq.write_table(pa.table({"Class": [3], "URL": ["a.jpg"]}), tmp_path / "a.PARQUET")
    table = read_table(tmp_path / "a.PARQUET", None, LABELS)
    assert table.to_pylist() == [{"label": 3, "path": "a.jpg"}]
