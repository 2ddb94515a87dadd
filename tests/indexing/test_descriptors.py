"""Several descriptors in one index."""

import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest

import cbir_dist
from cbir_dist.errors import RemovalError, UsageError
from cbir_dist.images import jpeg
from cbir_dist.indexing import pipeline
from cbir_dist.store import history
from tests.indexing.plugin import Sketch
from tests.indexing.support import counts, everything, head, interleaved, interrupt, ranking
from tests.support import picture, write_image

pytestmark = pytest.mark.usefixtures("sketch")


def names(index):
    return [record.name for record in head(index).descriptors]


def test_adding_one_changes_no_result_of_another(index, photos, tmp_path, build, update, spy):
    before = everything(index)
    with interleaved(history, "commit", lambda: everything(index)) as meanwhile:
        report = update(index, add_descriptor="Sketch", params={"seed": 3})
    assert (counts(report), report.refitted, len(spy.decode)) == ({"changed": 24}, False, 24)
    assert [everything(index)] == meanwhile == [before]
    assert (names(index), head(index).descriptors[0].model.changes) == (["cdh", "sketch"], 0)
    assert update(index, add_descriptor="sketch").snapshot == report.snapshot

    build(photos, tmp_path / "alone", descriptor="sketch", params={"seed": 3})
    assert ranking(index, using="sketch") == ranking(tmp_path / "alone") != ranking(index)


def test_one_decode_gives_each_the_pixels_that_it_would_get_alone(tmp_path, build, monkeypatch):
    (photos := tmp_path / "photos").mkdir()
    for seed, (side, kind) in enumerate([(60, "jpg"), (200, "jpg"), (1100, "jpg"), (600, "png")]):
        picture(seed, (side, side)).save(photos / f"{seed}.{kind}")
    scales, read_pixels = [], jpeg.read_pixels
    monkeypatch.setattr(jpeg, "read_pixels", lambda *a: scales.append(a[2]) or read_pixels(*a))
    assert build(photos, tmp_path / "both", add_descriptor="sketch").decoded == 4
    assert sorted(scales) == [1, 1, 2, 8]  # only the middle JPEG is wanted at two scales
    for name in ("cdh", "sketch"):
        build(photos, tmp_path / name, descriptor=name)
        assert ranking(tmp_path / "both", using=name) == ranking(tmp_path / name)


def test_an_interrupted_addition_is_taken_up_again(index, update):
    with pytest.raises(KeyboardInterrupt), interleaved(history, "commit", interrupt):
        update(index, add_descriptor="sketch")
    report = update(index, add_descriptor="sketch")
    assert (report.adopted, report.read, names(index)) == (24, 0, ["cdh", "sketch"])


def test_an_addition_loses_no_image_that_cannot_be_read(index, photos, update):
    vanish = (photos / "red/000.jpg").unlink
    with interleaved(pipeline, "extract_all", vanish), pytest.raises(RemovalError, match="1 index"):
        update(index, add_descriptor="sketch")
    assert head(index).number == 1


def test_dropping_one_reads_nothing_and_frees_its_files(photos, tmp_path, build, update, spy):
    build(photos, index := tmp_path / "index", add_descriptor="sketch")
    before = ranking(index, using="sketch")
    spy.read.clear()
    assert counts(update(index, drop_descriptor="cdh")) == {"unchanged": 24}
    assert (names(index), ranking(index), spy.read) == (["sketch"], before, [])
    cbir_dist.vacuum(index, keep_days=0)
    assert not list(index.glob("segments/*/*/*cdh*"))
    assert (len(list(index.glob("models/*"))), cbir_dist.verify(index)) == (1, [])
    assert update(index, drop_descriptor="cdh").snapshot == head(index).number  # as a job would


def test_the_default_can_be_any_that_is_held(index, update):
    update(index, add_descriptor="sketch")
    before = ranking(index, using="sketch")
    assert update(index, descriptor="sketch").read == 0
    assert (names(index), ranking(index)) == (["sketch", "cdh"], before)


@pytest.mark.parametrize("params", [{"sketch.dimensions": 5}, {"sketch": {"dimensions": 5}}])
def test_a_parameter_can_name_its_descriptor(index, update, params):
    update(index, add_descriptor="sketch")
    before = ranking(index)
    assert update(index, params=params).read == 0
    assert cbir_dist.open_index(index).embed(picture(0), using="sketch").shape == (1, 5)
    assert ranking(index) == before


def test_a_runtime_parameter_changes_nothing_that_is_stored(photos, tmp_path, build, monkeypatch):
    monkeypatch.setattr(Sketch, "runtime_parameters", ("gate",))
    build(photos, index := tmp_path / "index", descriptor="sketch")
    before = head(index).files()
    report = build(photos, index, descriptor="sketch", params={"gate": "elsewhere"})
    assert (report.read, report.refitted, head(index).files()) == (0, False, before)
    assert cbir_dist.open_index(index).info()["parameters"]["gate"] == "elsewhere"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop_descriptor": "cdh"}, "needs a descriptor"),
        ({"drop_descriptor": "cdg"}, "There is no descriptor 'cdg'"),
        ({"add_descriptor": "sketch", "drop_descriptor": "sketch"}, "both asked for and dropped"),
        ({"params": {"sketch.seed": 1}}, "names no descriptor here: cdh"),
        ({"add_descriptor": ["sketch", "fusion"], "params": {"dimensions": 4}}, "sketch.dim.* or"),
        ({"descriptor": "sketch"}, "--change-descriptor, or .* --add-descriptor"),
    ],
)
def test_mistakes_change_nothing(index, update, options, message):
    with pytest.raises(UsageError, match=message):
        update(index, **options)
    assert head(index).number == 1


def test_using_reaches_all_that_uses_vectors(index, photos, tmp_path, build, cbir, client):
    assert (
        cbir("update", index, "--add-descriptor", "sketch", "--param", "sketch.seed=3").status == 0
    )
    build(photos, tmp_path / "alone", descriptor="sketch", params={"seed": 3})
    both, alone = (cbir_dist.open_index(p, client=client) for p in (index, tmp_path / "alone"))
    image, using = photos / "red/000.jpg", {"using": "sketch"}
    for method in ("features", "vectors", "neighbours"):
        ours, theirs = getattr(both, method)(**using), getattr(alone, method)()
        assert np.array_equal(ours.compute(scheduler="sync"), theirs.compute(scheduler="sync"))
    assert both.search(alone.embed(image), **using).paths == alone.query(image).paths
    marks = {"like": [3], "unlike": [5], "expand": True}
    assert both.query(0, **marks, **using).records() == alone.query(0, **marks).records()
    for command in (["query", image], ["evaluate"]):
        ours = cbir(command[0], index, *command[1:], "--json", "--using", "sketch")
        assert ours.records == cbir(command[0], tmp_path / "alone", *command[1:], "--json").records
    cbir("export", index, tmp_path / "out", "--using", "sketch")
    assert pq.read_table(tmp_path / "out")["vector"].type.list_size == 12
    assert "--add-descriptor fusion" in cbir("query", index, image, "--using", "fusion").err


def test_a_pickled_index_keeps_its_snapshot_and_descriptor(index, photos, update, client):
    update(index, add_descriptor="sketch")
    opened = cbir_dist.open_index(index, using="sketch", client=client)
    write_image(photos / "new.jpg", 100)
    update(index)
    assert everything(pickle.loads(pickle.dumps(opened))) == everything(opened)

    def nearest(frame, opened):
        return frame["path"].map(lambda path: opened.query(path, k=1).paths[0])

    found = opened.images().map_partitions(nearest, opened, meta=("path", str))
    assert client.compute(found).result().tolist() == opened.find(range(24)).paths


def test_changing_another_descriptor_leaves_the_defaults_assets(index, update, monkeypatch):
    update(index, add_descriptor="sketch")
    monkeypatch.setattr("cbir_dist.descriptors.cdh.Cdh.create_assets", None)
    assert update(index, params={"sketch.seed": 1}, change_descriptor=True).decoded == 24
