from datetime import datetime

import pandas as pd
import pytest
from PIL import Image

import cbir_dist
from cbir_dist.errors import UsageError
from tests.support import picture, write_image


@pytest.fixture
def index(photos, tmp_path, build):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "2019:06:30 12:00:00"
    picture(70, (200, 100)).save(photos / "wide.jpg", exif=exif)
    write_image(photos / "reddish/071.jpg", 71)
    paths = sorted(photos.rglob("*.jpg"))
    frame = pd.DataFrame({"path": paths, "Stars": range(len(paths)), "shot by": "O'Neil"})
    frame.loc[3, "shot by"] = None
    build(frame, tmp_path / "index", partition_size=5)
    return tmp_path / "index"


@pytest.mark.parametrize("on_cluster", [False, True])
@pytest.mark.parametrize(
    ("where", "passes"),
    [
        ("stars >= 20", lambda hit: hit.metadata["Stars"] >= 20),
        ("width > height * 1.5", lambda hit: hit.width == 200),
        ("taken < '2020-01-01'", lambda hit: hit.taken == datetime(2019, 6, 30, 12)),
        ("taken < now()", lambda hit: hit.taken is not None),
        ("path LIKE '%/blue/%' AND size > 0", lambda hit: "/blue/" in hit.path),
        ("\"shot by\" = 'O''Neil'", lambda hit: hit.metadata["shot by"] is not None),
        ("sha256 < '8'", lambda hit: hit.sha256 < "8"),
        ("false", lambda hit: False),
    ],
)
def test_a_filter_applies_before_the_top_k(index, client, on_cluster, where, passes):
    opened = cbir_dist.open_index(index, client=client if on_cluster else None)
    expected = [hit.path for hit in opened.query(picture(0), k=100) if passes(hit)]
    assert bool(expected) == (where != "false")
    assert opened.query(picture(0), k=4, where=where).paths == expected[:4]


def test_under_means_below_that_folder(index, photos, monkeypatch):
    monkeypatch.chdir(photos)
    opened = cbir_dist.open_index(index)
    expected = sorted(map(str, photos.glob("red/*")))
    for prefix in (photos / "red", f"{photos}/red/", "red"):
        assert sorted(opened.query(picture(1), k=100, under=prefix).paths) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("starz > 3", "columns id, path, size, width, height, taken, sha256, Stars, shot by"),
        ("stars >", "SQL condition"),
        ("", "SQL condition"),
        ("width", "not a condition"),
        ("count(*) > 1", "filter"),
        ("row_number() over () = 1", "filter"),
        ("path IN (SELECT content FROM read_text('pyproject.toml'))", "disabled"),
    ],
)
def test_a_wrong_filter_is_one_line(index, where, message):
    with pytest.raises(UsageError, match=message) as raised:
        cbir_dist.open_index(index).query(picture(0), where=where)
    assert "\n" not in str(raised.value)


def test_a_mistyped_folder_is_named_with_the_nearest(index, photos):
    opened = cbir_dist.open_index(index)
    for typed, nearest in [
        (photos / "gren", photos / "green"),
        (photos / "RED", photos / "red"),
        (photos.with_name("fotos") / "blue", photos / "blue"),
        ("/elsewhere/reddish", photos / "reddish"),
        (photos / "red/000.jpg", photos / "red"),
    ]:
        with pytest.raises(UsageError, match=f"no folder '{typed}'.* is '{nearest}'"):
            opened.query(picture(0), under=typed)


def test_a_folder_in_the_middle_of_a_partition_and_an_empty_one(photos, tmp_path, build):
    (photos / "empty").mkdir()
    build(photos, tmp_path / "index")
    opened = cbir_dist.open_index(tmp_path / "index")
    assert len(opened.query(picture(0), under=photos / "green")) == 8
    assert not opened.query(picture(0), under=photos / "empty")


def test_a_refused_value_is_named_until_it_is_corrected(photos, tmp_path, build, client):
    frame = pd.DataFrame({"path": sorted(photos.rglob("*.jpg")), "added": "2024-01-31"})
    frame.loc[5, "added"] = "03/02/2024"
    build(frame, tmp_path / "index")
    opened = cbir_dist.open_index(tmp_path / "index", client=client)
    with pytest.raises(UsageError, match=f"'03/02/2024' for '{frame.path[5]}'"):
        opened.query(picture(0), where="added >= '2024-02-01'")
    frame.loc[5, "added"] = "2024-02-03"
    build(frame, tmp_path / "index")
    hits = opened.refresh().query(picture(0), where="added >= '2024-02-01'")
    assert hits.paths == [str(frame.path[5])]
