"""Quality measures and thumbnails: gaining, keeping and dropping them."""

import shutil
from functools import partial

import pandas as pd
import pytest

import cbir_dist
from cbir_dist.display.thumbnails import data_url, jpeg_of_file
from cbir_dist.errors import CbirError, DamagedIndexError
from cbir_dist.indexing import compute
from cbir_dist.store import Store, View
from cbir_dist.web.pictures import Pictures
from tests.indexing.support import counts, everything, head, overwrite_unnoticed, ranking
from tests.sources.shards import images, write_tar
from tests.support import write_image


@pytest.fixture
def update(client):
    return partial(cbir_dist.update, client=client, progress=False)


def assert_stored(index):
    """Each image's thumbnail is that of its own file."""
    opened, reader = cbir_dist.open_index(index), View.open(Store.at(index)).reader
    for hit in everything(opened):
        assert reader.thumbnail(hit.id) == jpeg_of_file(opened.read(hit))
    assert cbir_dist.verify(index) == []


def test_gaining_them_describes_nothing_and_loses_no_unreadable_row(
    tmp_path, photos, build, update, monkeypatch
):
    index, paths = tmp_path / "index", sorted(photos.glob("*/*.jpg"))
    build(
        pd.DataFrame({"path": map(str, paths), "version": 1}),
        index,
        quality=False,
        partition_size=4,
    )
    before, model = ranking(index), head(index).descriptors
    assert update(index).read == 0

    hidden = [path.rename(f"{path}.away") for path in paths[::4]]  # one of each segment
    monkeypatch.setattr(compute.Describer, "extract", None)
    report = update(index, quality=True, thumbnails=True)
    assert counts(report) == {"changed": 18, "failed": 6}
    assert (ranking(index), head(index).descriptors) == (before, model)
    opened = cbir_dist.open_index(index)
    assert opened.audit().unmeasured == 6
    assert set(opened.query(paths[1], 99, where="brightness IS NULL").paths) == {
        *map(str, paths[::4])
    }

    for path in hidden:
        path.rename(path.with_suffix(""))
    assert (update(index).read, update(index).read, ranking(index)) == (6, 0, before)
    assert cbir_dist.open_index(index).audit().unmeasured == 0
    assert_stored(index)


def test_a_file_that_no_longer_decodes_keeps_its_row(index, update, monkeypatch):
    monkeypatch.setattr(compute.Describer, "__call__", lambda _, files: ["refused"] * len(files))
    assert counts(update(index, thumbnails=True)) == {"failed": 24}
    assert len(cbir_dist.open_index(index)) == 24


def test_shards_gain_them_and_a_broken_one_is_all_that_is_read_again(tmp_path, build, update):
    index, broken = tmp_path / "index", write_tar(tmp_path / "shards/a.tar.gz", images(0, 1))
    write_tar(tmp_path / "shards/b.tar", images(2, 3, 4))
    build(tmp_path / "shards", index)
    whole = broken.read_bytes()
    overwrite_unnoticed(broken, b"x" * len(whole))
    report = update(index, thumbnails=True)
    assert (report.total, report.decoded, report.complete, update(index).read) == (5, 3, False, 0)
    overwrite_unnoticed(broken, whole)
    assert update(index).read == 2
    assert_stored(index)


def test_thumbnails_follow_their_images_until_they_are_turned_off(index, photos, update):
    update(index, thumbnails=True, partition_size=4)
    (photos / "red/000.jpg").rename(photos / "moved.jpg")
    shutil.copy(photos / "green/001.jpg", photos / "copy.jpg")
    write_image(photos / "blue/002.jpg", 99)
    secret = jpeg_of_file((photos / "red/003.jpg").read_bytes())
    (photos / "red/003.jpg").unlink()
    assert update(index).decoded == 1
    assert len(head(index).segments) < 6  # some have merged
    cbir_dist.vacuum(index, keep_days=0, purge=True)
    assert_stored(index)
    assert not any(secret in path.read_bytes() for path in index.glob("segments/*/*/*/c.0"))

    assert cbir_dist.open_index(index).info()["thumbnails"]
    assert update(index, thumbnails=False).read == 0
    cbir_dist.vacuum(index, keep_days=0)
    assert not list(index.glob("segments/*/*/thumbnail.zarr/*"))
    assert not cbir_dist.open_index(index).info()["thumbnails"]


@pytest.mark.parametrize("file", ["c.0", "checksums"])
def test_damaged_thumbnails_are_not_shown_and_a_repair_describes_nothing(
    index, update, monkeypatch, file
):
    update(index, thumbnails=True)
    page, view = cbir_dist.open_index(index).diff(0, 2).to_html(), View.open(Store.at(index))
    path = (index / view.partitions[0].segment.columns["thumbnail"].name).with_name(file)
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(DamagedIndexError):
        view.partitions[0].thumbnail(1)
    assert cbir_dist.open_index(index).diff(0, 2).to_html() == page
    assert len(cbir_dist.verify(index)) == 1
    monkeypatch.setattr(compute.Describer, "extract", None)
    update(index, repair=True)
    assert_stored(index)


def test_galleries_need_no_originals_but_duplicates_still_check_them(index, photos, update, client):
    original, copy = photos / "red/000.jpg", photos / "same.jpg"
    expected = jpeg_of_file(shutil.copy(original, copy).read_bytes())
    update(index, thumbnails=True)
    opened, reader = cbir_dist.open_index(index, client=client), View.open(Store.at(index)).reader
    shutil.rmtree(photos)
    write_image(copy, 77)

    hit = opened.find(original)[0]
    for page in (opened.query(hit, 24).to_html(), opened.diff(0, 2).to_html()):
        assert data_url(expected) in page
        assert "cbir-picture cbir-empty" not in page
    copies = opened.duplicates().to_html()
    assert (copies.count(data_url(expected)), "<b>missing" in copies, "<b>changed" in copies) == (
        2,
        True,
        True,
    )
    for hit in opened.find([original, copy]):
        assert {Pictures().jpeg(hit, side, reader, False) for side in (420, 1600)} == {expected}
        with pytest.raises(CbirError):
            Pictures().jpeg(hit, 420, reader)
