"""A flat folder whose listing several tasks share."""

import pytest

from cbir_dist.indexing import list_sources
from cbir_dist.indexing.list_sources import ListingLostError
from cbir_dist.sources import disk_walk, folder, listing, remote_walk
from cbir_dist.storage.s3 import S3
from tests.indexing.support import counts
from tests.support import write_image


@pytest.fixture
def flat(tmp_path, monkeypatch):
    call = S3._call

    def with_small_pages(storage, method, **asked):
        return call(storage, method, **asked, **{"MaxKeys": 2} if "list" in method else {})

    monkeypatch.setattr(S3, "_call", with_small_pages)
    monkeypatch.setattr(remote_walk, "_PAGES_BEFORE_CUT", 1)
    monkeypatch.setattr(disk_walk, "_ROWS_AT_ONCE", 2)
    monkeypatch.setattr(listing, "_FILES_PER_BATCH", 4)
    monkeypatch.setitem(folder.list_folder.__kwdefaults__, "budget", 2)
    for number in range(12):
        write_image(tmp_path / f"flat/{number % 3}{number // 3}.jpg", number)
    return tmp_path / "flat"


@pytest.mark.parametrize("on_s3", [False, True])
def test_every_file_is_seen(flat, tmp_path, build, request, monkeypatch, on_s3):
    source, options, calls, finish = flat, {}, [], listing.ListingBuilder.listing
    monkeypatch.setattr(listing.ListingBuilder, "listing", lambda s: calls.append(s) or finish(s))
    if on_s3:
        bucket = request.getfixturevalue("bucket")
        bucket.upload(flat, "flat")
        source, options = f"{bucket.url}/flat", {"storage_options": bucket.options}
    assert counts(build(source, tmp_path / "index", **options)) == {"added": 12}
    assert len(calls) > 1
    bucket.delete("flat/22.jpg") if on_s3 else (flat / "22.jpg").unlink()
    assert counts(build(source, tmp_path / "index", **options)) == {"removed": 1, "unchanged": 11}


def test_names_from_a_listing_that_was_made_again_are_refused(flat):
    result = "second attempt", folder.list_folder(str(flat), [b""])
    assert list_sources.unexamined_in(0, "second attempt", result)
    with pytest.raises(ListingLostError):
        list_sources.unexamined_in(0, "first attempt", result)
