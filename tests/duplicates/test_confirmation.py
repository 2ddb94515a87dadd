"""What is spare once the files are read, on real workers."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pyarrow as pa
import pytest
import tifffile
from PIL import Image

import cbir_dist
from cbir_dist.analysis.duplicates import confirmation, find_duplicates
from cbir_dist.analysis.duplicates.aliases import needed
from cbir_dist.errors import UsageError
from cbir_dist.store import Store, View, image_reader
from cbir_dist.store.image_reader import ImageReader
from tests.duplicates.samples import file_of, form, scaled, scene


def outcome(table):
    """Each file's name, with its reason if it is kept, or else the name of what stands in."""
    rows = table.to_pylist()
    assert all(row["keep"] == (row["copy_of"] is None) for row in rows)
    return {
        name_of(row["path"]): row["reason"] if row["keep"] else name_of(row["copy_of"])
        for row in rows
    }


def name_of(path):
    return Path(os.fsdecode(path)).name


def dated(image, time="2024:05:04 12:00:00", **options):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = time
    return file_of(image, "JPEG", exif=exif, **options)


def test_each_picture_of_a_group_is_kept_and_its_copies_are_spare(client, indexed):
    files, expected = {}, {}
    for total in range(130, 138):
        page = form(total, (400, 500))
        files |= {f"{total}.png": page, f"{total}x.png": page, f"{total}.jpg": scaled(page, 0.7)}
        expected |= dict.fromkeys([f"{total}x.png", f"{total}.jpg"], f"{total}.png")
    table = find_duplicates(client, indexed("forms", files))
    found = outcome(table)
    assert set(table["group"].to_pylist()) == {1}
    kept = sorted(found.pop(f"{total}.png") for total in range(130, 138))
    assert (kept, found) == (["best copy"] + ["different content"] * 7, expected)


def test_a_lossless_page_is_kept_before_its_larger_jpeg(client, indexed):
    page = form(1, (400, 500))
    files = {"a.jpg": file_of(page, "JPEG", quality=98), "b.PNG": file_of(page)}
    assert len(files["a.jpg"]) > len(files["b.PNG"])
    found = outcome(find_duplicates(client, indexed("pages", files)))
    assert found == {"b.PNG": "best copy", "a.jpg": "b.PNG"}


def test_the_dated_original_is_kept_unless_a_larger_file_has_more(client, indexed):
    original = dated(scene(0), quality=90)
    files = {"a.jpg": original, "a-large.jpg": scaled(scene(0), 2), "a-export.png": scene(0)}
    files |= {"b.jpg": dated(scaled(scene(1), 0.5)), "b-full.png": scene(1)}
    files |= {
        "c.jpg": dated(scene(2), quality=95),
        "c-next.jpg": dated(scene(2), "2024:05:04 12:00:01"),
    }
    assert outcome(find_duplicates(client, indexed("photos", files))) == {
        **dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], "best copy"),
        **dict.fromkeys(["a-large.jpg", "a-export.png"], "a.jpg"),
        "b-full.png": "more detail",
        "c-next.jpg": "different capture time",
    }


@pytest.mark.parametrize("spare", ["copies", "all"])
def test_a_file_that_is_not_as_indexed_is_neither_spare_nor_relied_on(
    client, indexed, tmp_path, spare
):
    files = {f"{name}.png": scene(0) for name in "abcdef"} | {"g.jpg": scene(0)}
    view, folder = indexed("photos", files), tmp_path / "photos"
    (folder / "a.png").unlink()
    scene(1).save(folder / "b.png")
    (folder / "c.png").unlink()
    (folder / "c.png").mkdir()
    scene(2).save(folder / "e.png")
    assert outcome(find_duplicates(client, view, spare=spare)) == {
        **dict.fromkeys(["a.png", "c.png"], "missing or unreadable"),
        **dict.fromkeys(["b.png", "e.png"], "changed since indexing"),
        "d.png": "best copy",
        **dict.fromkeys(["f.png", "g.jpg"], "d.png"),
    }


def test_a_file_that_holds_more_than_its_frames_show_is_kept(client, indexed):
    def tiff(pixels, **options):
        tifffile.imwrite(file := io.BytesIO(), pixels, planarconfig="contig", **options)
        return file.getvalue()

    rgb, files = np.asarray(scene(0)), {"a.png": scene(0), "b.tif": tiff(np.asarray(scene(0)))}
    infrared = np.dstack([rgb, rgb[::-1, :, 0]])
    files["c.tif"] = tiff(infrared, photometric="rgb", extrasamples=[0])
    files["d.tif"] = tiff(np.dstack([rgb, rgb[::-1]]), photometric="minisblack")
    files["e.tif"] = tiff(rgb, extratags=[(37724, 7, 6, b"layers", True)])
    files["f.jpg"] = file_of(scene(0), "JPEG") + b"\0\0\0\x18ftypmp42" + bytes(99)
    files["g.avif"] = imagecodecs.avif_encode(rgb.astype(np.uint16) * 4, 95, bitspersample=10)
    files["h.avif"] = file_of(scene(0), "AVIF", quality=90, speed=10)
    table = find_duplicates(client, indexed("photos", files))
    found = {name_of(row["path"]): row["reason"] for row in table.to_pylist()}
    assert {found[name] for name in ("c.tif", "d.tif", "e.tif", "f.jpg")} <= {
        "best copy",
        "has bands, layers or video",
    }
    assert [found[name] for name in ("b.tif", "g.avif", "h.avif")] == [
        "same pixels",
        "over 8 bits deep",
        "same picture",
    ]


def test_a_file_with_a_damaged_later_page_is_kept(client, indexed):
    whole = file_of(scene(0), "GIF", save_all=True, append_images=[scene(1)])
    found = outcome(find_duplicates(client, indexed("p", {"a.gif": whole, "b.gif": whole[:-999]})))
    assert found == {"a.gif": "best copy", "b.gif": "missing or unreadable"}


def test_links_that_a_kept_path_goes_through_are_kept(client, indexed, build, tmp_path):
    first, folder = indexed("photos", {"c.png": scene(0)}), tmp_path / "photos"
    (tmp_path / "view").symlink_to(folder)
    (folder / "a.png").symlink_to("../view/b.png")
    (folder / "b.png").symlink_to("c.png")
    (folder / "d.png").symlink_to("c.png")
    os.link(folder / "c.png", folder / "e.png")
    assert outcome(find_duplicates(client, indexed("photos", {}))) == {
        "a.png": "best copy",
        **dict.fromkeys(["b.png", "c.png"], "needed by a kept path"),
        **dict.fromkeys(["d.png", "e.png"], "a.png"),
    }
    # A folder that was indexed as a copy, and has since been replaced by a link.
    shutil.copytree(folder, tmp_path / "other", ignore=shutil.ignore_patterns("[!c]*"))
    build(tmp_path / "other", tmp_path / "second")
    shutil.rmtree(tmp_path / "other")
    (tmp_path / "other").symlink_to(folder)
    table = find_duplicates(client, first, View.open(Store.at(tmp_path / "second")))
    assert table["reason"].to_pylist() == ["best copy", "needed by a kept path"]


def test_a_file_seen_through_a_bind_mount_is_needed(tmp_path):
    if subprocess.run("unshare -rm true", shell=True).returncode:
        pytest.skip("user namespaces are not allowed here")
    for name in "real", "mounted":
        (tmp_path / name).mkdir()
    for name in "real/a", "real/b", "file":
        (tmp_path / name).write_text("the same")
    ask = (
        "import json; from cbir_dist.analysis.duplicates.aliases import needed; print(json.dumps(["
        "needed([kept, 'real/a', 'real/b'], [True, False, False]) for kept in ('mounted/a', 'file')"
        "]))"
    )
    script = 'mount --bind real mounted && mount --bind real/a file && "$0" -c "$1"'
    command = ["unshare", "-rm", "sh", "-c", script, sys.executable, ask]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path)) == [[True, True, False]] * 2


def test_one_object_under_two_protocols_is_needed():
    paths = ["s3://bucket/a.jpg", "s3a://bucket/a.jpg", "s3://bucket/b.jpg"]
    assert needed(paths, [True, False, False]) == [True, True, False]


def test_plain_files_are_grouped_if_and_only_if_they_are_one_picture(client, indexed):
    flag = Image.new("RGB", (900, 600), "white")
    flag.paste("red", (0, 0, 300, 600))
    night = dated(Image.eval(scene(0, (900, 600)), lambda level: level // 40))
    rim = Image.new("RGB", (300, 300), "white")
    rim.paste(scene(1, (300, 12)), (0, 0))
    files = {f"grey{level}.png": Image.new("L", (8, 8), level) for level in range(5)}
    files |= {"grey3.bmp": files["grey3.png"], "flag.png": flag, "flag.bmp": flag}
    files |= {"small.png": scaled(flag, 0.5), "rim.png": rim, "rim.bmp": rim, "night.jpg": night}
    files["night.png"] = next(confirmation.Picture(night)._frames())
    for spare in "copies", "all":
        assert outcome(find_duplicates(client, indexed("plain", files), spare=spare)) == {
            **dict.fromkeys(["grey3.bmp", "flag.bmp", "rim.bmp", "night.jpg"], "best copy"),
            **{f"{name}.png": f"{name}.bmp" for name in ("grey3", "flag", "rim")},
            "small.png": "flag.bmp",
            "night.png": "night.jpg",
        }


def test_deep_files_that_differ_below_eight_bits_are_kept(client, indexed):
    values = np.array(scene(0).convert("L"), np.uint16)
    files = {f"{n}.png": Image.fromarray(values << 8 | n) for n in (1, 2)}
    files |= {"3.tif": Image.fromarray(values << 8)}
    reasons = find_duplicates(client, indexed("deep", files))["reason"].to_pylist()
    assert sorted(reasons) == ["best copy", *["over 8 bits deep"] * 2]


def test_files_in_a_bucket_are_confirmed(client, bucket, build, tmp_path):
    for name, image in {"a.png": scene(0), "b.jpg": scene(0), "c.png": scene(1)}.items():
        image.save(tmp_path / name)
    bucket.upload(tmp_path, "photos")
    build(f"{bucket.url}/photos", tmp_path / "index", storage_options=bucket.options)
    index = cbir_dist.open_index(tmp_path / "index", storage_options=bucket.options, client=client)
    assert [row["reason"] for row in index.duplicates()] == ["best copy", "same picture"]
    with pytest.raises(UsageError, match="'copies' or 'all'"):
        index.duplicates(spare="some")


def test_only_members_are_read_and_only_by_workers(client, indexed, tmp_path):
    view = indexed("photos", {"a.png": scene(0), "b.jpg": scene(0), "c.png": scene(1)})
    folder, log = str(tmp_path / "photos"), str(tmp_path / "opened")

    def watch():
        def hook(event, arguments):
            if event == "open" and str(arguments[0]).startswith(folder):
                with Path(log).open("a") as file:
                    print(os.getpid(), Path(arguments[0]).name, file=file)

        sys.addaudithook(hook)
        return str(os.getpid())

    workers = client.run(watch).values()
    find_duplicates(client, view)
    readers, names = zip(*map(str.split, Path(log).read_text().splitlines()), strict=True)
    assert set(names) == {"a.png", "b.jpg"} and set(readers) <= set(workers)


def as_one_group(view):
    table = view.partitions[0].table()
    for name, value in {"group": 0, "plain": False, "side": 1}.items():
        table = table.append_column(name, pa.array([value] * len(table)))
    return table


def test_a_file_that_was_indexed_by_its_preview_is_kept(indexed):
    table = as_one_group(indexed("photos", {"a.jpg": scene(0), "b.tif": scene(0)}))
    table = table.drop_columns("width").append_column("width", pa.array([192, 48]))
    found = confirmation.verdicts(table, {1: ImageReader()}, spare_all=False)
    assert [verdict.reason for verdict in found] == ["best copy", "indexed at another size"]


def test_a_large_group_costs_a_few_reads_a_file_when_little_fits_in_memory(indexed, monkeypatch):
    pages = {f"{total}.png": form(total, (200, 250), 9) for total in range(100, 140)}
    table = as_one_group(indexed("forms", pages | {"z.bmp": pages["117.png"]}))
    reads, read_files = [], image_reader.read_files
    monkeypatch.setattr(confirmation, "_CACHE_BYTES", 0)
    monkeypatch.setattr(
        image_reader,
        "read_files",
        lambda paths, *rest: reads.extend(paths) or read_files(paths, *rest),
    )
    *distinct, copy = confirmation.verdicts(table, {1: ImageReader()}, spare_all=False)
    assert {verdict.reason for verdict in distinct[1:]} == {"different content"}
    assert copy == ("same pixels", 17)
    assert 41 < len(reads) <= 5 * 41
