"""A table of content hashes that is too large for every worker to hold."""

import shutil

import pytest

from cbir_dist.errors import DamagedIndexError
from cbir_dist.indexing import existing, hash_index
from cbir_dist.indexing.context import TaskContext
from cbir_dist.store import Store, View
from tests.indexing.support import counts, files_in, ranking, rows_in
from tests.support import write_image


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(hash_index, "RECORDS_PER_SHARD", 7)
    monkeypatch.setattr(hash_index, "_RECORDS_PER_PAGE", 2)
    monkeypatch.setattr(existing, "_ROWS_PER_TASK", 5)


@pytest.mark.parametrize("on_s3", [False, True])
def test_moved_and_copied_files_are_not_decoded(photos, tmp_path, build, spy, request, on_s3):
    bucket = request.getfixturevalue("bucket") if on_s3 else None
    index = f"{bucket.url}/index" if bucket else tmp_path / "index"
    options = {"storage_options": bucket.options} if bucket else {}
    build(photos, index, partition_size=8, **options)
    (photos / "red").rename(photos / "moved")
    for name in ("green", "blue"):
        shutil.copytree(photos / name, photos / "copied" / name)
    write_image(photos / "new.jpg", 100)
    spy.decode.clear()
    report = build(photos, index, **options)
    assert counts(report) == {"added": 17, "moved": 8, "unchanged": 16}
    assert (report.read, len(spy.decode)) == (25, 1)
    assert not Store.at(index, options.get("storage_options")).children("scratch")
    if not bucket:
        build(photos, tmp_path / "fresh", refit="now")
        build(photos, index, refit="now")
        assert rows_in(index) == files_in(photos) and ranking(index) == ranking(tmp_path / "fresh")


def test_each_hash_finds_its_row_and_a_damaged_page_is_an_error(client, index):
    view = View.open(store := Store.at(index))
    context = TaskContext(store, store.identity())
    with hash_index.hash_index_of(client, context, view.snapshot.segments) as future:
        hashes = future.result()
        for partition in view.partitions:
            for row, digest in enumerate(partition.table()["sha256"].to_pylist()):
                assert hashes.find(digest, b"") == (partition.segment, row)
                assert hashes.find(digest[:8] + bytes(24), b"") is None
        assert hashes.find(bytes(32), b"") is hashes.find(b"\xff" * 32, b"") is None
        files = list((index / "scratch").iterdir())
        assert len(files) == 1 + 2 * len(hashes.shards) == 9
        for file in files:
            file.write_bytes(bytes(file.stat().st_size))
        with pytest.raises(DamagedIndexError, match="checksum"):
            hashes.find(digest, b"")
