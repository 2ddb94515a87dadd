import os
import re
import zipfile
from urllib.parse import quote

import fsspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cbir_dist.errors import SourceError, UsageError
from cbir_dist.sources import remote_walk
from cbir_dist.sources.key_ranges import KeyRange
from cbir_dist.storage.s3 import S3
from tests.s3 import new_bucket
from tests.storage.support import ODD_NAMES, assert_lists_and_reads, list_all, web_server, write

PAGE = 4
TREE = [
    *(f"tiny/{folder:02}/a.jpg" for folder in range(24)),
    *(f"flat/{file}.jpg" for file in range(9)),
    *("a.jpg", "a/1.jpg", "a-b/1.jpg", "a.b/1.jpg", "a0/1.jpg", "a/b/c/1.png", "a/b/2.txt"),
    *(f"a/{folder}/{file}.jpg" for folder in (".git", "@eaDir", "index") for file in range(3)),
]


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    call = S3._call
    monkeypatch.setattr(S3, "_call", lambda *given, **asked: call(*given, **asked, MaxKeys=PAGE))


@pytest.fixture(scope="module")
def tree(s3_server, tmp_path_factory):
    folder, bucket = tmp_path_factory.mktemp("tree"), new_bucket(s3_server)
    write(folder, TREE)
    bucket.upload(folder, "photos")
    for key in ("photos-old/a.jpg", "photos0.jpg", "photos/empty/"):
        bucket.put(key, b"")
    return folder, bucket


@settings(max_examples=6)
@given(st.integers(1, 50), st.integers(3, 30), st.sampled_from([[], ["*.png", "tiny/1*"], ["a"]]))
def test_s3_lists_what_a_disk_lists(tree, budget, share, exclude):
    folder, bucket = tree
    expected = list_all(folder, exclude=exclude, skip=[f"{folder}/a/index"])
    found = list_all(
        f"{bucket.url}/photos",
        share,
        budget=budget,
        exclude=exclude,
        skip=[f"{bucket.url}/photos/a/index"],
        storage_options=bucket.options,
    )
    assert (sorted(found.files), found.unlisted) == (sorted(expected.files), {})
    assert found.ignored == expected.ignored


@pytest.fixture(scope="module")
def flat(s3_server, tmp_path_factory):
    """Files, and sub-folders that sort on either side of the places where the names are cut."""
    folder, bucket = tmp_path_factory.mktemp("flat"), new_bucket(s3_server)
    names = [f"{number:02}.jpg" for number in range(0, 60, 2)]
    write(
        folder, [*names, "2/a.jpg", "2.d/a.jpg", "29/a.jpg", "3-/a.jpg", "é.jpg", "\U0001f600.jpg"]
    )
    bucket.upload(folder, "flat")
    return sorted(list_all(folder).files), bucket


@pytest.fixture
def early_cuts(monkeypatch):
    monkeypatch.setattr(remote_walk, "_PAGES_BEFORE_CUT", 2)


@pytest.mark.parametrize("budget", [1, 1000])
def test_a_flat_prefix_is_listed_in_ranges(flat, proxy, early_cuts, budget):
    names, bucket = flat
    found = list_all(
        f"{bucket.url}/flat", budget=budget, storage_options=bucket.through(proxy).options
    )
    assert (sorted(found.files), found.unlisted) == (names, {})
    assert sum("start-after" in path and "delimiter" in path for _, path in proxy.requests) > 3
    assert found.calls > 3 if budget == 1 else found.calls == 1


def test_a_failed_range_leaves_its_folder_unlisted(flat, proxy, early_cuts):
    names, bucket = flat
    proxy.rule = lambda _, path: 403 if "start-after=flat/4" in path else None
    found = list_all(f"{bucket.url}/flat", budget=1, storage_options=bucket.through(proxy).options)
    assert len(found.files) < len(names) and list(found.unlisted) == [b""]


@pytest.mark.parametrize("refuses", [True, False])
def test_no_cuts_where_a_listing_cannot_start_at_a_key(flat, early_cuts, monkeypatch, refuses):
    def list_after(storage, folder, name):
        if refuses:
            raise PermissionError("not implemented")
        return storage.list(folder)

    monkeypatch.setattr(S3, "list_after", list_after)
    names, bucket = flat
    found = list_all(f"{bucket.url}/flat", budget=1, storage_options=bucket.options)
    assert (sorted(found.files), found.unlisted) == (names, {})


@given(
    st.lists(st.text("01a.é\U0010ffff", min_size=1, max_size=4), min_size=2, unique=True), st.data()
)
def test_cuts_leave_each_name_in_one_range(names, data):
    names = sorted(names)
    seen = names[: data.draw(st.integers(1, len(names) - 1))]
    whole = KeyRange("", "", data.draw(st.sampled_from([None, *names[len(seen) :]])))
    parts = whole.cut(seen[0], seen)
    assert all(map(parts[0].holds, seen))
    assert all(sum(part.holds(name) for part in parts) == whole.holds(name) for name in names)


def test_small_folders_share_requests(tree, proxy, monkeypatch):
    monkeypatch.setattr(f"{__name__}.PAGE", 20)
    bucket = tree[1].through(proxy)
    assert len(list_all(f"{bucket.url}/photos/tiny", storage_options=bucket.options).files) == 24
    assert len(proxy.requests) < 10


@pytest.mark.parametrize("suffix", ["--use1-az4--x-s3", ""])
def test_a_bucket_that_lists_in_no_order_and_from_no_given_key(tree, proxy, monkeypatch, suffix):
    def reverse(xml):
        parts = re.split(rb"(?s)(<Contents>.*?</Contents>)", xml)
        parts[1::2] = parts[1::2][::-1]
        return b"".join(parts)

    bucket = tree[1]
    if suffix:  # the server is told the bucket's plain name, as it has no directory buckets
        connect = S3.__init__
        monkeypatch.setattr(S3, "__init__", lambda s, _, options: connect(s, bucket.name, options))
    proxy.rule = lambda _, path: (501, "NotImplemented") if "start-after" in path else reverse
    options = bucket.through(proxy).options
    found = list_all(f"{bucket.url}{suffix}/photos", 5, budget=9, storage_options=options)
    assert (sorted(found.files), found.unlisted) == (sorted(list_all(tree[0]).files), {})
    assert not suffix or all("delimiter" in path for _, path in proxy.requests)


def test_odd_keys(bucket):
    names = [*ODD_NAMES, "trailing /a.jpg"]
    if bucket.server.kind == "moto":  # each server refuses some keys
        names.remove("new\nline.jpg")
        names += ["a//b.jpg", "/c.jpg", *(f"/d/{number}.jpg" for number in range(PAGE))]
    for name in names:
        bucket.put(f"r [1]/{name}", name.encode())
    assert_lists_and_reads(f"{bucket.url}/r [1]", names, bucket.options)
    pieces = list_all(f"{bucket.url}/r [1]", budget=1, storage_options=bucket.options)
    assert sorted(pieces.files) == sorted(names)


def test_no_stale_cache_and_no_proof_from_nothing(bucket):
    def look(root=bucket.url):
        return list_all(root, storage_options=bucket.options)

    assert list(look().unlisted) == [b""]
    bucket.put("a.jpg", b"1")
    first = look().files["a.jpg"]
    bucket.put("a.jpg", b"2")
    assert look().files["a.jpg"] != first
    assert list(look(f"{bucket.url}/typo").unlisted) == [b""]
    assert "bucket does not exist" in look(f"{bucket.url}-typo").unlisted[b""]
    with pytest.raises(SourceError, match="is a file"):
        look(f"{bucket.url}/a.jpg")


@pytest.mark.parametrize("fault", [403, 500, "reset", "hang"])
def test_a_failed_page_leaves_its_folder_unlisted(tree, proxy, monkeypatch, fault):
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "0.4")
    bucket = tree[1].through(proxy)
    proxy.rule = lambda _, path: fault if "continuation-token" in path else None
    found = list_all(f"{bucket.url}/photos/flat", storage_options=bucket.options)
    assert (len(found.files), list(found.unlisted)) == (PAGE, [b""])


def test_whatever_page_fails_no_file_seems_absent(tree, proxy):
    bucket = tree[1].through(proxy)
    root = f"{bucket.url}/photos/a"
    everything = set(list_all(root, storage_options=bucket.options).files)
    for broken in [path for _, path in proxy.requests if "continuation-token" not in path]:
        proxy.rule = lambda _, path, broken=broken: 403 if path == broken else None
        found = list_all(root, storage_options=bucket.options)
        doubted = tuple(os.fsdecode(path + b"/").lstrip("/") for path in found.unlisted)
        assert doubted
        assert all(path.startswith(doubted) for path in everything - set(found.files))


def test_a_passing_failure_is_retried(tree, proxy):
    bucket, faults = tree[1].through(proxy), [503, "drop"]
    proxy.rule = lambda *_: faults.pop() if faults else None
    found = list_all(f"{bucket.url}/photos/flat", storage_options=bucket.options)
    assert (len(found.files), found.unlisted, faults) == (9, {}, [])


def test_another_file_system(tmp_path):
    root, files = f"memory://{tmp_path.name}", fsspec.filesystem("memory")
    assert list(list_all(root).unlisted) == [b""]
    for name in ODD_NAMES:
        files.pipe_file(f"{root}/{name}", name.encode())
    assert_lists_and_reads(root, ODD_NAMES)
    with pytest.raises(SourceError, match="is a file"):
        list_all(f"{root}/a1.jpg")
    with pytest.raises(UsageError, match="Cannot use nothing://"):
        list_all("nothing://a")


def test_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ODD_NAMES:
            archive.writestr(name, name)
    assert_lists_and_reads("zip://", ODD_NAMES, {"zip": {"fo": str(tmp_path / "a.zip")}})


def test_a_web_servers_index_pages(tmp_path):
    for name in ODD_NAMES:
        write(tmp_path, [name])
        (tmp_path / name).write_text(quote(name))
    with web_server(tmp_path) as url:
        assert_lists_and_reads(url, [quote(name) for name in ODD_NAMES])
        assert list(list_all(f"{url}/typo").unlisted) == [b""]
