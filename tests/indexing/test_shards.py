"""Images indexed inside tar, zip and Parquet files."""

import json
import shutil
import tarfile
from hashlib import sha256

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cbir_dist
from cbir_dist.errors import SourceError, UsageError
from cbir_dist.indexing import read_shards, shard_tasks
from cbir_dist.storage import stream
from tests.indexing.support import counts, everything, head, ranking
from tests.sources.shards import WRITTEN, images, write_tar
from tests.support import encoded, picture, write_image


@pytest.fixture
def shards(tmp_path):
    for number in range(3):
        write_tar(tmp_path / f"shards/{number}.tar", images(*range(4 * number, 4 * number + 4)))
    return tmp_path / "shards"


@pytest.fixture
def reads(monkeypatch):
    """The name and length of each range that is read from a shard."""
    seen, read_range = [], stream.read_range

    def watched(location, start, stop, options):
        seen.extend([(location.rpartition("/")[2], stop - start)] * (start < stop))
        return read_range(location, start, stop, options)

    monkeypatch.setattr(stream, "read_range", watched)
    return seen


@pytest.mark.parametrize(
    ("tool", "member", "metadata"),
    [
        ("img2dataset-webdataset", "00001.tar/", {"txt": "picture 4", "caption": "picture 4"}),
        ("img2dataset-parquet", "00001.parquet/", {"caption": "picture 4", "status": "success"}),
        ("webdataset", "001.tar/train/0004.jpg", {"cls": 1, "txt": "picture 4", "score": 2}),
        ("datasets/train.parquet", "train.parquet/000004-4.jpg", {"label": "green"}),
    ],
)
@pytest.mark.parametrize("on_s3", [False, True])
def test_files_of_the_real_tools(tmp_path, bucket, build, tool, member, metadata, on_s3):
    source, options = WRITTEN / tool, {"storage_options": bucket.options}
    if on_s3:
        bucket.upload(WRITTEN / tool.partition("/")[0], tool.partition("/")[0])
        source = f"{bucket.url}/{tool}"
    assert counts(build(source, tmp_path / "index", **options)) == {"added": 6}
    index, data = cbir_dist.open_index(tmp_path / "index", **options), encoded(picture(4))
    (hit,) = index.query(data, k=1)
    assert member in hit.path and metadata.items() <= hit.metadata.items()
    assert index.read(hit) == index.read(hit.path) == data
    assert index.query(hit.path, k=1)[0].distance == 0
    assert cbir_dist.describe(hit.path, **options).tobytes() == cbir_dist.describe(data).tobytes()
    assert index.query(data).to_html().count("data:image/jpeg") == 7
    assert build(source, tmp_path / "index", **options).snapshot == 1


@pytest.mark.parametrize("name", ["all.zip", "all.tar", "all.tar.gz"])
def test_an_archive_ranks_as_its_folder_does(photos, tmp_path, build, name):
    write_image(photos / "__MACOSX/red/._000.jpg", 100)
    kind = {"all.zip": "zip", "all.tar": "tar", "all.tar.gz": "gztar"}[name]
    archive = shutil.make_archive(tmp_path / "all", kind, photos)
    build(photos, tmp_path / "loose", exclude="blue")
    build(archive, tmp_path / "packed", exclude="blue")
    packed = [(path.replace(archive, str(photos)), d) for path, d in ranking(tmp_path / "packed")]
    assert packed == ranking(tmp_path / "loose")
    assert len(cbir_dist.open_index(tmp_path / "packed").query(0, under=f"{archive}/red")) == 8


def test_the_format_is_chosen_said_and_recorded(shards, tmp_path, build, update, caplog):
    assert build(shards, tmp_path / "index").total == 12
    assert "as images in tar files" in caplog.text
    write_image(shards / "loose.jpg", 100)
    assert update(tmp_path / "index").total == 12
    assert build(shards, tmp_path / "loose").ignored == {".tar": 3}
    assert build(shards, tmp_path / "told", format="tar").total == 12
    with pytest.raises(UsageError, match="is read with the format tar"):
        build(shards, tmp_path / "index", format="files")


def test_an_update_opens_only_changed_shards(shards, tmp_path, build, update, reads):
    build(shards, index := tmp_path / "index")
    assert sorted(reads) == [(path.name, path.stat().st_size) for path in sorted(shards.iterdir())]
    reads.clear()
    away = shards.rename(tmp_path / "away")
    assert not update(index).complete
    away.rename(shards)
    assert (counts(update(index)), reads) == ({"unchanged": 12}, [])

    write_tar(shards / "1.tar", images(4, 5, 100) | {"007.jpg": encoded(picture(101))})
    (shards / "2.tar").rename(shards / "moved.tar")
    report = update(index)
    assert counts(report) == {"added": 1, "changed": 1, "moved": 4, "removed": 1, "unchanged": 6}
    assert (report.decoded, report.adopted) == (2, 0)
    assert {name for name, _ in reads} == {"1.tar", "moved.tar"}
    assert counts(update(index, add_descriptor="hcs-1")) == {"changed": 12}
    assert counts(update(index, exclude="000.jpg")) == {"removed": 1, "unchanged": 11}


@pytest.mark.parametrize("keep", [0, 5000])
def test_a_broken_shard_is_named_and_loses_no_row(shards, tmp_path, build, update, keep):
    build(shards, index := tmp_path / "index")
    before, data = ranking(index), (shards / "1.tar").read_bytes()
    (shards / "1.tar").write_bytes(data[:keep])
    for _ in range(2):
        report = update(index)
        assert (report.complete, report.failures) == (False, {f"{shards}/1.tar": "it is cut short"})
        assert (report.removed, ranking(index)) == (0, before)
    (shards / "1.tar").write_bytes(data)
    report = update(index)
    assert (counts(report), report.complete, report.decoded) == ({"unchanged": 12}, True, 0)


@pytest.mark.parametrize("nested", [False, True])
def test_one_large_shard_is_shared_out(tmp_path, build, monkeypatch, nested):
    monkeypatch.setattr(read_shards, "_LEAST_BYTES", 1000)
    monkeypatch.setattr(shard_tasks, "MAX_PARTITION_ROWS", 2)
    inner = write_tar(tmp_path / "inner.tar", images(*range(100, 130))).read_bytes()
    files = images(*range(10)) | ({"inner.tar": inner} if nested else {}) | images(*range(10, 20))
    report = build(write_tar(tmp_path / "big.tar", files), tmp_path / "index")
    assert (counts(report), report.complete) == ({"added": 20}, True)
    found = {hit.path.rpartition("/")[2]: hit.sha256 for hit in everything(tmp_path / "index")}
    assert found == {name: sha256(data).hexdigest() for name, data in images(*range(20)).items()}


def test_one_image_is_fetched_by_range_and_never_from_a_stale_one(shards, tmp_path, build, reads):
    build(shards, tmp_path / "index")
    index, path = cbir_dist.open_index(tmp_path / "index"), f"{shards}/0.tar/003.jpg"
    reads.clear()
    assert (index.read(path), reads) == (encoded(picture(3)), [])  # the stream was not opened
    write_tar(shards / "0.tar", images(3, 2, 1, 0))
    assert index.read(path) == encoded(picture(3))
    with pytest.raises(SourceError, match="no such member"):
        index.read(f"{shards}/0.tar/other.jpg")


def test_duplicates_across_shards(shards, tmp_path, build, client):
    write_tar(shards / "copies.tar", images(1, 50))
    build(shards, tmp_path / "index")
    found = cbir_dist.open_index(tmp_path / "index", client=client).duplicates()
    assert sorted(row["reason"] for row in found) == ["best copy", "same bytes"]
    assert found.to_html().count("data:image/jpeg") == 2


def test_sidecars_become_columns_and_keys(tmp_path, build, update):
    def sample(seed, **values):
        return images(seed) | {f"{seed:03d}.json": json.dumps(values).encode()}

    signed = "https://example.com/a.jpg?Signature=hunter2"
    files = sample(0, sku="a", width=5, price=1, url=signed) | sample(1, sku="b", price=2.5)
    write_tar(tmp_path / "shards/0.tar", files)
    build(tmp_path / "shards", location := tmp_path / "index", key="sku")
    index = cbir_dist.open_index(location)
    url = "https://example.com/a.jpg?…"
    assert index.find(key="a")[0].metadata == {"sku": "a", "meta_width": 5, "price": 1, "url": url}
    assert index.query(0, where="price > 2").paths == index.find(key="b").paths

    write_tar(tmp_path / "shards/1.tar", sample(2, sku="b"))
    with pytest.raises(SourceError, match=r"0.tar/001.jpg and .*1.tar/002.jpg have the same sku"):
        update(location)
    assert head(location).number == 1


def test_the_image_column_is_named_where_it_is_unclear(tmp_path, build):
    data = list(images(0, 1).values())
    pq.write_table(
        pa.table({"front": data, "back": [data[0], None]}), path := tmp_path / "a.parquet"
    )
    with pytest.raises(UsageError, match=r"--image-column.* front, back"):
        build(path, tmp_path / "index")
    assert counts(build(path, tmp_path / "index", image_column="back")) == {
        "added": 1,
        "skipped": 1,
    }
    index = cbir_dist.open_index(tmp_path / "index")
    assert index.read(0) == data[0]


def test_a_folder_named_like_an_archive_is_a_folder(tmp_path, build):
    path = write_image(tmp_path / "photos.zip/a.jpg", 0)
    build(path.parent, tmp_path / "index")
    assert cbir_dist.open_index(tmp_path / "index").read(path) == path.read_bytes()


def test_the_last_member_of_a_name_counts_as_when_unpacked(shards, tmp_path, build, update):
    build(shards, index := tmp_path / "index")
    with tarfile.open(shards / "0.tar", "a") as archive:
        archive.add(write_image(tmp_path / "new.jpg", 100), "001.jpg")
    report, path = update(index), f"{shards}/0.tar/001.jpg"
    assert (counts(report), list(report.failures)) == ({"changed": 1, "unchanged": 11}, [path])
    assert cbir_dist.open_index(index).read(path) == encoded(picture(100))


def test_a_new_source_without_a_row_says_why(tmp_path, build):
    (tmp_path / "a.tar").write_bytes(b"<html>" * 200)
    with pytest.raises(SourceError, match=r"a\.tar: it is not a tar file"):
        build(tmp_path / "a.tar", tmp_path / "index")
    with pytest.raises(SourceError, match=r"no image in .*b\.tar \(left out: 1 × .txt, 1 × .wav"):
        build(write_tar(tmp_path / "b.tar", {"0.txt": b"", "1.wav": b""}), tmp_path / "index")


def test_other_files_do_not_decide_the_format(tmp_path, build):
    (folder := tmp_path / "data").mkdir()
    for name in ("labels.csv.gz", "mean.npy", "0-unfinished.parquet"):
        (folder / name).write_bytes(b"something")
    data = list(images(0, 1).values())
    table = pa.table({"image": data, "crops": [data, data], "box": [[1, 2], [3, 4]]})
    pq.write_table(table, folder / "1.parquet")
    report = build(folder, tmp_path / "index")
    assert (report.added, list(report.failures)) == (2, [f"{folder}/0-unfinished.parquet"])
    assert cbir_dist.open_index(tmp_path / "index").find(0)[0].metadata == {"box": [1, 2]}


def test_a_dangling_link_keeps_no_removed_shard(shards, tmp_path, build, update):
    build(shards, tmp_path / "index")
    (shards / "0.tar").unlink()
    (shards / "latest.tar").symlink_to("gone.tar")
    assert update(tmp_path / "index").removed == 4


def test_nested_values_of_sidecars(tmp_path, build):
    one = {"box": [1, 2], "from": {"url": "https://example.com/a?sig=hunter2"}}
    two = {"box": [1.5, 2], "note": "see https://me:hunter2@example.com/b"}
    files = images(0) | {"000.json": json.dumps(one).encode()}
    files |= images(1) | {"001.json": json.dumps(two).encode()}
    build(write_tar(tmp_path / "a.tar", files), tmp_path / "index")
    assert [hit.metadata for hit in cbir_dist.open_index(tmp_path / "index").find([0, 1])] == [
        {"box": [1, 2], "from": '{"url":"https://example.com/a?…"}', "note": None},
        {"box": [1.5, 2], "from": None, "note": "see https://…@example.com/b"},
    ]
