"""Adding, moving and removing sources, and catalogues as sources."""

import shutil

import pandas as pd
import pyarrow as pa
import pytest

import cbir_dist
from cbir_dist.cluster import connect
from cbir_dist.errors import SourceError, UsageError
from cbir_dist.indexing.lists import layer, upkeep
from tests.indexing.support import (
    counts,
    everything,
    files_in,
    head,
    interleaved,
    ranking,
    rows_in,
    tree,
)
from tests.support import write_collection, write_image


@pytest.fixture
def more(tmp_path):
    """Its name starts with that of `photos`."""
    return write_collection(tmp_path / "photos2", 6, first_seed=100)


@pytest.fixture
def frame(photos):
    paths = [path for path, _ in files_in(photos)]
    return pd.DataFrame({"path": paths, "version": 1, "price": range(24)})


def prices(index):
    return {hit.path: hit.metadata["price"] for hit in everything(index)}


def test_a_further_source_is_added_and_removed_explicitly(index, photos, more, build, update):
    assert counts(build(more, index)) == {"added": 6, "unchanged": 24}
    (photos / "red/000.jpg").rename(more / "moved.jpg")
    report = update(index)
    assert (counts(report), report.decoded) == ({"moved": 1, "unchanged": 29}, 0)
    assert rows_in(index) == files_in(photos, more)

    assert cbir_dist.remove_source(index, photos) == 4
    assert cbir_dist.open_index(index).history()[-1]["removed"] == 23
    assert counts(update(index)) == {"unchanged": 7}
    assert rows_in(index) == files_in(more)
    with pytest.raises(UsageError, match="would leave no image"):
        cbir_dist.remove_source(index, more)
    with pytest.raises(UsageError, match="is not a source"):
        cbir_dist.remove_source(index, photos)
    assert counts(build(photos, index)) == {"added": 23, "unchanged": 7}


def test_exclusions_belong_to_the_sources_that_were_named(index, more, build):
    assert counts(build(more, index, exclude=["red"])) == {"added": 4, "unchanged": 24}


def test_another_spelling_of_a_source_is_the_same_source(index, photos, tmp_path, build):
    (tmp_path / "link").symlink_to(photos)
    report = build([f"{photos}/", f"file://{photos}", tmp_path / "link"], index)
    assert (counts(report), report.snapshot) == ({"unchanged": 24}, 1)


def test_sources_may_not_overlap(index, photos, tmp_path, frame, build):
    for source, message in [
        (photos / "red", "already covered"),
        (tmp_path, "contains the source"),
        (frame, "is in both .*photos and dataframe:default"),
    ]:
        with pytest.raises(SourceError, match=message):
            build(source, index)
    with pytest.raises(SourceError, match="is in both dataframe:a and dataframe:b"):
        build({"a": frame[:10], "b": frame[9:]}, tmp_path / "other")
    assert head(index).number == 1


def test_a_catalogue_may_name_what_a_folder_leaves_out(photos, tmp_path, frame, build):
    build(photos, tmp_path / "index", exclude=["blue"])
    assert counts(build(frame[:8], tmp_path / "index")) == {"added": 8, "unchanged": 16}
    assert rows_in(tmp_path / "index") == files_in(photos)


def test_a_moved_source_is_followed_without_decoding(index, photos, tmp_path, build, update, spy):
    moved = shutil.copytree(photos, tmp_path / "new mount")
    shutil.rmtree(photos)
    cbir_dist.move_source(index, photos, moved)
    assert rows_in(index) == files_in(moved)
    assert (counts(update(index)), spy.decode) == ({"unchanged": 24}, [])
    assert update(index).read == 0

    write_image(photos / "red/000.jpg", 100)
    assert counts(build(photos, index)) == {"added": 1, "unchanged": 24}
    assert rows_in(index) == files_in(photos, moved)
    with pytest.raises(SourceError, match="already a source"):
        cbir_dist.move_source(index, photos, moved)
    with pytest.raises(UsageError, match="can only move to another"):
        cbir_dist.move_source(index, photos, tmp_path / "list.csv")


def test_a_source_is_followed_to_a_bucket(index, photos, bucket, update, spy):
    before = ranking(index)
    bucket.upload(photos, "raw")
    cbir_dist.move_source(index, photos, f"{bucket.url}/raw", storage_options=bucket.options)
    report = update(index, storage_options=bucket.options)
    assert (counts(report), spy.decode) == ({"unchanged": 24}, [])
    assert ranking(index) == [(p.replace(str(photos), f"{bucket.url}/raw"), d) for p, d in before]


def test_a_source_moves_only_to_where_there_is_something(index, photos, tmp_path, bucket):
    (tmp_path / "empty").mkdir()
    for new in ("missing", "empty", "photos/red/000.jpg"):
        with pytest.raises(SourceError, match="is missing, empty or not a folder"):
            cbir_dist.move_source(index, photos, tmp_path / new)
    with pytest.raises(SourceError, match="is missing, empty or not a folder"):
        cbir_dist.move_source(index, photos, f"{bucket.url}/raw", storage_options=bucket.options)
    assert head(index).number == 1


def test_a_catalogue_takes_its_relative_paths_along(photos, tmp_path, build, update, spy):
    index, fixed = tmp_path / "index", write_image(tmp_path / "fixed.jpg", 100)
    shop = tmp_path / "shop"
    (shop / "lists").mkdir(parents=True)
    photos = photos.rename(shop / "photos")
    write_image(shop / "lists/beside.jpg", 101)
    names = [f"../photos/red/{path.name}" for path in (photos / "red").iterdir()]
    (shop / "lists/a.txt").write_text("\n".join([*names, "beside.jpg", str(fixed)]))
    build(shop / "lists/a.txt", index)
    before, moved = ranking(index), shop.rename(tmp_path / "archive")
    spy.decode.clear()

    with pytest.raises(SourceError):
        cbir_dist.move_source(index, shop / "lists/a.txt", moved / "lists/b.txt")
    cbir_dist.move_source(index, shop / "lists/a.txt", moved / "lists/a.txt")
    assert ranking(index) == [(p.replace(str(shop), str(moved)), d) for p, d in before]
    assert (counts(update(index)), spy.decode) == ({"unchanged": 10}, [])


def test_moving_or_removing_a_source_leaves_every_image_in_a_list(
    photos, more, tmp_path, build, client, monkeypatch
):
    monkeypatch.setattr(upkeep, "LEAST_ROWS", 2)
    (photos / "a.txt").write_text("\n".join(f"red/{p.name}" for p in (photos / "red").iterdir()))
    build(
        [photos / "a.txt", more], index := tmp_path / "index", descriptor="fusion", approximate=True
    )

    def rows_in_lists():
        assert cbir_dist.open_index(index).info()["approximate"]["unlisted"] == 0
        return sum(layer.rows for layer in head(index).layers)

    monkeypatch.setattr(connect, "LocalWorkers", None)  # only the given cluster may be used
    moved = photos.rename(tmp_path / "b") / "a.txt"
    cbir_dist.move_source(index, photos / "a.txt", moved, client=client)
    assert rows_in_lists() == 14
    # The vacuum deletes the scratch files of the first attempt.
    with interleaved(layer, "_by_file", lambda: cbir_dist.vacuum(index, keep_days=0)):
        cbir_dist.remove_source(index, more, scheduler=client.scheduler.address)
    assert rows_in_lists() == 8


@pytest.mark.parametrize("pattern", ["{photos}/red", "/red", "./red"])
@pytest.mark.parametrize("widen", [False, True])
def test_exclusions_follow_a_moved_source(photos, tmp_path, build, update, pattern, widen):
    (tmp_path / "parent").mkdir()
    index, photos = tmp_path / "index", photos.rename(tmp_path / "parent/photos")
    build(photos, index, exclude=pattern.format(photos=photos))
    cbir_dist.move_source(index, photos, photos.parent if widen else photos.rename(tmp_path / "b"))
    assert update(index).total == 16


def test_a_source_can_be_widened_to_its_parent(photos, tmp_path, build, update):
    build(photos / "red", tmp_path / "index")
    cbir_dist.move_source(tmp_path / "index", photos / "red", photos)
    assert counts(update(tmp_path / "index")) == {"added": 16, "moved": 8}
    assert rows_in(tmp_path / "index") == files_in(photos)


@pytest.fixture(params=["csv", "parquet", "dataframe"])
def catalogue(request, tmp_path):
    """Turns a frame into a source of each kind."""

    def source(frame):
        if request.param == "dataframe":
            return frame
        path = tmp_path / f"catalogue.{request.param}"
        getattr(frame, f"to_{request.param}")(path, index=False)
        return path

    return source


def test_with_versions_storage_is_asked_only_about_changed_rows(
    catalogue, frame, photos, tmp_path, build, update, spy
):
    index = tmp_path / "index"
    build(catalogue(frame), index)
    spy.read.clear()
    before = tree(index)
    assert counts(update(index)) == counts(build(catalogue(frame), index)) == {"unchanged": 24}
    assert tree(index) == before

    edited, gone, new = frame.path[0], frame.path[1], str(write_image(photos / "new.jpg", 100))
    write_image(edited, 101)
    frame.loc[0, "version"] = 2
    frame.loc[1, "path"] = new
    report = build(catalogue(frame), index)
    assert counts(report) == {"added": 1, "changed": 1, "removed": 1, "unchanged": 22}
    assert (sorted(spy.read), spy.stat) == (sorted([edited, new]), [])
    assert rows_in(index) == [row for row in files_in(photos) if row[0] != gone]


@pytest.mark.parametrize("columns", [["path", "price"], ["path", "price", "version"]])
def test_editing_metadata_reads_no_image(catalogue, columns, frame, tmp_path, build, spy):
    index, frame = tmp_path / "index", frame[columns].copy()
    build(catalogue(frame), index, partition_size=8)
    before = ranking(index)
    spy.read.clear()
    frame.loc[::2, "price"] += 100
    report = build(catalogue(frame), index)
    assert (counts(report), report.refitted) == ({"changed": 12, "unchanged": 12}, False)
    assert (spy.read, ranking(index)) == ([], before)
    assert prices(index) == dict(zip(frame.path, frame.price, strict=True))


def test_without_versions_an_edited_file_is_noticed(photos, tmp_path, build, update):
    listed = photos / "list.txt"
    listed.write_text("red/000.jpg\nred/003.jpg\n")
    build(listed, tmp_path / "index")
    write_image(photos / "red/000.jpg", 100)
    assert counts(update(tmp_path / "index")) == {"changed": 1, "unchanged": 1}
    assert rows_in(tmp_path / "index") == files_in(photos / "red")[:2]


def test_a_catalogued_file_that_is_missing_keeps_its_row(frame, photos, tmp_path, build, update):
    build(frame[["path"]], tmp_path / "index")
    before = rows_in(tmp_path / "index")
    (photos / "red/000.jpg").unlink()
    report = update(tmp_path / "index")
    assert (counts(report), report.complete) == ({"unchanged": 23, "failed": 1}, False)
    assert list(report.failures) == [str(photos / "red/000.jpg")]
    assert rows_in(tmp_path / "index") == before


def test_a_missing_catalogue_removes_nothing(frame, tmp_path, build, update):
    frame.to_csv(tmp_path / "list.csv", index=False)
    build(tmp_path / "list.csv", tmp_path / "index")
    (tmp_path / "list.csv").unlink()
    with pytest.raises(SourceError, match=r"list\.csv"):
        update(tmp_path / "index", allow_removal=True)
    assert head(tmp_path / "index").number == 1


def test_the_copy_of_a_frame_is_the_same_source(photos, tmp_path, build, update):
    table = pa.table(
        {
            "path": [str(photos / "red/000.jpg"), str(photos / "red/003.jpg")],
            "score": [float("nan"), 0.5],
            "when": pa.array([0, 86_400], pa.timestamp("s")),
            "hour": pa.array([0, 3600], pa.time32("s")),
            "day": pa.array([0, 86_400_000], pa.date64()),
            "tags": [["a"], []],
            "kind": pa.array(["x", "y"]).dictionary_encode(),
            "version": pa.array([0, 1], pa.timestamp("s")),
        }
    )
    index = tmp_path / "index"
    build(table, index)
    for report in (update(index), build(table, index)):
        assert (counts(report), report.snapshot) == ({"unchanged": 2}, 1)


def test_named_frames_are_updated_and_removed_apart(frame, tmp_path, build):
    index = tmp_path / "index"
    build({"a": frame[:10], "a/": frame[10:]}, index)
    assert counts(build({"a/": frame[12:]}, index)) == {"removed": 2, "unchanged": 22}
    cbir_dist.remove_source(index, "dataframe:a/")
    assert sorted(prices(index).values()) == list(range(10))


def test_a_versioned_catalogue_on_s3_costs_no_request_per_row(photos, bucket, proxy, build, update):
    bucket.upload(photos / "red", "raw")
    index, options = f"{bucket.url}/index", {"storage_options": bucket.through(proxy).options}
    rows = "".join(f"{key},1,old\n" for key in bucket.keys("raw"))
    bucket.put("list.csv", f"path,version,note\n{rows}".encode())
    build(f"{bucket.url}/list.csv", index, **options)
    rows = rows.replace("000.jpg,1", "000.jpg,2").replace("003.jpg,1,old", "003.jpg,1,new")
    bucket.put("list.csv", f"path,version,note\n{rows}".encode())
    proxy.requests.clear()
    assert counts(update(index, **options)) == {"changed": 1, "unchanged": 7}
    asked = [(method, path.partition("?")[0]) for method, path in proxy.requests if ".jpg" in path]
    assert asked == [("GET", f"/{bucket.name}/raw/000.jpg")]
