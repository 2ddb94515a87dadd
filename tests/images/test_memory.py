import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from cbir_dist.images.decode import decode, memory_needed
from tests.images.pictures import FORMATS, picture, sample_file, saved, tiff
from tests.images.test_bad_files import patched, with_size

#: Decodes each file in a child process that may take the given number of bytes more.
LIMITED = """if True:
    import json, os, resource, sys
    from pathlib import Path
    from cbir_dist.images.decode import decode, frames
    import cbir_dist.images.tiff, pillow_heif

    def status(name):
        return 1024 * int(Path("/proc/self/status").read_text().split(name + ":")[1].split()[0])

    for path, room, every_frame in json.loads(sys.argv[1]):
        data = Path(path).read_bytes()
        if os.fork():
            assert os.wait()[1] == 0, path
            continue
        before = status("VmRSS")
        if room:
            resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + room, -1))
        try:
            list(frames(data)) if every_frame else decode(data, 10_000)
            print(status("VmHWM") - before, flush=True)
        except Exception as error:
            print("MemoryError" if isinstance(error, MemoryError) else repr(error), flush=True)
        os._exit(0)
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def outcomes(cases):
    command = [sys.executable, "-c", LIMITED, json.dumps(cases, default=str)]
    return subprocess.check_output(command, text=True).splitlines()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    image = Image.new("RGB", (3000, 2000), "teal")
    files = {
        "progressive.jpg": saved(image, "JPEG", progressive=True, subsampling=0),
        "a.png": saved(image, "PNG", compress_level=1),
        "still.webp": saved(image, "WEBP", method=0),
        "moving.webp": saved(
            image, "WEBP", method=0, save_all=True, append_images=[image.rotate(9)]
        ),
        "a.avif": saved(image, "AVIF", speed=10),
        "a.heic": saved(image, "HEIC", enc_params={"preset": "ultrafast"}),
        "one strip.tif": tiff(np.array(image), compression="zlib", rowsperstrip=2000),
        "float.tif": tiff(np.ones((2000, 3000)), compression="zlib"),
    }
    folder = tmp_path_factory.mktemp("large")
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return [folder / name for name in files]


@linux
def test_a_shortage_is_never_damage(large):
    limits = [(4 << 20, False), (14 << 20, False), (14 << 20, True)]
    cases = [(path, *limit) for path in large for limit in limits]
    assert outcomes(cases) == ["MemoryError"] * len(cases)


@linux
def test_damage_is_still_damage_under_a_limit(large, tmp_path):
    files = [
        *[path.read_bytes()[:-100] for path in large if path.suffix in (".png", ".webp")],
        patched(sample_file("WEBP"), b"VP8 ", 8, b"\xff\xff\xff"),
        patched(sample_file("PNG"), b"IDAT", 4, b"\xff\xff\xff"),
        patched(sample_file("AVIF"), b"mdat", 4, b"\xff" * 20),
    ]
    for number, data in enumerate(files):
        (tmp_path / str(number)).write_bytes(data)
    results = outcomes([(path, 4 << 30, False) for path in tmp_path.iterdir()])
    assert [result.partition("(")[0] for result in results] == ["BadImageError"] * len(files)


@linux
def test_the_estimate_is_near_the_peak(large):
    for path, peak in zip(large, outcomes([(path, 0, False) for path in large]), strict=True):
        assert 0.6 < memory_needed(path.read_bytes()) / int(peak) < 1.7, path.name


def test_a_shortage_that_has_passed_is_not_damage(monkeypatch):
    import imagecodecs

    real = imagecodecs.webp_decode

    def fail_once(*_, **__):
        monkeypatch.setattr(imagecodecs, "webp_decode", real)
        raise OSError("could not create decoder object")

    monkeypatch.setattr(imagecodecs, "webp_decode", fail_once)
    assert decode(saved(picture(), "WEBP"), 100).width == 80


def test_the_estimate_needs_only_a_header():
    assert 900e6 <= memory_needed(with_size("PNG", 15_000)) < 1100e6
    assert memory_needed(with_size("JPEG", 15_000) + bytes(10**6)) < 100e6


@pytest.mark.parametrize("format", FORMATS)
def test_small_and_unreadable_files_need_little(format):
    assert 0 < memory_needed(sample_file(format)) < 100_000
    for data in (b"", b"<html>", sample_file(format)[:2], with_size("PNG", 20_000)):
        assert memory_needed(data) == 0
