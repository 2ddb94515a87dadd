"""What an update does about each kind of change, and how it counts it."""

import os
import shutil

import pytest

import cbir_dist
from cbir_dist.errors import NotAnIndexError, SourceError, UsageError
from cbir_dist.images import formats
from cbir_dist.indexing import builder, existing, ranges
from cbir_dist.sources.listing import ListingBuilder
from cbir_dist.store import Store
from tests.indexing.support import (
    counts,
    files_in,
    head,
    overwrite_unnoticed,
    ranking,
    rows_in,
    tree,
)
from tests.support import encoded, picture, write_collection, write_image

ODD_NAMES = ["a[1].jpg", "a1.jpg", "*.jpg", "%41 #1?.jpg", "new\nline.jpg", "[é] 写真/😀.jpg"]


def change_a_bit_of_everything(photos):
    write_image(photos / "new/100.jpg", 100)
    write_image(photos / "red/000.jpg", 101)
    write_image(photos / "red/003.jpg", 102)
    for name in ("001.jpg", "004.jpg", "007.jpg"):
        (photos / "green" / name).rename(photos / "new" / name)
    for name in ("002.jpg", "005.jpg", "008.jpg", "011.jpg"):
        (photos / "blue" / name).unlink()


def test_a_first_build_adds_everything(photos, tmp_path, build):
    report = build(photos, tmp_path / "index")
    assert counts(report) == {"added": 24}
    assert (report.total, report.snapshot, report.read, report.decoded) == (24, 1, 24, 24)
    assert report.complete and report.refitted
    assert rows_in(tmp_path / "index") == files_in(photos)


@pytest.mark.parametrize("rows_per_task", [1_000_000, 5])
def test_each_kind_of_change(
    index, photos, tmp_path, build, update, spy, monkeypatch, rows_per_task
):
    monkeypatch.setattr(ranges, "ROWS_PER_RANGE", rows_per_task)
    monkeypatch.setattr(existing, "_ROWS_PER_TASK", rows_per_task)
    change_a_bit_of_everything(photos)
    report = update(index)
    assert counts(report) == {"added": 1, "changed": 2, "moved": 3, "removed": 4, "unchanged": 15}
    assert (report.total, report.snapshot) == (21, 2)
    assert (len(spy.read), len(spy.decode)) == (report.read, report.decoded) == (6, 3)
    assert rows_in(index) == files_in(photos)
    assert counts(update(index)) == {"unchanged": 21}
    build(photos, tmp_path / "fresh")
    assert ranking(index) == ranking(tmp_path / "fresh")


@pytest.mark.parametrize("partition_size", [2, 100])
def test_the_diff_reads_a_segment_only_a_few_times(
    photos, tmp_path, build, update, monkeypatch, partition_size
):
    """Whether a segment falls in one range of paths, or spans them all."""
    build(photos, tmp_path / "index", partition_size=partition_size)
    monkeypatch.setattr(ranges, "ROWS_PER_RANGE", 3)
    read, names = Store.read_table, []
    monkeypatch.setattr(Store, "read_table", lambda s, f, c: names.append(f.name) or read(s, f, c))
    assert counts(update(tmp_path / "index")) == {"unchanged": 24}
    assert 1 <= max(map(names.count, names)) <= 2


def test_tasks_follow_the_partitions_and_not_the_images(tmp_path, build, client, monkeypatch):
    submit, tasks = client.submit, []
    monkeypatch.setattr(client, "submit", lambda *a, **k: tasks.append(a) or submit(*a, **k))
    submitted = []
    for count in (12, 120):
        folder = write_collection(tmp_path / f"photos-{count}", count)
        build(folder, tmp_path / f"index-{count}", partition_size=count // 3)
        submitted.append(len(tasks))
        tasks.clear()
    assert 3 < submitted[0] == submitted[1] < 30


def test_with_no_change_nothing_is_read_or_written(index, photos, build, update, spy):
    before = tree(index)
    for report in (update(index), build(photos, index)):
        assert (counts(report), report.snapshot, report.refitted) == ({"unchanged": 24}, 1, False)
    assert (spy.read, tree(index)) == ([], before)


def test_a_dry_run_shows_the_plan_and_touches_nothing(index, photos, tmp_path, build, update, spy):
    change_a_bit_of_everything(photos)
    before = tree(index)
    report = update(index, dry_run=True)
    assert counts(report) == {"added": 4, "changed": 2, "removed": 7, "unchanged": 15}
    assert (report.total, report.snapshot, report.dry_run) == (21, 1, True)
    assert counts(build(photos, tmp_path / "other", dry_run=True)) == {"added": 21}
    assert (spy.read, tree(index), (tmp_path / "other").exists()) == ([], before, False)


def test_an_edit_that_keeps_size_and_mtime_is_seen(photos, tmp_path, build, update):
    path = photos / "edited.jpg"
    path.write_bytes(encoded(picture(100)).ljust(5000, b"\0"))
    build(photos, tmp_path / "index")
    overwrite_unnoticed(path, encoded(picture(101)).ljust(5000, b"\0"))
    assert counts(update(tmp_path / "index")) == {"changed": 1, "unchanged": 24}
    assert rows_in(tmp_path / "index") == files_in(photos)


def test_a_touched_file_is_read_once_and_not_decoded(index, photos, update, spy):
    os.utime(photos / "red/000.jpg", (0, 0))
    assert counts(update(index)) == counts(update(index)) == {"unchanged": 24}
    assert (spy.read, spy.decode) == ([str(photos / "red/000.jpg")], [])


def test_copies_and_swaps_are_not_decoded(index, photos, update, spy):
    shutil.copy(photos / "red/000.jpg", photos / "copy.jpg")
    one, other = photos / "red/003.jpg", photos / "blue/002.jpg"
    one.rename(photos / "aside")
    other.rename(one)
    (photos / "aside").rename(other)
    assert counts(update(index)) == {"added": 1, "changed": 2, "unchanged": 22}
    assert spy.decode == []
    assert rows_in(index) == files_in(photos)
    distances = dict(ranking(index))
    assert distances[str(photos / "copy.jpg")] == distances[str(photos / "red/000.jpg")]


def test_a_move_and_a_copy_of_one_file_count_once_each(index, photos, update):
    shutil.copy(photos / "red/000.jpg", photos / "a.jpg")
    (photos / "red/000.jpg").rename(photos / "b.jpg")
    assert counts(update(index)) == {"added": 1, "moved": 1, "unchanged": 23}


def test_a_name_that_is_listed_twice_is_indexed_once(photos, tmp_path, build, monkeypatch):
    add = ListingBuilder.add
    monkeypatch.setattr(ListingBuilder, "add", lambda self, rows: add(self, [*rows, *rows[:1]]))
    assert counts(build(photos, tmp_path / "index", partition_size=1)) == {"added": 24}
    assert rows_in(tmp_path / "index") == files_in(photos)


def test_a_bad_file_is_tried_again_only_when_it_or_the_decoder_changes(
    index, photos, update, spy, monkeypatch
):
    bad = photos / "bad.jpg"
    bad.write_bytes(b"")
    for _ in range(2):
        report = update(index)
        assert (counts(report), report.complete) == ({"unchanged": 24, "skipped": 1}, True)
    assert spy.read == [str(bad)]
    assert cbir_dist.open_index(index).skipped() == [{"path": str(bad), "reason": "empty file"}]

    for module in (builder, existing):
        monkeypatch.setattr(module, "decoder_version", lambda: "the next release")
    assert counts(update(index)) == counts(update(index)) == {"unchanged": 24, "skipped": 1}
    assert spy.read == [str(bad)] * 2

    write_image(bad, 100)
    assert counts(update(index)) == {"added": 1, "unchanged": 24}
    bad.write_bytes(b"no longer an image")
    assert counts(update(index)) == {"removed": 1, "unchanged": 24, "skipped": 1}
    bad.unlink()
    assert counts(update(index)) == {"unchanged": 24}
    assert (rows_in(index), cbir_dist.open_index(index).skipped()) == (files_in(photos), [])


def test_a_file_past_the_size_limit_is_skipped_for_good(index, photos, update):
    with (photos / "huge.jpg").open("wb") as file:
        file.truncate(formats.MAX_BYTES + 1)
    first, second = update(index), update(index)
    assert counts(first) == counts(second) == {"unchanged": 24, "skipped": 1}
    assert (first.decoded, second.read, second.snapshot) == (0, 0, 2)


def test_exclusions_are_recorded_until_they_are_cleared(photos, tmp_path, build, update):
    index = tmp_path / "index"
    write_image(photos / "@eaDir/thumbnail.jpg", 100)
    (photos / "notes.txt").touch()
    report = build(photos, index, exclude="red")
    assert (report.total, report.ignored) == (16, {"excluded": 1, "system": 1, ".txt": 1})
    write_image(photos / "red/101.jpg", 101)
    assert counts(update(index)) == counts(build(photos, index)) == {"unchanged": 16}
    report = update(index, exclude=["00[12].jpg"])
    assert counts(report) == {"removed": 2, "unchanged": 14}
    assert head(index).sources[0].exclude == ("red", "00[12].jpg")
    assert update(index, exclude=["00[12].jpg"]).snapshot == report.snapshot
    assert counts(update(index, exclude=["", "00[12].jpg"])) == {"added": 9, "unchanged": 14}
    assert counts(update(index, exclude=[])) == {"added": 2, "unchanged": 23}


def test_odd_names_on_disk(tmp_path, build, update):
    odd = os.fsdecode(b"caf\xe9 [x]*%20#")
    photos, index = tmp_path / odd, tmp_path / f"{odd} index"
    for seed, name in enumerate([*ODD_NAMES, f"{odd}/{odd}.jpg"]):
        write_image(photos / name, seed)
    (photos / "loop").symlink_to(photos)
    assert counts(build(photos, index)) == {"added": 7}
    assert rows_in(index) == files_in(photos)
    (photos / "a[1].jpg").unlink()
    (photos / odd).rename(photos / f"{odd}2")
    assert counts(update(index)) == {"moved": 1, "removed": 1, "unchanged": 5}
    assert cbir_dist.vacuum(index, keep_days=0).files
    assert (cbir_dist.verify(index), rows_in(index)) == ([], files_in(photos))


def test_odd_names_on_s3(bucket, build, update):
    photos, index = f"{bucket.url}/p [1]*", f"{bucket.url}/i [1]* %20#é"
    options = {"storage_options": bucket.options}
    # moto cannot store a key that has a newline.
    names = [n.replace("\n", " ") if bucket.server.kind == "moto" else n for n in ODD_NAMES]
    for seed, name in enumerate(names):
        bucket.put(f"p [1]*/{name}", encoded(picture(seed)))
    assert counts(build(photos, index, **options)) == {"added": 6}
    bucket.delete("p [1]*/a[1].jpg")
    assert counts(update(index, **options)) == {"removed": 1, "unchanged": 5}
    assert cbir_dist.vacuum(index, keep_days=0, **options).files
    assert cbir_dist.verify(index, **options) == []
    paths = [path for path, _ in rows_in(index, **options)]
    assert paths == sorted(f"{photos}/{name}" for name in names[1:])


def test_an_index_inside_its_source_is_not_indexed(photos, build, update):
    build(photos, photos / "index")
    write_image(photos / "index/stray.jpg", 100)
    report = update(photos / "index")
    assert (counts(report), report.ignored, report.snapshot) == ({"unchanged": 24}, {}, 1)


def test_changes_on_s3(photos, bucket, proxy, build, update):
    bucket.upload(photos)
    index, options = f"{bucket.url}/index", {"storage_options": bucket.through(proxy).options}
    build(bucket.url, index, **options)
    proxy.requests.clear()
    report = update(index, **options)
    assert (counts(report), report.ignored) == ({"unchanged": 24}, {})
    assert not [r for r in proxy.requests if r[0] not in ("GET", "HEAD") or ".jpg" in r[1]]

    bucket.put("new.jpg", encoded(picture(100)))
    bucket.put("red/000.jpg", encoded(picture(101)))
    bucket.put("moved.jpg", bucket.get("red/003.jpg"))
    bucket.delete("red/003.jpg")
    bucket.delete("red/006.jpg")
    report = update(index, **options)
    assert counts(report) == {"added": 1, "changed": 1, "moved": 1, "removed": 1, "unchanged": 21}
    assert (sum(".jpg" in path for _, path in proxy.requests), report.decoded) == (3, 2)
    keys = [f"{bucket.url}/{key}" for key in bucket.keys("") if key.endswith(".jpg")]
    assert [path for path, _ in rows_in(index, **options)] == keys


def test_an_index_can_be_copied_between_disk_and_s3(index, photos, bucket, update):
    bucket.upload(index, "copy")
    copy, options = f"{bucket.url}/copy", {"storage_options": bucket.options}
    assert ranking(copy, **options) == ranking(index)
    write_image(photos / "new.jpg", 100)
    assert counts(update(copy, **options)) == {"added": 1, "unchanged": 24}


def test_mistakes_make_no_index(photos, tmp_path, build, update):
    index = tmp_path / "index"
    (tmp_path / "empty").mkdir()
    with pytest.raises(SourceError, match=r"Cannot list .*typo: No such file"):
        build(tmp_path / "typo", index)
    with pytest.raises(SourceError, match="no image file in"):
        build([photos, tmp_path / "empty"], index)
    with pytest.raises(NotAnIndexError, match="There is no index"):
        update(index)
    for nothing in ([], {}):
        with pytest.raises(UsageError, match="no source"):
            build(nothing, index)
    for option in ({"refit": "soon"}, {"partition_size": 0}, {"partition_size": 1.5}):
        with pytest.raises(UsageError):
            build(photos, index, **option)
    assert not index.exists()


def test_an_index_is_not_made_among_other_files(photos, tmp_path, build):
    other = write_collection(tmp_path / "other", 1)
    before = tree(other)
    with pytest.raises(UsageError, match="not empty and is not an index"):
        build(photos, other)
    assert tree(other) == before


def test_a_source_of_bad_files_only_is_an_error(tmp_path, build):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/a.jpg").touch()
    with pytest.raises(SourceError, match="no usable image: 1 × empty file"):
        build(tmp_path / "photos", tmp_path / "index")
    write_image(tmp_path / "photos/b.jpg", 0)
    assert counts(build(tmp_path / "photos", tmp_path / "index")) == {"added": 1, "skipped": 1}
