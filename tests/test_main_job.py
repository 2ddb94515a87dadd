"""Index, update, query and find copies, through every library that the package depends on.

.ci/installs also runs this on an installed package: with the oldest releases that pyproject.toml
allows, and on the newest Python. So it imports nothing from the `test` extra but pytest.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from PIL import Image

import cbir_dist
from tests.descriptors.pins import FOLDER
from tests.support import picture, write_collection, write_image
from tests.web.serving import serving


@pytest.fixture
def collection(tmp_path):
    """Every pinned format, 12 JPEGs, a 16-bit TIFF, a damaged file and a private one."""
    folder = shutil.copytree(FOLDER / "images", tmp_path / "photos")
    write_collection(folder, 12)
    picture(20).convert("L").convert("I").point(lambda v: 257 * v).convert("I;16").save(
        folder / "scan.tif"
    )
    (folder / "damaged.jpg").write_text("not an image")
    write_image(folder / "private/diary.jpg", 21)
    return folder, len(list((FOLDER / "images").iterdir())) + 13


def succeeded(finished):
    assert finished.status == 0, finished.err
    return finished.records


def test_the_installed_command_starts_its_own_workers(photos, tmp_path):
    def output(*arguments):
        command = [Path(sys.executable).with_name("cbir"), *arguments, "--workers", "1"]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    shutil.copy(photos / "red/003.jpg", photos / "copy.jpg")
    output("index", "photos", "--to", "index")
    assert "red/003.jpg" in output("query", "index", "photos/copy.jpg", "-k", "1", "--exclude-self")
    assert "copy.jpg" in output("duplicates", "index")


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_the_main_job(place, collection, tmp_path, build, update, client, request):
    (folder, images), options = collection, None
    source, location = str(folder), str(tmp_path / "index")
    if place == "s3":
        bucket = request.getfixturevalue("bucket")
        source, location, options = f"{bucket.url}/raw", f"{bucket.url}/index", bucket.options
        bucket.upload(folder, "raw")
    report = build(source, location, exclude=["private"], storage_options=options)
    assert (report.added, report.skipped, report.failed) == (images, 1, 0)

    added = write_image(tmp_path / "added/new.jpg", 30).parent
    with Image.open(folder / "medium.jpg") as original:
        original.resize((350, 261)).save(added / "half.jpg", quality=90)
    if place == "s3":
        bucket.upload(added, "raw")
        bucket.delete("raw/red/000.jpg")
    else:
        shutil.copytree(added, folder, dirs_exist_ok=True)
        (folder / "red/000.jpg").unlink()
    report = update(location, storage_options=options)
    assert (report.added, report.removed, report.read, report.total) == (2, 1, 2, images + 1)

    index = cbir_dist.open_index(location, client=client, storage_options=options)
    for name in ("new.jpg", "turned.heic", "scan.tif", "deflate.tif", "full-chroma.avif"):
        assert index.query(f"{source}/{name}", 1).paths == [f"{source}/{name}"]
    widest = "width > 2000 or taken > now()"
    assert index.query(picture(0), where=widest).paths == [f"{source}/large.jpg"]
    copies = index.duplicates()
    assert copies.to_pandas()[["path", "keep"]].to_numpy().tolist() == [
        [f"{source}/medium.jpg", True],
        [f"{source}/half.jpg", False],
    ]
    assert copies.to_html().count("<img") == 2
    update(location, refit="now", storage_options=options)
    assert cbir_dist.vacuum(location, keep_days=0, storage_options=options).files > 0
    assert cbir_dist.verify(location, storage_options=options) == []


def test_a_catalogue_to_tables_and_a_server(photos, tmp_path, cbir, client):
    rows = [f"{path},{path.parent.name}\n" for path in sorted(photos.rglob("*.jpg"))]
    (tmp_path / "list.csv").write_text("path,tint\n" + "".join(rows))
    location, image = tmp_path / "index", photos / "red/000.jpg"
    succeeded(cbir("index", tmp_path / "list.csv", "--to", location, "--json"))
    hits = succeeded(cbir("query", location, image, "--where", "tint = 'blue'", "--json"))
    assert [Path(hit["path"]).parent.name for hit in hits] == ["blue"] * 8

    index = cbir_dist.open_index(location)
    assert index.images().compute(scheduler=client)["tint"].value_counts().tolist() == [8, 8, 8]
    assert len(index.features().compute(scheduler=client)) == 24
    index.export(tmp_path / "export")
    assert pq.read_table(tmp_path / "export").num_rows == 24
    with serving(location, client) as site:
        assert site.thumbnail(site.images()[image.name]).body.startswith(b"\xff\xd8")
