import csv
import io
import os
import re
import shutil

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cbir_dist
from cbir_dist.analysis.duplicates.reasons import STALE
from cbir_dist.display.gallery import copy_badge, duplicates_gallery
from cbir_dist.display.text import byte_size, short_folders, split_path, visible
from cbir_dist.errors import UsageError
from cbir_dist.store.image_reader import ImageReader
from tests.display.support import AWKWARD, IMAGES, Parsed, data_of, shows
from tests.support import picture


@pytest.fixture
def index(awkward, client):
    return cbir_dist.open_index(awkward[1], client=client)


def test_a_cell_shows_the_query_and_then_each_hit(awkward, index):
    query = awkward[0] / "red" / "003.jpg"
    hits = index.query(query, k=IMAGES)
    cell = Parsed(hits._repr_html_())
    for image, path in zip(cell.all("img"), [query, *hits.paths], strict=True):
        assert shows(data_of(image["src"]), path)
    for hit in hits:
        name = os.path.basename(hit.path)  # noqa: PTH119
        assert f"#{hit.rank} {hit.distance:.4f} {AWKWARD.get(name, name)}" in cell.text
    assert "Left out" not in cell.text


def test_every_form_of_query_has_a_card(awkward, index):
    path = awkward[0] / "blue" / "002.jpg"
    for query in (picture(2), index.find(path)[0]):
        assert shows(data_of(Parsed(index.query(query).to_html()).all("img")[0]["src"]), path)
    assert "no picture" in Parsed(index.search(index.embed(path)).to_html()).text
    assert "No image matches" in Parsed(index.query(path, where="false").to_html()).text
    assert "0 hits for 0 queries" in Parsed(index.query([]).to_html()).text
    partly = index.query([path, b"junk"], skip_bad=True)
    assert "1 query could not be used" in Parsed(partly.to_html()).text


def test_thousands_of_hits_are_cut_short_and_counted(index):
    hits = index.query([0] * 200, k=30)
    cell = Parsed(hits._repr_html_())
    assert len(cell.all("img")) == 5 * 25
    assert "Left out here: 5,880 hits and 195 queries" in cell.text
    assert cell.text.count("6 more") == 5
    assert len(Parsed(hits.to_html(limit=2)).all("img")) == 2
    with pytest.raises(UsageError, match="at least 2"):
        hits.to_html(limit=0)


def test_missing_and_broken_files_get_a_placeholder(photos, build, tmp_path):
    build(photos, tmp_path / "index")
    hits = cbir_dist.open_index(tmp_path / "index").query(picture(0), k=24)
    (photos / "red" / "000.jpg").unlink()
    (photos / "red" / "003.jpg").write_bytes(b"")
    cell = Parsed(hits._repr_html_())
    assert (len(cell.all("img")), len(cell.all("div", "cbir-empty"))) == (23, 2)
    assert "No such file" in cell.text
    assert "empty file" in cell.text


def test_images_on_s3(photos, build, bucket, tmp_path):
    bucket.upload(photos)
    build(bucket.url, tmp_path / "index", storage_options=bucket.options)
    index = cbir_dist.open_index(tmp_path / "index", storage_options=bucket.options)
    hits = index.query(f"{bucket.url}/red/000.jpg", k=8)
    html = hits.to_html()
    for image, url in zip(Parsed(html).all("img")[1:], hits.paths, strict=True):
        assert shows(data_of(image["src"]), url.replace(bucket.url, str(photos)))
    assert bucket.options["secret"] not in html + index._repr_html_()


def test_a_page_states_its_index_snapshot_and_options(awkward, index):
    for result, option in [
        (index.query(0, k=2, where="width > 3"), "where width > 3"),
        (index.duplicates(threshold=0), "threshold 0"),
    ]:
        text = Parsed(result.to_html()).text.lower()
        assert f"index {awkward[1]} snapshot 1".lower() in text and option in text


def test_an_index_shows_a_summary(awkward, index):
    text = Parsed(index._repr_html_()).text
    assert f"{IMAGES} images 2 skipped" in text
    assert f"{awkward[0]} ({IMAGES} images)" in text


def test_duplicates_as_records_frame_and_gallery(awkward, index):
    found = index.duplicates()
    records = found.records()
    names = [(r["group"], os.path.relpath(r["path"], awkward[0]), r["keep"]) for r in records]
    assert names == [
        (1, os.fsdecode(b"<b>odd/caf\xe9.jpg"), True),
        (1, "red/=copy.jpg", False),
        (2, "green/001.jpg", True),
        (2, "green/again.jpg", False),
    ]
    assert found.to_pandas().to_dict("records") == records
    assert repr(found) == "<Duplicates: 4 files in 2 groups>"
    cell = Parsed(found._repr_html_())
    for image, record in zip(cell.all("img"), records, strict=True):
        assert shows(data_of(image["src"]), record["path"])
    assert "exact copy =copy.jpg" in cell.text
    assert f"near copy {records[3]['distance']:.4f} again.jpg" in cell.text
    assert "best copy" in cell.text and "same bytes: caf\\xe9.jpg" in cell.text
    assert records[1]["copy_of"] == records[0]["path"]
    assert found.to_arrow()["copy_of"].to_pylist()[:2] == [
        None,
        found.to_arrow()["path"][0].as_py(),
    ]
    assert "Left out here: 2 files and 1 group" in Parsed(found.to_html(limit=3)).text


def test_the_duplicates_command(awkward, cbir, tmp_path):
    photos, index = awkward
    records = cbir(
        "duplicates", index, "--json", "--threshold", 0, "--prefer", photos / "red"
    ).records
    assert list(records[0])[:5] == ["group", "path", "keep", "kind", "distance"]
    assert [(r["path"].endswith("=copy.jpg"), r["keep"]) for r in records] == [(1, 1), (0, 0)]
    rows = list(csv.DictReader(io.StringIO(cbir("duplicates", index, "--csv").out)))
    assert [row["kind"] for row in rows] == ["exact", "exact", "near", "near"]
    assert re.search(r"2 +keep +near .*best copy .*001\.jpg", cbir("duplicates", index).out)
    assert cbir("duplicates", index, "--html", tmp_path / "page.html").status == 0
    assert len(Parsed((tmp_path / "page.html").read_text()).all("img")) == 4
    records = cbir("duplicates", index, "--json", "--spare", "all").records
    assert [r["reason"] for r in records] == ["best copy", "same bytes", "best copy", "same group"]
    assert cbir("duplicates", index, "--html", "").status == 2
    assert cbir("duplicates", index, "--json", "--csv").status == 2
    assert cbir("duplicates", index, "--threshold", 2).status == 2


def test_duplicates_against_another_index_and_none_at_all(awkward, photos, build, cbir, tmp_path):
    build(photos / "blue", tmp_path / "blue")
    records = cbir("duplicates", tmp_path / "blue", "--against", awkward[1], "--json").records
    assert sorted(record["index"] for record in records) == ["against"] * 8 + ["this"] * 8
    nothing = cbir("duplicates", tmp_path / "blue", "--html", tmp_path / "page.html")
    assert (nothing.status, nothing.err) == (0, "No copies found.\n")
    assert "No copies were found" in (tmp_path / "page.html").read_text()


def test_a_page_of_duplicates_holds_whole_groups_and_says_what_it_is_about(tmp_path):
    file = {"kind": "exact", "keep": True, "reason": "best copy", "copy_of": None, "size": 1}
    copies = pa.Table.from_pylist(
        [
            file | {"group": group, "path": f"{tmp_path}/{group}-{n}", "width": 1, "height": 1}
            for group, size in enumerate([30, 40, 4], 1)
            for n in range(size)
        ]
    )

    def page(limit, **about):
        return Parsed(duplicates_gallery(copies, {"this": ImageReader()}, limit, "Title", about))

    assert len(page(60).all("div", "cbir-card")) == 30 + 4
    assert "Left out here: 40 files and 1 group" in page(60).text
    assert "Group 3 · 4 files" in page(60).text
    assert "27 more" in page(3).text  # no group fits
    assert "Title index <i> threshold 0 .cbir" in re.sub(
        r"/\*.*?\*/ ", "", page(2, index="<i>", threshold="0").text
    )


def test_a_file_that_is_not_as_indexed_is_never_shown_as_one_to_keep():
    assert {copy_badge({"reason": r, "keep": True}) for r in STALE} == {"changed", "missing"}


@given(st.lists(st.text("ab/", max_size=12).map("/{}/x.jpg".format), max_size=6))
def test_different_folders_never_have_one_short_form(paths):
    assert len(set(short_folders(paths).values())) == len({split_path(p)[0] for p in paths})


def test_a_short_folder_has_its_end_and_what_sets_it_apart():
    paths = ["/d/2019/me/trip/one/x", "/d/2020/me/trip/one/x", "/d/e/trip/two/x", "/d/e/x"]
    short = ["…/2019/…/trip/one", "…/2020/…/trip/one", "…/trip/two", "/d/e"]
    assert list(short_folders(paths).values()) == short


@given(st.binary())
def test_any_name_can_be_shown(name):
    text = visible(os.fsdecode(name))
    assert not re.search(rb"[\x00-\x1f]", text.encode())
    assert visible(text) == text


def test_sizes_have_three_digits():
    assert list(map(byte_size, [0, 999, 999_600, 1_234_567])) == ["0 B", "999 B", "1 MB", "1.23 MB"]


def test_a_page_shows_the_column_that_it_was_grouped_or_compared_by(photos, build, client):
    paths = [photos / "red/000.jpg", photos / "red/003.jpg"]
    paths.append(shutil.copy(paths[0], photos / "copy.jpg"))
    frame = pd.DataFrame({"path": map(str, paths), "Split": ["train", "train", "test"]})
    build(frame, photos.parent / "index")
    index = cbir_dist.open_index(photos.parent / "index", client=client)
    for found in (index.query(paths[1], group_by="split"), index.duplicates(across="split")):
        text = Parsed(found.to_html()).text
        assert text.count("split: train") == text.count("split: test") == 1
