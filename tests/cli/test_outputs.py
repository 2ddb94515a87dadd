"""No output replaces a file of another kind, or leaves a part of itself."""

import errno
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cbir_dist
from cbir_dist.cli.output import save
from cbir_dist.errors import CbirError, UsageError
from cbir_dist.export.data_set import new_data_set
from cbir_dist.store.store import parquet_bytes
from tests.support import write_collection

QUERY = ("query", "index", "photos/red/000.jpg")
PART = parquet_bytes(pa.table({"id": [1]}))


@pytest.fixture(scope="module")
def _built(tmp_path_factory, _cluster):
    folder = tmp_path_factory.mktemp("outputs")
    photos = write_collection(folder / "photos", 9)
    cbir_dist.build(photos, folder / "index", client=_cluster, progress=False, partition_size=3)
    return folder


@pytest.fixture
def here(_built, tmp_path, monkeypatch):
    """The working directory, with `photos` and `index`."""
    shutil.copytree(_built, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def fail_with_a_full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("command", [QUERY, ("evaluate", "index")])
def test_a_page_replaces_only_a_page(here, cbir, command):
    shutil.copy("photos/red/000.jpg", "photo.html")
    Path("link.html").symlink_to("photos/red/000.jpg")
    Path("site.html").write_text("<!doctype html>\n<title>Holidays</title>")
    Path("empty.py").touch()
    before = contents(here)
    taken = ["photos/red/003.jpg", "photo.html", "link.html", "site.html", "empty.py"]
    for name in [*taken, "index/cbir-index.json", "photos/*.JPG", "", " "]:
        finished = cbir(*command, "--html", name)
        assert (finished.status, finished.out, contents(here)) == (2, "", before), name

    Path("tmp.Xa3kQ0").touch()
    for name in ("new.html", "new.html", "tmp.Xa3kQ0", "tmp.Xa3kQ0"):
        assert cbir(*command, "--html", name).status == 0
        assert Path(name).read_text().rstrip().endswith("</html>")


@pytest.mark.parametrize(
    ("name", "reason"), [("photos", "not a regular file"), ("nowhere/a.html", "does not exist")]
)
def test_a_bad_place_is_refused_before_the_index_is_opened(here, cbir, name, reason):
    finished = cbir("evaluate", "no-index", "--html", name)
    assert finished.status == 1
    assert reason in finished.err


def test_hits_replace_only_hits_that_are_not_a_source(here, cbir):
    for k in (2, 3):
        assert cbir(*QUERY, "-k", k, "--out", "hits.parquet").status == 0
        assert len(pq.read_table("hits.parquet")) == k
    assert cbir("index", "hits.parquet", "--to", "second").status == 0
    pq.write_table(pa.table({"path": ["a.jpg"]}), "catalogue.parquet")
    shutil.copy("photos/red/000.jpg", "photo.parquet")
    before = contents(here)
    rows = next(here.glob("second/**/*.parquet"))
    for name in ("hits.parquet", "catalogue.parquet", "photo.parquet", rows, ""):
        finished = cbir("query", "second", QUERY[2], "--out", name)
        assert (finished.status, contents(here)) == (2, before), name


def test_rewriting_keeps_the_mode_and_the_link(here, cbir):
    cbir(*QUERY, "--html", "page.html")
    Path("page.html").chmod(0o640)
    Path("latest.html").symlink_to("page.html")
    before = Path("page.html").read_bytes()
    assert cbir(*QUERY, "-k", 1, "--html", "latest.html").status == 0
    assert Path("page.html").read_bytes() != before
    assert stat.S_IMODE(Path("page.html").stat().st_mode) == 0o640
    assert Path("latest.html").is_symlink()


def test_a_full_disk_leaves_the_earlier_output(here, cbir, monkeypatch):
    cbir(*QUERY, "--html", "page.html")
    before = contents(here)
    monkeypatch.setattr(os, "fsync", fail_with_a_full_disk)
    for flags in (("--html", "page.html"), ("--out", "hits.parquet")):
        finished = cbir(*QUERY, "-k", 1, *flags)
        assert (finished.status, contents(here)) == (1, before)
        assert "No space left" in finished.err


def test_pipes_and_redirected_descriptors_are_written_through(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit((tmp_path / "pipe").read_bytes)
        save(str(tmp_path / "pipe"), b"page")
    assert received.result() == b"page"
    with (tmp_path / "log").open("ab", buffering=0) as log:
        log.write(b"before ")
        save(f"/dev/fd/{log.fileno()}", b"page")
    assert (tmp_path / "log").read_bytes() == b"before page"


def test_urls(here, cbir, bucket, monkeypatch):
    for name, value in bucket.environment.items():
        monkeypatch.setenv(name, value)
    photo, memory = Path(QUERY[2]).read_bytes(), fsspec.filesystem("memory")
    for flag, extension in (("--html", "html"), ("--out", "parquet")):
        bucket.put(f"photo.{extension}", photo)
        assert cbir(*QUERY, flag, f"{bucket.url}/photo.{extension}").status == 2
        assert bucket.get(f"photo.{extension}") == photo
        for root in (bucket.url, bucket.url, "memory://outputs", "memory://outputs"):
            assert cbir(*QUERY, flag, f"{root}/new.{extension}").status == 0
    assert sorted(memory.find("outputs")) == ["/outputs/new.html", "/outputs/new.parquet"]


@pytest.mark.parametrize("exists", [False, True])
def test_a_failed_export_leaves_nothing(here, monkeypatch, exists):
    if exists:
        Path("out").mkdir()
    before, parts = contents(here), iter([PART])
    index = cbir_dist.open_index("index", workers=1)
    with monkeypatch.context() as patch:
        patch.setattr("cbir_dist.export.parquet.parquet_bytes", lambda _: next(parts, "not bytes"))
        with pytest.raises(CbirError, match="Cannot write the export"):
            index.export("out")
    assert contents(here) == before
    index.export("out")
    assert len(pq.read_table("out")) == 9


@pytest.mark.parametrize("place", ["new", "empty", "s3"])
def test_a_killed_export_cannot_be_read_and_the_next_replaces_it(here, bucket, place):
    Path("empty").mkdir()
    before = set(here.iterdir())
    location = f"{bucket.url}/out" if place == "s3" else place
    files = fsspec.filesystem("s3", **bucket.options) if place == "s3" else None

    def read():
        return pq.read_table(location.removeprefix("s3://"), filesystem=files)

    never_finished = new_data_set(location, bucket.options)
    killed = never_finished.__enter__()
    killed.write_part(7, PART)
    assert not Path("new").exists()
    with pytest.raises((FileNotFoundError, pa.ArrowInvalid)):
        read()
    with pytest.raises(duckdb.Error):
        duckdb.read_parquet(f"{place}/*.parquet").fetchall()

    with new_data_set(location, bucket.options) as target:
        target.write_part(0, PART)
        with pytest.raises(CbirError, match="taken it over"):
            killed.write_part(8, PART)
    if files:
        files.invalidate_cache()
    assert len(read()) == 1
    assert set(here.iterdir()) - before <= {here / "new"}
    with pytest.raises(UsageError, match="not an empty folder"):
        new_data_set(location, bucket.options).__enter__()


def test_every_part_of_an_export_names_the_model(here):
    index = cbir_dist.open_index("index")
    index.export("out")
    model, descriptor = (index.info()[key].encode() for key in ("model", "descriptor"))
    assert [pq.read_schema(part).metadata for part in Path("out").iterdir()] == [
        {b"cbir_dist.model": model, b"cbir_dist.descriptor": descriptor}
    ] * index.info()["partitions"]
