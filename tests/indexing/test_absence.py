"""A row goes only when its file is proven to be gone."""

import errno
import os
import shutil
from contextlib import contextmanager

import pytest

import cbir_dist
from cbir_dist.errors import RemovalError, StorageError
from cbir_dist.indexing import pipeline
from cbir_dist.storage.disk import Disk
from tests.indexing.support import counts, files_in, head, interleaved, mounted, rows_in
from tests.storage.support import hung_mount
from tests.support import encoded, picture, write_collection, write_image


@pytest.fixture
def impatient(monkeypatch):
    """Short back-off. On a busy machine a sound request may time out too, so use it sparingly."""
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "2")


@contextmanager
def forbidden(*paths):
    """Permission bits would not stop root."""
    original, names = os.open, set(map(str, paths))

    def guarded(path, *arguments, **options):
        if str(path).rstrip("/") in names:
            raise PermissionError(errno.EACCES, "Permission denied")
        return original(path, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "open", guarded)
        yield


def test_an_unreadable_folder_keeps_its_rows_and_the_rest_is_updated(index, photos, update):
    red = files_in(photos / "red")
    (photos / "red/000.jpg").unlink()
    (photos / "blue/002.jpg").unlink()
    write_image(photos / "red2/new.jpg", 100)
    with forbidden(photos / "red"):
        report = update(index, allow_removal=True)
    assert counts(report) == {"added": 1, "removed": 1, "unchanged": 15, "failed": 8}
    assert (report.total, report.complete) == (24, False)
    assert report.failures == {str(photos / "red"): "Permission denied"}
    assert rows_in(index) == sorted({*files_in(photos), *red})
    assert counts(update(index)) == {"removed": 1, "unchanged": 23}


def test_a_source_that_is_not_there_keeps_its_rows(index, photos, tmp_path, cbir):
    photos.rename(tmp_path / "elsewhere")
    finished = cbir("update", index, "--json", "--allow-removal")
    (record,) = finished.records
    assert (finished.status, record["failed"], record["total"]) == (1, 24, 24)
    assert head(index).number == 2  # which records the failure, once
    assert cbir("update", index, "--json").records[0]["snapshot"] == 2
    assert str(photos) in finished.err


@pytest.mark.parametrize("follow_to", [None, "moved"])
def test_a_disk_unmounted_from_a_small_subfolder_keeps_its_rows(
    index, photos, tmp_path, update, follow_to
):
    disk = write_collection(tmp_path / "disk", 2, first_seed=100)
    with mounted(photos / "usb disk", "--bind", disk):
        assert counts(update(index)) == {"added": 2, "unchanged": 24}
    if follow_to:
        cbir_dist.move_source(index, photos, photos := photos.rename(tmp_path / follow_to))
    for seed in (102, 103):  # the mount is remembered across commits
        write_image(photos / f"{seed}.jpg", seed)
        report = update(index, allow_removal=True)
        assert (report.added, report.removed, report.failed, report.complete) == (1, 0, 2, False)
    with mounted(photos / "usb disk", "--bind", disk):
        (disk / "green/100.jpg").unlink()
        assert counts(update(index)) == {"removed": 1, "unchanged": 27}
    report = update(index, exclude=["usb disk"])
    assert (counts(report), report.complete) == ({"removed": 1, "unchanged": 26}, True)
    (photos / "usb disk").rmdir()
    assert update(index).complete


def test_an_unmounted_source_keeps_its_rows(photos, tmp_path, build, update):
    with mounted(tmp_path / "mount", "--bind", photos):
        build(tmp_path / "mount", tmp_path / "index")
    report = update(tmp_path / "index", allow_removal=True)
    assert (counts(report), report.total, report.complete) == ({"failed": 24}, 24, False)


@pytest.mark.parametrize("point", ["source/usb", "source", "."], ids=["below", "root", "above"])
def test_a_former_mount_point_proves_nothing_until_it_is_forgotten(
    tmp_path, build, update, cbir, monkeypatch, point
):
    top, index = tmp_path / "top", tmp_path / "index"
    (tmp_path / "disk").mkdir()
    with mounted(top / point, "--bind", tmp_path / "disk"):
        write_collection(top / "source/usb", 2)
        for seed in (100, 101, 102):
            write_image(top / f"source/{seed}.jpg", seed)
        build(top / "source", index)
    on_disk = 2 if point == "source/usb" else 5
    (top / "source/usb/empty").mkdir(parents=True)
    finished = cbir("update", index, "--allow-removal")
    assert (finished.status, len(rows_in(index))) == (1, 5)
    assert f"CBIR_FORGET_MOUNTS={top / point} " in finished.err
    write_image(top / "source/usb/stray.jpg", 103)
    monkeypatch.setenv("CBIR_FORGET_MOUNTS", str(tmp_path / "another disk"))
    report = update(index, allow_removal=True)
    assert (report.removed, report.failed, report.complete) == (0, on_disk, False)
    monkeypatch.setenv("CBIR_FORGET_MOUNTS", str(top / point))
    report = update(index, allow_removal=True)
    assert (report.removed, report.complete) == (on_disk, True)
    monkeypatch.delenv("CBIR_FORGET_MOUNTS")
    assert update(index).complete


def test_a_source_moved_off_its_disk_leaves_the_mount_behind(photos, tmp_path, build, update):
    with mounted(tmp_path / "mount", "--bind", photos):
        build(tmp_path / "mount", tmp_path / "index")
    cbir_dist.move_source(tmp_path / "index", tmp_path / "mount", photos)
    assert update(tmp_path / "index").complete


def test_a_hung_mount_ends_the_run_and_removes_nothing(index, photos, cbir, monkeypatch):
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "0.3")
    with hung_mount(photos / "red"):
        finished = cbir("update", index, "--allow-removal")
    assert (finished.status, head(index).number) == (1, 1)
    assert f"holds {photos} hangs" in finished.err


def test_a_dangling_link_fails_only_the_images_indexed_through_it(index, photos, tmp_path, update):
    disk = write_collection(tmp_path / "disk", 3, first_seed=100)
    (photos / "folder").symlink_to(disk / "red")
    (photos / "file.jpg").symlink_to(disk / "green/100.jpg")
    (photos / "never there.jpg").symlink_to(disk / "nothing")
    report = update(index)
    assert (counts(report), report.complete) == ({"added": 2, "unchanged": 24}, True)
    shutil.rmtree(disk)
    report = update(index)
    assert (counts(report), report.complete) == ({"unchanged": 24, "failed": 2}, False)
    assert report.total == 26


def test_a_changed_file_that_cannot_be_read_keeps_its_old_row(index, photos, update):
    before = rows_in(index)
    unreadable = write_image(photos / "red/000.jpg", 100), write_image(photos / "new.jpg", 101)
    with forbidden(*unreadable):
        report = update(index)
    assert (counts(report), report.total) == ({"unchanged": 23, "failed": 2}, 24)
    assert (rows_in(index), report.snapshot) == (before, 2)
    assert counts(update(index)) == {"added": 1, "changed": 1, "unchanged": 23}
    assert rows_in(index) == files_in(photos)


def test_a_file_that_goes_between_listing_and_reading_is_left_to_the_next_run(
    index, photos, update
):
    with interleaved(pipeline, "extract_all", write_image(photos / "red/000.jpg", 100).unlink):
        assert counts(update(index)) == {"unchanged": 23, "failed": 1}
    assert counts(update(index)) == {"removed": 1, "unchanged": 23}


def test_a_file_edited_between_listing_and_reading_gets_the_token_of_the_read(
    index, photos, update
):
    path = write_image(photos / "red/000.jpg", 100)
    with interleaved(pipeline, "extract_all", lambda: write_image(path, 101)):
        update(index)
    assert (rows_in(index), update(index).read) == (files_in(photos), 0)


@pytest.mark.parametrize(("unreadable", "status"), [(1, 0), (2, 1)])
def test_past_one_percent_of_failed_reads_the_run_commits_and_exits_1(
    index, photos, cbir, unreadable, status
):
    paths = [shutil.copy(photos / "red/000.jpg", photos / f"{n}.jpg") for n in range(100)]
    with forbidden(*paths[:unreadable]):
        finished = cbir("update", index, "--json")
    (record,) = finished.records
    assert (finished.status, record["failed"], record["snapshot"]) == (status, unreadable, 2)
    assert record["total"] == len(rows_in(index)) == 124 - unreadable


def test_a_transient_disk_error_is_retried(index, photos, update):
    def fail():
        raise OSError(errno.EIO, "Input/output error")

    write_image(photos / "new.jpg", 100)
    with interleaved(Disk, "read", fail):
        report = update(index)
    assert counts(report) == {"added": 1, "unchanged": 24}


def test_removing_most_of_a_source_needs_confirming(index, photos, tmp_path, build, update, cbir):
    build(write_collection(tmp_path / "larger", 30, first_seed=100), index)
    for path, _ in files_in(photos)[:13]:
        os.remove(path)  # noqa: PTH107
    finished = cbir("update", index)
    assert finished.status == 1
    assert "would remove 13 of the 24" in finished.err and "--allow-removal" in finished.err
    assert (head(index).number, update(index, dry_run=True).removed) == (2, 13)
    assert counts(update(index, allow_removal=True)) == {"removed": 13, "unchanged": 41}


def test_removing_half_or_moving_everything_needs_no_confirming(index, photos, update):
    for folder in list(photos.iterdir()):
        folder.rename(f"{folder} renamed")
    assert counts(update(index)) == {"moved": 24}
    for path in sorted(photos.rglob("*.jpg"))[:12]:
        path.unlink()
    assert counts(update(index)) == {"removed": 12, "unchanged": 12}


def test_most_files_turning_bad_needs_confirming(index, photos, update):
    for path in sorted(photos.rglob("*.jpg"))[:20]:
        path.write_bytes(b"encrypted")
    with pytest.raises(RemovalError, match="20 of the 24"):
        update(index)


@pytest.fixture
def remote(photos, bucket, proxy, build):
    """An index on S3 of eight images there, and the options that lead through the proxy."""
    bucket.upload(photos / "red", "raw")
    options = {"storage_options": bucket.through(proxy).options}
    build(f"{bucket.url}/raw", f"{bucket.url}/index", **options)
    return f"{bucket.url}/index", options


@pytest.mark.parametrize("fault", [503, "reset", "hang"])
def test_a_transient_failure_on_s3_is_retried(remote, bucket, proxy, update, impatient, fault):
    index, options = remote
    bucket.put("raw/new.jpg", encoded(picture(100)))
    faults = {"new.jpg": fault, "prefix=raw": fault}
    proxy.rule = lambda _, path: next((faults.pop(k) for k in list(faults) if k in path), None)
    assert (counts(update(index, **options)), faults) == ({"added": 1, "unchanged": 8}, {})


def test_a_lasting_failure_on_s3_is_retried_by_the_next_run(
    remote, bucket, proxy, update, impatient
):
    index, options = remote
    before = rows_in(index, **options)
    bucket.put("raw/000.jpg", encoded(picture(100)))
    proxy.rule = lambda _, path: 500 if "000.jpg" in path else None
    assert counts(update(index, **options)) == {"unchanged": 7, "failed": 1}
    assert rows_in(index, **options) == before
    proxy.rule = None
    assert counts(update(index, **options)) == {"changed": 1, "unchanged": 7}


def test_an_archived_object_fails_no_run_and_is_indexed_once_restored(
    remote, bucket, proxy, update
):
    index, options = remote
    bucket.put("raw/new.jpg", encoded(picture(100)))
    proxy.rule = lambda _, path: (403, "InvalidObjectState") if path.endswith(".jpg") else None
    report = update(index, **options)
    assert (counts(report), report.complete, report.snapshot) == ({"unchanged": 8}, True, 2)
    assert "archived" in report.failures[f"{bucket.url}/raw/new.jpg"]
    proxy.rule = None
    assert counts(update(index, **options)) == {"added": 1, "unchanged": 8}


def test_a_failed_listing_page_removes_nothing(remote, bucket, proxy, tmp_path, update):
    index, options = remote
    (tmp_path / "notes").mkdir()
    for number in range(1000):  # they sort after 000.jpg, and push the others to a second page
        (tmp_path / f"notes/001-{number}.txt").touch()
    bucket.upload(tmp_path / "notes", "raw")
    proxy.rule = lambda _, path: 403 if "continuation-token" in path else None
    report = update(index, allow_removal=True, **options)
    assert (counts(report), report.total) == ({"unchanged": 1, "failed": 7}, 8)
    assert not report.complete


def test_expired_credentials_remove_nothing(remote, bucket, proxy, update):
    index, options = remote
    proxy.rule = lambda _, path: 403 if "raw" in path else None
    report = update(index, allow_removal=True, **options)
    assert (counts(report), report.total, report.complete) == ({"failed": 8}, 8, False)
    proxy.rule = lambda _, path: 403
    with pytest.raises(StorageError, match="your access"):
        update(index, allow_removal=True, **options)
    assert head(index, bucket.options).number == report.snapshot


def test_an_empty_prefix_proves_nothing(remote, bucket, update):
    index, options = remote
    for key in bucket.keys("raw/"):
        bucket.delete(key)
    report = update(index, **options)
    assert (counts(report), report.total, report.complete) == ({"failed": 8}, 8, False)


@pytest.mark.parametrize(("unreadable", "complete"), [(1, True), (2, False)])
def test_failures_count_against_the_size_of_their_source(
    photos, tmp_path, build, update, monkeypatch, unreadable, complete
):
    def read(self, location, *arguments):
        if "locked" in location:
            raise PermissionError(13, "Permission denied")
        return real_read(self, location, *arguments)

    real_read, index = Disk.read, tmp_path / "index"
    monkeypatch.setattr(Disk, "read", read)
    large = write_collection(tmp_path / "large", 120)
    for number in range(unreadable):
        write_image(large / f"locked {number}.jpg", 200 + number)
    busy, quiet = build([large, photos], index), update(index)
    assert (busy.failed, busy.complete) == (quiet.failed, quiet.complete) == (unreadable, complete)
    write_image(photos / "locked.jpg", 300)  # a large source does not hide a small one's trouble
    assert not update(index).complete
