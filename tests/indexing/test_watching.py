"""What a bad night does: the guard on bad files, changed columns, and the diff."""

import os
import shutil
import tarfile

import pandas as pd
import pyarrow.parquet as pq
import pytest

import cbir_dist
from cbir_dist.errors import RemovalError, SnapshotExpiredError, UsageError
from tests.indexing.support import counts, files_in, head, overwrite_unnoticed
from tests.support import write_image


def spoil(photos, count):
    """Turns images into error pages of the same size, and returns what they held."""
    before = {path: path.read_bytes() for path in sorted(photos.rglob("*.jpg"))[:count]}
    for path, data in before.items():
        path.write_bytes(b"<html>Access denied</html>".ljust(len(data)))
    return before


def changes(found):
    return [(row["change"], row["path"].rpartition("/")[2]) for row in found]


def test_many_images_turning_bad_stop_the_run(index, photos, update):
    spoil(photos, 9)
    for _ in range(2):
        with pytest.raises(RemovalError, match=r"9 of the 24 .* usable images, such as .*002\.jpg"):
            update(index)
    assert head(index).number == 1
    assert counts(update(index, allow_removal=True))["removed"] == 9
    assert cbir_dist.open_index(index).diff().counts == {"removed": 9}


@pytest.mark.parametrize("shares", [{}, {"max_bad": 1, "max_removed": 0.1}])
def test_files_that_are_mended_under_the_same_token_are_read_again(index, photos, update, shares):
    before = spoil(photos, 9)
    with pytest.raises(RemovalError):
        update(index, **shares)
    for path, data in before.items():
        overwrite_unnoticed(path, data)
    assert counts(update(index)) == {"unchanged": 24}


def test_the_guard_covers_shards(photos, tmp_path, build, update):
    def pack():
        with tarfile.open(tmp_path / "all.tar", "w") as tar:
            tar.add(photos, "photos")

    pack()
    build(tmp_path / "all.tar", tmp_path / "index")
    spoil(photos, 9)
    pack()
    for _ in range(2):
        with pytest.raises(RemovalError, match="9 of the 24"):
            update(tmp_path / "index")
    update(tmp_path / "index", max_bad=0.4)
    assert cbir_dist.open_index(tmp_path / "index").diff().counts == {"removed": 9}


def test_the_job_file_sets_the_shares(index, photos, tmp_path, client):
    def job(keys):
        (tmp_path / "job.toml").write_text(f'index = "index"\n{keys}')
        return cbir_dist.run_job(tmp_path / "job.toml", client=client)

    spoil(photos, 2)
    assert "no longer usable" in job("max_bad = 0.05").error["message"]
    assert "remove 2 of the 24" in job("max_removed = 0").error["message"]
    assert "share from 0 to 1" in job("max_bad = 5").error["message"]
    assert job("").update["removed"] == 2


def test_columns_that_vanish_or_change_type_are_reported(photos, tmp_path, build, cbir, caplog):
    frame = pd.DataFrame({"path": [p for p, _ in files_in(photos)], "price": 1.5, "brand": "a"})
    frame.to_csv(catalogue := tmp_path / "shop.csv", index=False)
    assert build(catalogue, tmp_path / "index").columns == []
    frame.drop(columns="brand").assign(price="n. a.", new=1).to_csv(catalogue, index=False)
    assert cbir("update", tmp_path / "index", "--json").records[0]["columns"] == [
        {"source": str(catalogue), "column": "price", "was": "double", "now": "string"},
        {"source": str(catalogue), "column": "brand", "was": "string", "now": None},
    ]
    assert "'brand'" in caplog.text and "was double and is now string" in caplog.text
    rows = cbir("diff", tmp_path / "index", "--json").records
    assert {(r["change"], r["changed_columns"]) for r in rows} == {
        ("metadata", "brand, new, price")
    }
    assert build(catalogue, tmp_path / "index").columns == []


def test_a_cell_that_changes_its_columns_type_is_the_only_change(photos, tmp_path, build):
    frame = pd.DataFrame({"path": [path for path, _ in files_in(photos)[:3]]})
    found = []
    for prices in ([1, 2, 7], [1, 2.5, 7], ["1.00", "n. a.", "007"]):
        build(frame.assign(price=prices), tmp_path / "index")
        found.append([row["price"] for row in cbir_dist.open_index(tmp_path / "index").diff()])
    assert found[1:] == [[2.5], ["n. a.", "007"]]


def test_diff_names_each_change(index, photos, tmp_path, update, cbir):
    (photos / "red/000.jpg").rename(moved := photos / os.fsdecode(b"caf\xe9.jpg"))
    (photos / "red/003.jpg").unlink()
    write_image(photos / "red/006.jpg", 100)
    shutil.copy(photos / "red/009.jpg", photos / "copy.jpg")
    os.utime(photos / "blue/002.jpg", (1, 1))
    update(index)
    cbir_dist.vacuum(index, purge=True)  # which rewrites segments, and changes no image
    found = cbir_dist.open_index(index).diff()
    assert (found.old, changes(found)) == (
        1,
        [
            ("added", "copy.jpg"),
            ("removed", "003.jpg"),
            ("moved", moved.name),
            ("content", "006.jpg"),
        ],
    )
    assert found.to_pandas().old_path.tolist() == [None, None, str(photos / "red/000.jpg"), None]
    assert found._repr_html_().count("<img") == 3
    assert cbir("diff", index, 2, 1, "--json").records[2]["old_path"] == str(moved)
    assert cbir("diff", index, 2, "--html", tmp_path / "none.html").err.endswith("no change.\n")
    for _ in range(2):
        where = ("--where", "path LIKE '%/red/%'", "--out", tmp_path / "red.parquet")
        assert "1 removed, 1 content" in cbir("diff", index, *where).err
    assert pq.read_table(tmp_path / "red.parquet")["change"].to_pylist() == ["removed", "content"]
    for where, expected in {
        "change IN ('added', 'content')": {"added": 1, "content": 1},
        "old_path LIKE '%/000.jpg' AND changed_columns IS NULL": {"moved": 1},
        "change = 'removed' AND brightness > 0": {"removed": 1},
        "brightness <= 0": {},
    }.items():
        assert cbir_dist.open_index(index).diff(where=where).counts == expected
    with pytest.raises(UsageError, match="no snapshot 9"):
        cbir_dist.open_index(index).diff(9)

    photos.rename(tmp_path / "archive")
    cbir_dist.move_source(index, photos, tmp_path / "archive")
    assert cbir_dist.open_index(index).diff().counts == {"moved": 24}
    cbir_dist.vacuum(index, keep_days=0)
    with pytest.raises(SnapshotExpiredError, match="keep more days"):
        cbir_dist.open_index(index).diff()


def test_diff_follows_keys(photos, tmp_path, build, cbir):
    paths = [path for path, _ in files_in(photos)]
    frame = pd.DataFrame({"path": paths[:4] + paths[:1] * 2, "sku": range(6), "change": "no"})
    frame["metadata"] = "a column of that name"
    build(frame, index := tmp_path / "index", key="sku")
    frame.loc[1, "path"] = paths[9]
    frame.loc[2, "path"] = shutil.copy(paths[2], str(photos / "renamed.jpg"))
    frame.loc[4, "change"], frame.loc[5, "sku"] = "yes", 6
    report = counts(build(frame, index))
    assert report == {"added": 1, "removed": 1, "moved": 1, "changed": 2, "unchanged": 2}
    assert cbir("diff", index).out.split()[:8] == [
        *("change", "sku", "path", "old_path", "changed_columns"),
        *("added", "6", paths[0]),
    ]
    where = "change = 'yes' AND metadata = 'a column of that name'"
    assert cbir_dist.open_index(index).diff(where=where).counts == {"metadata": 1}
    found = cbir_dist.open_index(index).diff()
    assert [(row["change"], row["sku"], row["meta_change"]) for row in found] == [
        ("added", 6, "no"),
        ("removed", 5, "no"),
        ("moved", 2, "no"),
        ("content", 1, "no"),
        ("metadata", 4, "yes"),
    ]
    build(frame.drop(index=[4, 5]), index, key="")
    assert cbir_dist.open_index(index).diff().counts == {"removed": 2}
