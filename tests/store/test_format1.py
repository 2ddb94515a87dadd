"""An index of format 1 opens whole, answers as it did, and goes on in format 2."""

import json

import pytest

import cbir_dist
from cbir_dist.store import history
from tests.indexing.support import counts, tree
from tests.store.frozen import FOLDER, unpack_frozen
from tests.support import picture

DESCRIPTORS = sorted(path.stem for path in FOLDER.glob("*.zip"))


def assert_answers(index, expected, by_image=False, **options):
    opened = cbir_dist.open_index(index, workers=1, **options)
    query = picture(100) if by_image else opened.find("memory://photos/00.jpg")
    assert opened.query(query, k=20).records() == [
        hit | {"distance": pytest.approx(hit["distance"], abs=2e-3 if by_image else 1e-6)}
        for hit in expected["new" if by_image else "indexed"]
    ]
    assert opened.skipped() == expected["skipped"]


def test_every_descriptor_of_that_release_is_covered():
    assert DESCRIPTORS == ["cdh", "dinov2", "fusion", "hcs-1", "hcs-2", "hcs-3", "hcs-4"]


@pytest.mark.parametrize("descriptor", DESCRIPTORS)
def test_it_is_read_as_it_is(tmp_path, descriptor):
    answers, before = unpack_frozen(descriptor, tmp_path), tree(tmp_path)
    for number, expected in enumerate(answers, 1):
        assert_answers(tmp_path, expected, snapshot=number)
    if descriptor != "dinov2":  # whose pinned features are tested with its weights
        assert_answers(tmp_path, answers[-1], by_image=True)
    listed = cbir_dist.open_index(tmp_path).history()
    assert [(row["total"], row["changed"]) for row in listed] == [(12, 0), (11, 0), (11, 1)]
    assert (cbir_dist.verify(tmp_path), tree(tmp_path)) == ([], before)


@pytest.mark.parametrize(
    ("descriptor", "store"),
    [*((name, "disk") for name in DESCRIPTORS), ("fusion", "s3")],
    indirect=["store"],
)
def test_it_updates_and_rolls_back_with_no_image(store, tmp_path, update, descriptor):
    answers = unpack_frozen(descriptor, tmp_path / "frozen")
    for path in (tmp_path / "frozen").rglob("*"):
        if path.is_file():
            store.write(path.relative_to(tmp_path / "frozen").as_posix(), path.read_bytes())
    index, options = store.location, {"storage_options": store.storage_options}
    before = history.head(store)

    report = update(index, **options)
    assert (report.snapshot, report.unchanged, report.decoded, report.refitted) == (4, 11, 0, False)
    assert report.read == counts(report)["failed"] == 1  # the bad file, for the newer decoder
    after = history.head(store)
    assert [file for file in after.files() if file != after.failures] == before.files()
    assert json.loads(bytes(store.read_if_present(history.snapshot_name(4))))["format"] == 2
    assert_answers(index, answers[2], **options)
    assert update(index, **options).snapshot == 4

    cbir_dist.rollback(index, 1, **options)
    assert cbir_dist.vacuum(index, keep_days=0, **options).files
    assert_answers(index, answers[0], **options)
    assert cbir_dist.verify(index, **options) == []
