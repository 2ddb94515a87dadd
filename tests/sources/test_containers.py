"""Reading containers in parts, against `tarfile`, `zipfile` and PyArrow as the writers."""

import io
import random
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cbir_dist.sources.containers import container, format_of, parquet, tar
from cbir_dist.sources.containers import zip as zips
from cbir_dist.sources.containers.protocol import TOO_LARGE, Bounds, BrokenShardError, Part, Shard
from tests.sources.shards import write_tar


def shard_at(path):
    return Shard(str(path), path.stat().st_size, str(path.stat().st_mtime_ns))


def read_in_parts(path, count):
    reader, found = container(format_of(path.name)), []
    bounds = [Bounds() for _ in range(count)]
    for number in range(count):
        found += reader.members(shard_at(path), Part(number, count), lambda _: True, bounds[number])
    assert [one.end for one in bounds[:-1]] == [other.start for other in bounds[1:]]
    return [member[:3] for member in found]


def samples(seed):
    """Files by name, and the members that they stand for."""
    draw, files, expected = random.Random(seed), {}, []
    for number in range(draw.randint(1, 30)):
        stem = draw.choice(["", "é/", "long/" * 30]) + str(number)
        data, metadata = draw.randbytes(draw.choice([0, 1, 512, 700, 5000])), {}
        sample = {f"{stem}.jpg": data}
        if draw.random() < 0.7:
            sample |= {f"{stem}.json": b'{"n": %d}' % number, f"{stem}.cls": b"3\n"}
            metadata = {"n": number, "cls": 3}
        files |= dict(draw.sample(list(sample.items()), len(sample)))
        expected.append((f"{stem}.jpg", data, metadata))
    return files, expected


@pytest.mark.parametrize("seed", range(30))
def test_any_cut_of_a_tar_gives_each_sample_once(tmp_path, seed):
    files, expected = samples(seed)
    path = write_tar(tmp_path / "a.tar", files, [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT][seed % 2])
    for count in (1, 2, 7, 150):
        assert read_in_parts(path, count) == expected
    assert tar.read(shard_at(path), expected[-1][0]) == expected[-1][1]


@pytest.mark.parametrize("seed", range(6))
def test_any_cut_of_a_zip_or_a_table_gives_each_row_once(tmp_path, seed):
    files, expected = samples(seed)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED * (seed % 2)) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    rows = [(f"{n:06d}", data, {"n": n}) for n, (_, data, _) in enumerate(expected)]
    table = pa.table({"jpg": [data for _, data, _ in rows], "n": range(len(rows))})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=[3, 100][seed % 2])
    for count in (1, 2, 7, 40):
        assert read_in_parts(tmp_path / "a.zip", count) == expected
        assert read_in_parts(tmp_path / "a.parquet", count) == rows
    assert zips.read(shard_at(tmp_path / "a.zip"), expected[-1][0]) == expected[-1][1]
    assert parquet.read(shard_at(tmp_path / "a.parquet"), rows[-1][0]) == rows[-1][1]


def test_a_tar_cut_anywhere_is_seen_to_be(tmp_path):
    path = write_tar(tmp_path / "a.tar", {"0.jpg": b"x" * 600, "1.jpg": b"y" * 10})
    data = path.read_bytes()
    for length in (0, 100, 512, 1000, 1536, 2048, 2560, 2600):
        path.write_bytes(data[:length])
        with pytest.raises(BrokenShardError, match="cut short"):
            read_in_parts(path, 1)


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])
def test_a_member_past_the_limit_is_refused_by_its_header(tmp_path, monkeypatch, name):
    files = {"big.jpg": bytes(5000), "../up.jpg": b"small"}
    if name == "a.zip":
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, data in files.items():
                archive.writestr(member, data)
    else:
        write_tar(tmp_path / name, files)
    monkeypatch.setattr(container(format_of(name)), "MAX_BYTES", 1000)
    expected = [("big.jpg", TOO_LARGE, {}), ("__/up.jpg", b"small", {})]
    assert read_in_parts(tmp_path / name, 1) == expected


def test_a_zip_member_is_not_inflated_past_its_stated_size(tmp_path):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bomb.jpg", bytes(1_000_000))
    true, false = (size.to_bytes(4, "little") for size in (1_000_000, 10))
    (tmp_path / "a.zip").write_bytes(buffer.getvalue().replace(true, false))
    with pytest.raises(zipfile.BadZipFile, match="checksum"):
        read_in_parts(tmp_path / "a.zip", 1)
