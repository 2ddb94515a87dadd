"""History, rollback and vacuum."""

import os
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import cbir_dist
from cbir_dist.errors import SnapshotExpiredError, UsageError
from cbir_dist.store import history
from tests.indexing.support import counts, files_in, head, ranking, rows_in, tree
from tests.support import write_image

DAY = 86_400
FOREIGN = [
    "notes.txt",
    "models/mine.npz",
    "segments/0000000000/photo.jpg",
    f"vectors/{'a' * 32}/README",
    f"scratch/{'a' * 32}.txt",
    f"backup/models/{'a' * 32}.npz",
    "snapshots/copy.json",
]


def sizes(store):
    with store.access("list") as backend:
        folders = [name for name in backend.children("") if "." not in name]
        return {file.name: file.size for folder in folders for file in backend.walk(folder)}


def test_history_and_rollback(photos, tmp_path, build, update):
    index = tmp_path / "index"
    build(photos, index)
    first = ranking(index)
    write_image(photos / "red/000.jpg", 100)
    update(index)
    assert (cbir_dist.rollback(index, 1), ranking(index)) == (3, first)
    listed = cbir_dist.open_index(index).history()
    assert [(row["snapshot"], row["operation"], row.get("changed")) for row in listed] == [
        (1, "update", 0),
        (2, "update", 1),
        (3, "rollback to 1", None),
    ]
    assert rows_in(index, snapshot=2) == files_in(photos)
    assert counts(update(index)) == {"changed": 1, "unchanged": 23}
    for number in (0, 5, 1.5):
        with pytest.raises(UsageError, match="choose from 1 to 4"):
            cbir_dist.rollback(index, number)


def test_vacuum_deletes_what_is_unneeded_and_its_own(store, photos, build, update):
    index, options = store.location, {"storage_options": store.storage_options}
    build(photos, index, partition_size=6, **options)
    update(index, params={"keep": 10}, **options)
    replaced = history.read_snapshot(store, 1).segments[0].folder
    foreign = [*FOREIGN, f"{replaced}/notes.txt"]
    for name in [*foreign, f"scratch/{'c' * 32}"]:
        store.write(name, b"something")
    before, answers = sizes(store), ranking(index, **options)

    assert cbir_dist.vacuum(index, **options).files == 0
    planned = cbir_dist.vacuum(index, keep_days=0, dry_run=True, **options)
    assert sizes(store) == before
    report = cbir_dist.vacuum(index, keep_days=0, **options)
    after = sizes(store)
    gone = {name for name in before.keys() - after.keys() if "segment-lists" not in name}
    assert report == planned
    assert (report.files, report.bytes, report.oldest) == (len(gone), sum(map(before.get, gone)), 2)

    assert all(store.read_if_present(name) for name in foreign)
    documents = ("zarr.json", "manifest.json", "checksums", ".json.gz")
    data = {name for name in after if not name.endswith(documents) and "snapshots" not in name}
    assert sum("segment-lists" in name for name in after) == 2
    assert data - set(foreign) == {file.name for file in history.head(store).files()}
    assert (cbir_dist.verify(index, **options), ranking(index, **options)) == ([], answers)
    assert cbir_dist.vacuum(index, keep_days=0, **options).files == 0
    assert [row["snapshot"] for row in cbir_dist.open_index(index, **options).history()] == [2, 3]
    with pytest.raises(SnapshotExpiredError):
        cbir_dist.open_index(index, snapshot=1, **options)


def test_a_snapshot_is_kept_from_the_time_it_was_replaced(photos, tmp_path, build):
    index, now = tmp_path / "index", time.time()
    for keep, days_ago in [(10, 30), (11, 20), (12, 3)]:
        with pytest.MonkeyPatch.context() as patch:
            clock = SimpleNamespace(time=partial(float, now - days_ago * DAY))
            patch.setattr(history, "time", clock)
            build(photos, index, params={"keep": keep})
    second = ranking(index, snapshot=2)
    young = Path(index, "scratch", "c" * 32)
    for path in index.rglob("*"):
        os.utime(path, (0, now - 30 * DAY))
    young.touch()

    assert cbir_dist.vacuum(index).oldest == 2
    assert (ranking(index, snapshot=2), young.exists()) == (second, True)
    assert cbir_dist.vacuum(index, keep_days=2).oldest == 3
    assert cbir_dist.vacuum(index, keep_days=100).oldest == 3


def test_files_that_a_rollback_took_up_again_stay(photos, tmp_path, build, update):
    index = tmp_path / "index"
    build(photos, index, partition_size=6)
    first = ranking(index)
    update(index, params={"keep": 10})
    cbir_dist.rollback(index, 1)
    assert cbir_dist.vacuum(index, keep_days=0).files
    assert (cbir_dist.verify(index), ranking(index), head(index).oldest) == ([], first, 3)


def test_vacuum_follows_no_link_and_touches_no_other_folder(photos, tmp_path, build):
    index, outside = tmp_path / "index", tmp_path / "outside"
    build(photos, index)
    write_image(outside / "x.zarr/c.0", 0)
    (index / "vectors" / ("a" * 32)).symlink_to(outside)
    before = tree(outside), tree(photos)
    assert cbir_dist.vacuum(index, keep_days=0).files == 0
    with pytest.raises(cbir_dist.CbirError, match="There is no index"):
        cbir_dist.vacuum(photos, keep_days=0)
    assert (tree(outside), tree(photos)) == before
    for days in (-1, float("nan")):
        with pytest.raises(UsageError):
            cbir_dist.vacuum(index, keep_days=days)
