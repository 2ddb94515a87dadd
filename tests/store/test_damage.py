"""verify names each damaged file, readers never answer from one, and repair makes it again."""

import shutil
from contextlib import suppress

import pandas as pd
import pytest

import cbir_dist
from cbir_dist.errors import DamagedIndexError
from cbir_dist.store import Store, history
from cbir_dist.store.segments import finished_segments
from tests.indexing.support import (
    counts,
    files_in,
    head,
    interleaved,
    interrupt,
    ranking,
    rows_in,
    tree,
)
from tests.support import write_collection, write_image

#: Each kind of file, and how many images its repair decodes.
KINDS = {
    "cbir-index.json": 0,
    "assets/*": 0,
    "models/*": 0,
    "vectors/*/*/c.*": 0,
    "vectors/*/*/zarr.json": 0,
    "vectors/*/*/checksums": 0,
    "segments/*/*/rows.parquet": 8,
    "segments/*/*/features_cdh.zarr/c.*": 8,
    "segments/*/*/features_cdh.zarr/zarr.json": 8,
    "segments/*/*/signature.zarr/c.*": 8,
}


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink()  # a reader may have it mapped
    path.write_bytes(data)


@pytest.fixture
def index(photos, tmp_path, build):
    build(photos, tmp_path / "index", partition_size=8)
    return tmp_path / "index"


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_file(index, tmp_path, client, update, kind):
    answers = ranking(index)
    faults = {"flipped": flip, "empty": lambda path: path.write_bytes(b"")}
    if kind != "cbir-index.json":
        faults["missing"] = lambda path: path.unlink()
    for name, fault in faults.items():
        copy = shutil.copytree(index, tmp_path / name)
        fault(victim := min(copy.glob(kind)))
        (problem,) = cbir_dist.verify(copy)
        assert problem.startswith(f"{victim} ") and "--repair" in problem
        assert cbir_dist.verify(copy, client=client) == [problem]
        with suppress(DamagedIndexError):
            assert ranking(copy) == answers
        report = update(copy, repair=True)
        assert (report.total, report.decoded) == (24, KINDS[kind])
        assert (cbir_dist.verify(copy), ranking(copy)) == ([], answers)


def test_damage_on_s3(index, bucket, update):
    flip(victim := min(index.glob("segments/*/*/features_cdh.zarr/c.*")))
    bucket.upload(index, "index")
    remote, options = f"{bucket.url}/index", {"storage_options": bucket.options}
    (problem,) = cbir_dist.verify(remote, **options)
    assert problem.startswith(f"{remote}/{victim.relative_to(index)} fails its checksum")
    assert counts(update(remote, repair=True, **options)) == {"added": 8, "unchanged": 16}
    assert cbir_dist.verify(remote, **options) == []


def test_an_update_never_copies_damaged_features(index, photos, update):
    for path in index.glob("segments/*/*/features_cdh.zarr/c.*"):
        flip(path)
    (photos / "red/000.jpg").rename(photos / "moved.jpg")
    with pytest.raises(DamagedIndexError, match="--repair"):
        update(index)
    before = tree(index)
    assert update(index, repair=True, dry_run=True).added == 24
    assert tree(index) == before
    assert (update(index, repair=True).snapshot, rows_in(index)) == (2, files_in(photos))


@pytest.mark.parametrize("file", ["snapshots/0000000002.json", "segment-lists/0000000002/*"])
@pytest.mark.parametrize("remedy", ["repair", "rollback"])
def test_a_damaged_head_is_an_error_and_not_an_older_answer(index, photos, update, remedy, file):
    first = rows_in(index)
    write_image(photos / "new.jpg", 100)
    update(index)
    flip(min(index.glob(file)))
    for operation in (cbir_dist.open_index, update, cbir_dist.vacuum):
        with pytest.raises(DamagedIndexError, match=r"0000000002.*\.json"):
            operation(index)
    assert "0000000002" in cbir_dist.verify(index)[0]
    if remedy == "rollback":
        assert (cbir_dist.rollback(index, 1), rows_in(index)) == (3, first)
    else:
        assert (update(index, repair=True).snapshot, rows_in(index)) == (3, files_in(photos))
    listed = [row["snapshot"] for row in cbir_dist.open_index(index).history()]
    assert listed == ([1, 3] if file.startswith("snapshots") else [1, 2, 3])


def test_rollback_refuses_a_snapshot_that_has_lost_a_file(index, update):
    (model,) = index.glob("models/*")
    update(index, refit="now")
    model.unlink()
    with pytest.raises(DamagedIndexError, match=f"Snapshot 1 needs models/{model.name}"):
        cbir_dist.rollback(index, 1)
    assert head(index).number == 2


def test_with_every_snapshot_damaged_nothing_is_guessed(index, update):
    flip(index / "snapshots/0000000001.json")
    with pytest.raises(DamagedIndexError, match="Every snapshot"):
        update(index, repair=True)


def test_a_missing_marker_is_written_again(index, update):
    (index / "cbir-index.json").unlink()
    assert (cbir_dist.verify(index), update(index).snapshot) == ([], 1)
    assert Store.at(index).identity()


def test_a_damaged_copy_of_a_frame_needs_the_frame(photos, tmp_path, build, update):
    index, frame = tmp_path / "index", pd.DataFrame({"path": [p for p, _ in files_in(photos)]})
    build(frame, index)
    flip(min(index.glob("catalogues/*")))
    with pytest.raises(DamagedIndexError, match="give the DataFrame again"):
        update(index, repair=True)
    assert (build(frame, index, repair=True).read, cbir_dist.verify(index)) == (0, [])


def test_a_damaged_leftover_is_not_committed(index, photos, update):
    write_collection(photos / "new", 3, first_seed=100)
    with pytest.raises(KeyboardInterrupt), interleaved(history, "commit", interrupt):
        update(index)
    (leftover,) = finished_segments(Store.at(index), 1, 1)
    flip(index / leftover.columns["features:cdh"].name)
    with pytest.raises(DamagedIndexError, match="--repair"):
        update(index)
    assert counts(update(index, repair=True)) == {"added": 3, "unchanged": 24}
    assert (cbir_dist.verify(index), rows_in(index)) == ([], files_in(photos))
