import errno
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cbir_dist.errors import SourceError
from cbir_dist.sources import disk_walk, listing
from cbir_dist.sources.folder import list_folder
from tests.storage.support import ODD_NAMES, assert_lists_and_reads, list_all, write


@pytest.fixture
def mounted(monkeypatch):
    """The mount table, as a list to edit: mounting takes privileges."""
    points = []
    monkeypatch.setattr(
        psutil,
        "disk_partitions",
        lambda all: [SimpleNamespace(mountpoint=str(point), fstype="ext4") for point in points],
    )
    return points


def test_odd_names(tmp_path):
    names = [*ODD_NAMES, os.fsdecode(b"caf\xe9/\xff.jpg"), "back\\slash.jpg"]
    write(tmp_path, names)
    assert_lists_and_reads(tmp_path, names)


@pytest.fixture
def flat(tmp_path, monkeypatch):
    """A folder that is large, by limits that are made small."""
    monkeypatch.setattr(disk_walk, "_ROWS_AT_ONCE", 2)
    monkeypatch.setattr(listing, "_FILES_PER_BATCH", 3)
    names = [f"{number}.jpg" for number in range(12)] + [os.fsdecode(b"\xff.jpg"), "a.txt"]
    write(tmp_path / "flat", [*names, "below/a.jpg"])
    return tmp_path / "flat"


def test_calls_share_the_files_of_a_large_folder(flat):
    (flat / "link.jpg").symlink_to("0.jpg")
    for root in (flat, flat.parent):
        whole, shared = list_all(root), list_all(root, budget=2)
        assert shared.calls >= whole.calls + 4
        assert (shared.files, shared.ignored, shared.unlisted) == (whole.files, whole.ignored, {})


def test_a_file_that_another_call_cannot_examine_does_not_seem_absent(flat):
    batch = list_folder(str(flat), [b""], budget=2).unexamined[0]
    _, gone, replaced, kept = batch.split(b"\0")
    for name in (gone, replaced):
        (flat / os.fsdecode(name)).unlink()
    (flat / os.fsdecode(replaced)).mkdir()
    found = list_folder(str(flat), unexamined=batch)
    assert (found.files["path"].to_pylist(), set(found.unlisted)) == ([kept], {gone, replaced})
    flat.rename(flat.with_name("away"))
    assert list(list_folder(str(flat), unexamined=batch).unlisted) == [b""]


def test_what_is_left_out_is_counted(tmp_path):
    litter = ["._a.jpg", ".git/a.jpg", "x/@eaDir/a.jpg", "$RECYCLE.BIN/a.jpg", "Thumbs.db"]
    others = ["a.TXT", "b.txt", "README", os.fsdecode(b"a.\xff"), "index/a.json", "index/a.jpg"]
    write(tmp_path, ["a.JPG", "b.jpg/c.heic", *litter, *others])
    os.mkfifo(tmp_path / "pipe.jpg")
    found = list_all(tmp_path, skip=[str(tmp_path / "index"), "s3://bucket/index"])
    assert sorted(found.files) == ["a.JPG", "b.jpg/c.heic"]
    assert found.ignored == {"hidden": 2, "system": 4, ".txt": 2, "(no extension)": 1, ".?": 1}


@pytest.mark.parametrize(
    ("patterns", "left_out"),
    [
        (["*.png"], "b.png x/raw/d.png"),
        (["raw"], "raw/c.jpg x/raw/d.png"),
        (["raw/"], "raw/c.jpg x/raw/d.png"),
        (["**/raw/**"], "raw/c.jpg x/raw/d.png"),
        (["/raw"], "raw/c.jpg"),
        (["./raw"], "raw/c.jpg"),
        (["raw/*"], "raw/c.jpg"),
        (["{root}/x"], "x/raw/d.png"),
        (["*.png", "!b.png"], "x/raw/d.png"),
        (["#*"], "#a.jpg"),
    ],
)
def test_exclude(tmp_path, patterns, left_out):
    names = {"#a.jpg", "b.png", "raw/c.jpg", "x/raw/d.png"}
    write(tmp_path, names)
    found = list_all(tmp_path, exclude=[text.format(root=tmp_path) for text in patterns])
    assert names - set(found.files) == set(left_out.split())
    assert found.ignored == {"excluded": len(left_out.split())}


def test_links_are_followed_and_loops_end(tmp_path):
    write(tmp_path, ["root/a/1.jpg", "root/.store/2.jpg", "away/3.jpg", "beside.jpg"])
    links = {
        "root/out": "../away",
        "root/shown": ".store",
        "root/4.jpg": "../beside.jpg",
        "root/alias": "a",
        "root/a/up": "../..",
        "root/self": "self",
        "away/again": ".",
        "away/back": "../root",
    }
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    found = list_all(tmp_path / "root")
    assert sorted(found.files) == ["4.jpg", "a/1.jpg", "out/3.jpg", "shown/2.jpg"]
    assert not found.unlisted


FOLDERS = st.lists(st.sampled_from(["a", "b", ".c"]), max_size=3).map("/".join)


@settings(max_examples=40)
@given(st.sets(FOLDERS), st.lists(st.tuples(FOLDERS, FOLDERS), max_size=4), st.integers(1, 3))
def test_the_result_depends_on_neither_budget_nor_order(folders, links, budget):
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        write(top, [Path(folder, file) for folder in {"a", *folders} for file in ("1.jpg", "2.x")])
        for number, (folder, target) in enumerate(links):
            (top / folder).mkdir(parents=True, exist_ok=True)
            (top / folder / f"link{number}").symlink_to(top / target)
        whole, pieces = list_all(top / "a"), list_all(top / "a", share=1, budget=budget)
    assert vars(whole) | {"calls": 0} == vars(pieces) | {"calls": 0}


def test_the_budget_hands_folders_back(tmp_path):
    write(tmp_path, [f"{folder}/{file}.jpg" for folder in range(6) for file in range(2)])
    found = list_all(tmp_path, budget=4)
    assert (len(found.files), found.calls) == (12, 3)


def test_missing_root_and_dangling_link(tmp_path):
    assert list_all(tmp_path / "gone").unlisted == {b"": "No such file or directory"}
    assert not list_all(tmp_path).unlisted
    (tmp_path / "disk").symlink_to(tmp_path / "gone")
    assert list_all(tmp_path).unlisted == {b"disk": "the link's target is missing"}


def test_an_unreadable_folder_is_unlisted(tmp_path, mounted, monkeypatch):
    write(tmp_path, ["a/1.jpg", "locked/2.jpg"])
    real_open = os.open

    def guarded(path, *rest):  # permissions do not bind the superuser
        if "locked/" in str(path):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(path, *rest)

    monkeypatch.setattr(os, "open", guarded)
    found = list_all(tmp_path, known_mounts=[b"locked/disk"])
    assert (list(found.files), found.unlisted) == (["a/1.jpg"], {b"locked": "Permission denied"})
    assert found.mounts == {b"locked/disk"}


def test_a_root_that_is_a_file(tmp_path):
    write(tmp_path, ["a.jpg"])
    with pytest.raises(SourceError, match="is a file; give the folder"):
        list_all(tmp_path / "a.jpg")


@pytest.mark.parametrize("budget", [1, 100])
def test_an_unmounted_disk_stays_unlisted_until_it_is_back(tmp_path, mounted, budget):
    write(tmp_path, ["1.jpg", "media/usb/2.jpg"])
    disk, known = tmp_path / "media/usb", {b"media/usb"}
    mounted.append(disk)
    assert list_all(tmp_path).mounts == known

    def look():
        found = list_all(tmp_path, known_mounts=list(known), budget=budget)
        return set(found.unlisted), found.mounts

    (disk / "2.jpg").rename(disk / ".DS_Store")
    assert look() == (set(), known), "a mounted disk may be emptied"
    mounted.clear()
    assert look() == (known, known)
    (disk / ".DS_Store").unlink()
    for folder in (disk, disk.parent):
        folder.rmdir()
        assert look() == (known, known)
    write(tmp_path, ["media/usb/2.jpg"])
    assert look() == (known, known), "a stray file is no sign that the photos have moved"


def test_the_root_and_a_link_can_be_mounts(tmp_path, mounted):
    for folder in ("root", "disk"):
        (tmp_path / folder).mkdir()
        mounted.append(tmp_path / folder)
    (tmp_path / "root/link").symlink_to(tmp_path / "disk")
    known = list_all(tmp_path / "root").mounts
    assert known == {bytes(tmp_path / "root"), b"link"}
    mounted.clear()
    for recorded in (known, {b"", b"link"}):  # the first release recorded the root as b""
        found = list_all(tmp_path / "root", known_mounts=list(recorded))
        assert (set(found.unlisted), found.mounts) == ({b"", b"link"}, recorded)


def test_a_link_can_lead_into_a_mount(tmp_path, mounted):
    write(tmp_path, ["root/1.jpg", "disk/photos/2.jpg"])
    (tmp_path / "root/link").symlink_to(tmp_path / "disk/photos")
    mounted.append(tmp_path / "disk")
    known = list_all(tmp_path / "root").mounts
    mounted.clear()
    assert list(list_all(tmp_path / "root", known_mounts=list(known)).unlisted) == [b"link"]


def test_a_disk_that_is_mounted_on_first_use_is_not_missed(tmp_path, mounted, monkeypatch):
    write(tmp_path, ["auto/1.jpg"])
    real_open = os.open

    def automount(path, *rest):
        mounted.extend([tmp_path / "auto"] * str(path).endswith("auto/"))
        return real_open(path, *rest)

    monkeypatch.setattr(os, "open", automount)
    found = list_all(tmp_path, known_mounts=[b"auto"])
    assert (found.unlisted, found.mounts) == ({}, {b"auto"})
