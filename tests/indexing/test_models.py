"""When the model is fitted again, borrowed, or replaced with the descriptor."""

from contextlib import nullcontext

import numpy as np
import pytest

import cbir_dist
from cbir_dist.descriptors.cdh import Cdh
from cbir_dist.errors import NotAnIndexError, RemovalError, UsageError
from cbir_dist.indexing import pipeline
from cbir_dist.store import history
from tests.indexing.support import about, counts, files_in, head, interleaved, ranking, rows_in
from tests.support import picture, write_collection, write_image


def test_a_refit_comes_once_a_tenth_has_changed(photos, tmp_path, build, update, sketch, spy):
    index = tmp_path / "index"
    build(photos, index, descriptor=sketch)
    before = ranking(index)
    (photos / "red").rename(photos / "moves do not count")
    write_image(photos / "a.jpg", 100)
    assert not update(index).refitted
    write_image(photos / "a.jpg", 101)
    assert not update(index).refitted
    assert {distance for _, distance in before} < {distance for _, distance in ranking(index)}

    (photos / "blue/002.jpg").unlink()
    assert not update(index, refit="never").refitted
    spy.read.clear()
    assert (update(index).refitted, update(index).refitted, spy.read) == (True, False, [])
    assert (
        head(index).descriptors[0].model.fitted_on,
        head(index).descriptors[0].model.changes,
    ) == (24, 0)
    build(photos, tmp_path / "fresh", descriptor=sketch)
    assert ranking(index) == ranking(tmp_path / "fresh")


def test_a_refit_on_request(index, update, spy):
    before = ranking(index)
    report = update(index, refit="now")
    assert (counts(report), report.refitted, report.snapshot) == ({"unchanged": 24}, True, 2)
    assert (ranking(index), spy.read) == (before, [])


@pytest.mark.parametrize("descriptor", ["cdh", "sketch"])
def test_the_partitioning_does_not_change_the_model(photos, tmp_path, build, sketch, descriptor):
    for seed in range(6):  # copies must not weigh on the sample
        write_image(photos / f"copy {seed}.jpg", seed)
    for size in (3, 100):
        build(photos, tmp_path / str(size), descriptor=descriptor, partition_size=size)
    assert ranking(tmp_path / "3") == ranking(tmp_path / "100")


def test_a_parameter_of_the_model_alone_needs_no_image(index, update, spy):
    report = update(index, params={"keep": 20})
    assert (counts(report), report.refitted, spy.read) == ({"unchanged": 24}, True, [])
    assert update(index).snapshot == 2
    assert cbir_dist.open_index(index).embed(picture(0)).shape == (1, 20)


@pytest.mark.parametrize("change", [{"descriptor": "sketch"}, {"params": {"space": "lab"}}])
def test_other_features_need_confirming(index, photos, tmp_path, build, update, sketch, change):
    before = ranking(index)
    with pytest.raises(UsageError, match="--change-descriptor"):
        update(index, **change)
    with interleaved(history, "commit", lambda: ranking(index)) as meanwhile:
        report = update(index, change_descriptor=True, **change)
    assert (counts(report), report.decoded, meanwhile) == ({"changed": 24}, 24, [before])
    build(photos, tmp_path / "fresh", **change)
    assert ranking(index) == ranking(tmp_path / "fresh") != before
    assert (update(index).snapshot, ranking(index, snapshot=1)) == (2, before)
    cbir_dist.rollback(index, 1)
    assert (counts(update(index)), ranking(index)) == ({"unchanged": 24}, before)


def test_features_of_two_descriptors_never_mix(index, photos, tmp_path, build, update):
    change = {"params": {"space": "lab"}, "change_descriptor": True}
    vanish = (photos / "red/000.jpg").unlink
    with interleaved(pipeline, "extract_all", vanish), pytest.raises(RemovalError, match="1 index"):
        update(index, **change)
    assert head(index).number == 1
    report = update(index, **change)
    assert (counts(report), report.decoded) == ({"changed": 23, "removed": 1}, 0)
    build(photos, tmp_path / "fresh", params={"space": "lab"})
    assert ranking(index) == ranking(tmp_path / "fresh")


def test_rows_that_cannot_be_described_again_go_if_allowed(index, photos, update):
    with interleaved(pipeline, "extract_all", (photos / "red/000.jpg").unlink):
        report = update(index, params={"space": "lab"}, change_descriptor=True, allow_removal=True)
    assert (counts(report), report.total) == ({"changed": 23, "removed": 1, "failed": 1}, 23)
    assert rows_in(index) == files_in(photos)


def test_a_new_version_of_the_descriptor_is_refused_until_confirmed(index, update, monkeypatch):
    monkeypatch.setattr(Cdh, "version", Cdh.version + 1)
    for attempt in (update, ranking):
        with pytest.raises(NotAnIndexError, match="--descriptor cdh --change-descriptor"):
            attempt(index)
    assert counts(update(index, descriptor="cdh", change_descriptor=True)) == {"changed": 24}
    assert len(ranking(index)) == 24


def test_a_borrowed_model_gives_the_lenders_distances(photos, tmp_path, build, update, sketch):
    lender, index = tmp_path / "lender", tmp_path / "index"
    build(photos, lender, descriptor=sketch, params={"seed": 7})
    assert not build(photos / "red", index, descriptor=None, model_from=lender).refitted
    assert set(ranking(index)) < set(ranking(lender))
    assert update(index, model_from=lender).snapshot == 1
    assert update(index, model_from=cbir_dist.open_index(lender)).snapshot == 1
    with pytest.raises(UsageError, match="A dict is no index"):
        update(index, model_from={})

    write_collection(photos / "red", 6, first_seed=100)
    assert not update(index).refitted
    vectors = [cbir_dist.open_index(place).embed(picture(0)) for place in (lender, index)]
    assert np.array_equal(*vectors)
    assert update(index, refit="now").refitted and not head(index).descriptors[0].model.pinned

    update(lender)
    assert update(index, model_from=lender).read == 0
    assert set(ranking(index)) < set(ranking(lender))


def test_a_borrowed_model_brings_its_descriptor(index, photos, tmp_path, build, update, sketch):
    build(photos, tmp_path / "lender", descriptor=sketch)
    for options, message in [
        ({}, "--change-descriptor"),
        ({"descriptor": "cdh"}, "its own descriptor"),
        ({"refit": "now"}, "borrowed or refitted"),
    ]:
        with pytest.raises(UsageError, match=message):
            update(index, model_from=tmp_path / "lender", **options)


@pytest.mark.parametrize(
    ("descriptor", "params", "before", "after"),
    [
        ("fusion", {}, 60, 70),
        ("fusion", {}, 120, 140),  # the vectors get shorter
        ("fusion", {}, 390, 450),  # and longer
        ("cdh", {}, 60, 70),
        ("cdh", {"keep": 100}, 60, 70),
    ],
)
def test_saved_vectors_outlive_a_refit(tmp_path, build, update, descriptor, params, before, after):
    photos, location = write_collection(tmp_path / "photos", before), tmp_path / "index"
    build(photos, location, descriptor=descriptor, params=params)
    index = cbir_dist.open_index(location, workers=1)
    paths = index.query(picture(0), k=before).paths
    saved, model = index.embed(index.find(paths)), index.info()["model"]
    assert index.search(saved, k=1, model=model).paths == paths

    write_collection(photos, after - before, first_seed=before)
    assert update(location).refitted
    assert index.refresh().search(saved, k=1).paths == paths
    is_same = np.array_equal(saved, index.embed(index.find(paths)))
    with nullcontext() if is_same else pytest.raises(UsageError, match=f"come from model {model}"):
        index.search(saved, model=model)
    build(photos, tmp_path / "fresh", descriptor=descriptor, params=params)
    assert dict(ranking(location)) == about(ranking(tmp_path / "fresh"))
