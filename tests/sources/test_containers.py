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


def is_wanted(name):
    return not name.endswith((".json", ".txt", ".cls")) and "._" not in name


def write_archive(path, files):
    if path.suffix != ".zip":
        return write_tar(path, files)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def read_in_parts(path, count):
    reader, found = container(format_of(path.name)), []
    bounds = [Bounds() for _ in range(count)]
    for number in range(count):
        found += reader.members(shard_at(path), Part(number, count), is_wanted, bounds[number])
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


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
def test_a_sidecar_goes_only_to_its_own_images(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tar, "_MOST_IN_SAMPLE", 4)
    files, expected = {}, {}
    for n in range(12):
        files |= {
            f"cat.{n}.json": b'{"n": %d}' % n,
            f"cat.{n}.png": b"x",
            f"cat.{n}.txt": b"%d" % n,
        }
        expected[f"cat.{n}.png"] = {"n": n, "txt": str(n)}
    files |= {"cat.12.png": b"x", "cat.99.json": b'{"n": 99}'}
    files |= {"at 10.15.png": b"x", "._at 10.15.png.txt": b"mac", "at 10.15.png.txt": b"screen"}
    expected |= {"cat.12.png": {}, "at 10.15.png": {"txt": "screen"}}
    files |= {"0.left.jpg": b"x", "0.right.jpg": b"x", "0.en.txt": b"pair"}
    expected |= dict.fromkeys(["0.left.jpg", "0.right.jpg"], {"en.txt": "pair"})  # noqa: RUF024
    path = write_archive(tmp_path / name, files)
    for count in (1, 3, 40):
        assert {name: cells for name, _, cells in read_in_parts(path, count)} == expected


def test_joined_tars_are_one_and_an_unwritten_end_is_no_end(tmp_path):
    one, two = (write_tar(tmp_path / "a.tar", {f"{n}.jpg": b"x"}).read_bytes() for n in range(2))
    (path := tmp_path / "a.tar").write_bytes(one + two)
    for count in (1, 2, 7):
        assert [member[0] for member in read_in_parts(path, count)] == ["0.jpg", "1.jpg"]
    path.write_bytes(one + bytes(5 << 20))  # as a download that reserves its space leaves it
    with pytest.raises(BrokenShardError, match="only zeros"):
        read_in_parts(path, 1)


def test_a_link_in_a_tar_is_not_passed_over_in_silence(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"x")
    (tmp_path / "b.jpg").hardlink_to(tmp_path / "a.jpg")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in ("a.jpg", "b.jpg"):
            archive.add(tmp_path / name, name)
    plain, link = read_in_parts(tmp_path / "a.tar", 1)
    assert (plain[1], link[0], link[1][:6]) == (b"x", "b.jpg", "a link")


def test_a_damaged_zip_member_hides_no_other(tmp_path):
    path = write_archive(tmp_path / "a.zip", {"0.jpg": b"first", "1.jpg": b"second"})
    path.write_bytes(path.read_bytes().replace(b"first", b"wrong"))
    members = zips.members(shard_at(path), Part(), is_wanted, Bounds())
    assert next(members).data == b"second"
    with pytest.raises(zipfile.BadZipFile, match=r"0\.jpg"):
        next(members)
