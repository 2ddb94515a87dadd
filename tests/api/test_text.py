import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cbir_dist
from cbir_dist.errors import UsageError
from tests.api.colours import colours  # noqa: F401
from tests.display.support import MARKUP, Parsed


@pytest.fixture
def index(colours):  # noqa: F811
    return cbir_dist.open_index(colours[1], workers=1)


@pytest.fixture
def image(colours):  # noqa: F811
    return lambda name: str(colours[0] / f"{name}.png")


def names(hits):
    return [Path(path).stem for path in hits.paths]


def test_the_descriptor_that_reads_text_is_chosen(index):
    hits = index.query(text=["red", "blue"], k=2)
    assert names(hits) == ["red", "orange", "blue", "purple"]
    assert [hit.query for hit in hits] == ["red", "red", "blue", "blue"]
    assert hits[0].distance == pytest.approx(2 / 3)
    vectors = index.embed(text=np.array(["red", "blue"]))
    assert index.search(vectors, k=2, using="colours").paths == hits.paths
    assert len(index.query(text=[])) == 0


def test_neither_words_nor_an_image_drown_the_other(index, image):
    assert names(index.query(image("red"), 1, text="green")) == ["yellow"]
    assert names(index.query(text="red", k=1, like=image("blue"))) == ["purple"]
    pairs = index.query([image("red"), image("blue")], 1, text=["green", "red"])
    assert names(pairs)[:2] == ["yellow", "red"] and names(pairs)[3] == "purple"
    assert pairs[3].query == f"{image('blue')} + red"


def test_unlike_filters_and_expansion(index, image):
    assert names(index.query(text="red", k=3, unlike=image("yellow"))) == ["red", "pink", "orange"]
    assert names(index.query(text="red", k=1, where="path NOT LIKE '%/red.png'")) == ["orange"]
    assert names(index.query(image("red"), 1, text="red", exclude_self=True)) == ["orange"]
    assert names(index.query(text="green", k=1, expand=True)) == ["green"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give an image"),
        ({"text": "red", "region": (0, 0, 5, 5)}, "Give an image"),
        ({"text": ""}, "empty"),
        ({"text": ["red", " \n\u200b"]}, "empty"),
        ({"text": b"red"}, "bytes is not text"),
        ({"text": ["red", float("nan")]}, "float is not text"),
        ({"text": "caf\udce9"}, "not UTF-8"),
        ({"text": "red " * 10**6}, "4,000,000 characters"),
        ({"text": "red", "using": "cdh"}, "cdh does not read text; use colours"),
    ],
)
def test_wrong_queries(index, arguments, message):
    with pytest.raises(UsageError, match=message):
        index.query(**arguments)


def test_without_a_text_descriptor_the_error_gives_the_command(photos, build, tmp_path, cbir):
    build(photos, tmp_path / "index", descriptor="cdh")
    finished = cbir("query", tmp_path / "index", "--text", "a red bus")
    assert finished.status == 2
    assert "cbir update INDEX --add-descriptor siglip" in finished.err


def test_the_command_keeps_text_as_text(index, image, cbir, tmp_path):
    formula, escape, markup = "=red()", "blue\x1b[2J", f"green and/or {MARKUP}"
    query = ["query", index.location, "-k", 1]
    query += ["--text", formula, "--text", escape, "--text", markup]
    records = list(map(json.loads, cbir(*query, "--json").out.splitlines()))
    assert [(r["query"], r["path"]) for r in records] == [
        (formula, image("red")),
        (escape, image("blue")),
        (markup, image("green")),
    ]
    assert next(csv.DictReader(io.StringIO(cbir(*query, "--csv").out)))["query"] == f"'{formula}"
    assert "blue\\x1b[2J" in cbir(*query).out
    for images, pictures in [([], 3), ([image("red")], 6)]:
        assert cbir(*query, *images, "--html", tmp_path / "page.html").status == 0
        page = Parsed((tmp_path / "page.html").read_text(encoding="utf-8"))
        assert markup in page.text and len(page.all("img")) == pictures
    assert "does not read text" in cbir(*query, "--using", "cdh").err


def test_ready_made_vectors_are_not_told_to_add_a_descriptor(build, tmp_path):
    frame = pd.DataFrame({"emb": list(np.eye(3, dtype=np.float32))})
    build(frame, tmp_path / "index", descriptor=None, vector_column="emb")
    with pytest.raises(UsageError, match="embed the text with the model that made them"):
        cbir_dist.open_index(tmp_path / "index").query(text="a red bus")
