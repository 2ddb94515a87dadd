"""We rely on a few of Pillow's internals, and change none of them."""

import io
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import GifImagePlugin, Image, ImageFile

from cbir_dist.errors import BadImageError, UsageError
from cbir_dist.images.decode import decode, decode_object, frames
from tests.images.pictures import FULL_SIZE, picture, saved
from tests.images.test_bad_files import FILES, RESTARTING, UNTIDY, patched
from tests.images.test_revisions import CHANGED


def animation(format):
    first, second = Image.fromarray(picture()), Image.new("RGB", (80, 48))
    return saved(first, format, save_all=True, append_images=[second], disposal=2, blend=1)


EVERY_PATH = FILES | CHANGED | {"lenient": UNTIDY["bytes before a restart"](RESTARTING)}
EVERY_PATH |= {f"animated {format}": animation(format) for format in ("WEBP", "AVIF", "GIF", "PNG")}
DAMAGED_LZW = patched(FILES["LZW"], b"II", 8, b"\xff" * 40)


def run(script, folder):
    done = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_pillow_is_untouched_by_importing_and_decoding(tmp_path):
    for name, data in EVERY_PATH.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "damaged").write_bytes(DAMAGED_LZW)
    script = """if True:
        import contextlib, copy, io, pathlib, sys, warnings
        import numpy
        from PIL import Image, ImageCms

        Image.init()
        Image.new("L", (1, 1), "white"), Image.new("L", (1, 1), "black")  # it caches colour names
        modules = [module for name, module in sys.modules.items() if name.startswith("PIL.")]
        classes = [value for m in modules for value in vars(m).values() if isinstance(value, type)]

        def state():
            return [{"filters": list(warnings.filters)}] + [
                {name: copy.copy(value) if type(value) in (dict, list) else value
                 for name, value in vars(owner).items() if not name.startswith("__")}
                for owner in modules + classes
            ]

        before = state()
        from cbir_dist.errors import BadImageError
        from cbir_dist.images.decode import decode, decode_object
        folder = pathlib.Path(sys.argv[1])
        for path in folder.iterdir():
            with contextlib.suppress(BadImageError):
                decode(path.read_bytes(), 100)
        decode_object(Image.open(folder / "PNG"), 100)
        changed = [(name, old.get(name), new.get(name)) for old, new in zip(before, state())
                   for name in old | new if old.get(name) != new.get(name)]
        changed = [row for row in changed if "offset_id" not in row[0]]  # its count of TIFF tables
        assert not changed, changed
        print("our turn is over", file=sys.stderr, flush=True)
        with contextlib.suppress(OSError):
            Image.open(folder / "damaged").load()
    """
    assert run(script, tmp_path).split("our turn is over")[1].strip()  # libtiff still speaks


@pytest.mark.parametrize("name", EVERY_PATH)
@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
def test_the_users_settings_do_not_matter(name, monkeypatch):
    data = EVERY_PATH[name]
    expected, count = decode(data, FULL_SIZE).pixels, len(list(frames(data)))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    monkeypatch.setattr(
        GifImagePlugin, "LOADING_STRATEGY", GifImagePlugin.LoadingStrategy.RGB_ALWAYS
    )
    assert np.array_equal(decode(data, FULL_SIZE).pixels, expected)
    assert [frame.height for frame in frames(data)] == [len(expected)] * count


@pytest.mark.parametrize("name", ["JPEG", "lenient", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF"])
def test_truncation_is_refused_whatever_the_user_set(name, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(BadImageError, match="truncated"):
        decode(EVERY_PATH[name][:-100], 100)


def test_our_limit_comes_before_a_plugin_allocates(monkeypatch):
    data = saved(Image.new("P", (1, 1)), "GIF", disposal=2)
    huge_frame = patched(data, b",\0\0\0\0", 5, struct.pack("<HH", 20_000, 20_000))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    monkeypatch.setattr(Image.core, "fill", lambda *_: pytest.fail("allocated"))
    with pytest.raises(BadImageError, match="too large: 20000x20000"):
        decode(huge_frame, 100)


def test_pillows_limit_is_named_where_it_applies(monkeypatch):
    opened = Image.open(io.BytesIO(EVERY_PATH["animated PNG"]))
    opened.seek(1)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(BadImageError, match="MAX_IMAGE_PIXELS"):
        decode_object(opened, 100)


@pytest.mark.parametrize("format", ["BMP", "TIFF", "PNG"])
def test_a_file_is_not_copied(format):
    data = saved(Image.new("RGB", (2000, 2000)), format, compress_level=0)
    decode(data, 100)  # for its imports
    tracemalloc.start()  # which sees Python's bytes, and not Pillow's pixels
    try:
        decode(data, 100)
        assert tracemalloc.get_traced_memory()[1] < len(data) / 4
    finally:
        tracemalloc.stop()


def test_an_avif_of_48_megapixels_is_read():
    """Pillow's own limit for this format is 45."""
    data = saved(Image.new("L", (8000, 6000), 90), "AVIF", speed=10)
    image = decode(data, 100)
    assert (image.width, image.height, image.pixels[0, 0].tolist()) == (8000, 6000, [90] * 3)


def test_an_opened_avif_gives_its_current_frame():
    data = EVERY_PATH["animated AVIF"]
    opened, expected = Image.open(io.BytesIO(data)), list(frames(data))
    for number in (1, 0, 1):
        opened.seek(number)
        assert np.array_equal(decode_object(opened, FULL_SIZE).pixels, expected[number])


def test_an_avif_that_was_closed_unread_is_refused(tmp_path):
    (path := tmp_path / "cropped.avif").write_bytes(CHANGED["crop"])
    with Image.open(path) as opened:
        pass
    with pytest.raises(UsageError, match="closed before it was read"):
        decode_object(opened, FULL_SIZE)


def test_a_jpeg_that_the_user_reduced_stays_reduced():
    opened = Image.open(io.BytesIO(FILES["JPEG"]))
    opened.draft(None, (40, 24))
    assert decode_object(opened, FULL_SIZE).width == 40


def test_our_own_processes_can_be_silent(tmp_path):
    (tmp_path / "libtiff prints").write_bytes(DAMAGED_LZW)
    (tmp_path / "Pillow warns").write_bytes(FILES["TIFF"][:30])
    script = """if True:
        import contextlib, pathlib, sys
        from cbir_dist.errors import BadImageError
        from cbir_dist.images.quiet import silence_decoders
        silence_decoders()
        from cbir_dist.images.decode import decode
        for path in pathlib.Path(sys.argv[1]).iterdir():
            with contextlib.suppress(BadImageError):
                decode(path.read_bytes(), 100)
    """
    assert run(script, tmp_path) == ""
    noise = run(script.replace("silence_decoders()", ""), tmp_path)
    assert "UserWarning" in noise and "not yet in table" in noise
