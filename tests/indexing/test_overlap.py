"""Runs, readers and vacuums at the same time, each order of events forced in turn."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier
from types import SimpleNamespace

import pytest

import cbir_dist
from cbir_dist.errors import SnapshotExpiredError, UsageError
from cbir_dist.indexing import pipeline
from cbir_dist.store import Store, history
from tests.indexing.support import counts, files_in, head, interleaved, interrupt, ranking, rows_in
from tests.support import write_collection, write_image

STAGES = [(pipeline, name) for name in ("diff", "extract_all", "compact", "transform_all")]
STAGES += [(history, "commit")]
each_stage = pytest.mark.parametrize("stage", STAGES, ids=[name for _, name in STAGES])


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    """Where an index can go, and the options that reach it."""
    if request.param == "disk":
        return SimpleNamespace(index=tmp_path / "index", options={})
    bucket = request.getfixturevalue("bucket")
    return SimpleNamespace(index=f"{bucket.url}/index", options={"storage_options": bucket.options})


def test_runs_that_start_together_lose_nothing(place, tmp_path, build):
    sources = [write_collection(tmp_path / f"source {n}", 3, first_seed=10 * n) for n in range(3)]
    start = Barrier(len(sources))

    def run(source):
        start.wait()
        return build(source, place.index, **place.options)

    with ThreadPoolExecutor(len(sources)) as pool:
        reports = list(pool.map(run, sources))
    assert sorted((r.snapshot, r.added, r.total) for r in reports) == [
        (1, 3, 3),
        (2, 3, 6),
        (3, 3, 9),
    ]
    assert rows_in(place.index, **place.options) == files_in(*sources)


def test_the_loser_of_a_race_keeps_its_work(place, photos, tmp_path, build, spy):
    more = write_collection(tmp_path / "more", 6, first_seed=100)
    with interleaved(history, "commit", lambda: build(more, place.index, **place.options)):
        report = build(photos, place.index, **place.options)
    assert (counts(report), report.adopted) == ({"added": 24, "unchanged": 6}, 24)
    assert (len(spy.read), rows_in(place.index, **place.options)) == (30, files_in(photos, more))


@each_stage
def test_a_slow_run_does_not_undo_a_later_one(index, photos, update, stage):
    def overtake():
        write_image(photos / "red/000.jpg", 101)
        (photos / "new.jpg").rename(photos / "newer.jpg")
        return update(index)

    write_image(photos / "red/000.jpg", 100)
    write_image(photos / "new.jpg", 102)
    with interleaved(*stage, overtake):
        report = update(index)
    assert (counts(report), report.snapshot) == ({"unchanged": 25}, 2)
    assert rows_in(index) == files_in(photos)


def test_a_run_does_not_bring_back_a_removed_source(index, photos, tmp_path, build, update):
    more = write_collection(tmp_path / "more", 3, first_seed=100)
    build(more, index)
    write_image(more / "new.jpg", 103)
    with interleaved(history, "commit", lambda: cbir_dist.remove_source(index, more)):
        update(index)
    assert rows_in(index) == files_in(photos)


def test_first_runs_with_two_descriptors_do_not_mix(photos, tmp_path, build, sketch):
    other = partial(build, photos, tmp_path / "index", descriptor=sketch)
    with interleaved(history, "commit", other), pytest.raises(UsageError, match="holds sketch"):
        build(photos, tmp_path / "index")


@each_stage
def test_a_vacuum_in_the_middle_of_a_run_costs_only_time(index, photos, update, stage):
    update(index, refit="now")  # leaves something to delete at any stage
    write_collection(photos / "new", 6, first_seed=100)
    with interleaved(*stage, lambda: cbir_dist.vacuum(index, keep_days=0)) as vacuums:
        report = update(index)
    assert vacuums[0].files and counts(report) == {"added": 6, "unchanged": 24}
    assert (cbir_dist.verify(index), rows_in(index)) == ([], files_in(photos))


def test_a_default_vacuum_leaves_a_running_update_alone(index, photos, update):
    write_image(photos / "new.jpg", 100)
    with interleaved(history, "commit", lambda: cbir_dist.vacuum(index)) as vacuums:
        assert (update(index).snapshot, vacuums[0].files) == (2, 0)


@pytest.mark.parametrize(
    "moment", [(history, "commit"), (Store, "delete")], ids=["before", "after"]
)
def test_a_run_before_or_after_a_vacuums_commit_loses_no_file(index, photos, update, moment):
    write_collection(photos / "new", 6, first_seed=100)
    with pytest.raises(KeyboardInterrupt), interleaved(history, "commit", interrupt):
        update(index)
    with interleaved(*moment, lambda: update(index)) as reports:
        cbir_dist.vacuum(index, keep_days=0)
    assert reports[0].adopted == (6 if moment[1] == "commit" else 0)
    assert (cbir_dist.verify(index), rows_in(index)) == ([], files_in(photos))


def test_a_rollback_and_a_vacuum_cannot_both_win(index, photos, update):
    update(index, refit="now")
    with (
        pytest.raises(SnapshotExpiredError),
        interleaved(history, "commit", lambda: cbir_dist.vacuum(index, keep_days=0)),
    ):
        cbir_dist.rollback(index, 1)
    assert cbir_dist.verify(index) == []


def test_a_reader_keeps_its_snapshot_or_hears_that_it_expired(place, photos, build, update):
    index, options = place.index, place.options
    build(photos, index, partition_size=6, **options)
    busy, idle, asleep = (cbir_dist.open_index(index, workers=1, **options) for _ in range(3))
    before, folders = ranking(busy), {s.folder for s in head(index, **options).segments}

    (photos / "red/000.jpg").unlink()
    write_collection(photos / "new", 6, first_seed=100)
    assert update(index, **options).refitted
    assert not folders & {s.folder for s in head(index, **options).segments}  # all compacted
    cbir_dist.vacuum(index, **options)
    assert ranking(busy) == ranking(idle) == before

    cbir_dist.vacuum(index, keep_days=0, **options)
    with pytest.raises(SnapshotExpiredError, match="refresh"):
        ranking(asleep)
    assert rows_in(asleep.refresh()) == files_in(photos)


def test_verify_does_not_blame_a_vacuum(index, update):
    def replace_and_vacuum():
        update(index, refit="now")
        return cbir_dist.vacuum(index, keep_days=0)

    with interleaved(Store, "read", replace_and_vacuum):
        assert cbir_dist.verify(index) == []
