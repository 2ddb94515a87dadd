import os
import random
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from cbir_dist.errors import BadImageError, CbirError
from cbir_dist.images import formats, pillow
from cbir_dist.images.decode import decode
from tests.images import pictures
from tests.images.pictures import FORMATS, FULL_SIZE, exif, picture, sample_file, saved, tiff

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, about damaged tags

JPEG = sample_file("JPEG")
PROGRESSIVE = saved(picture(), "JPEG", progressive=True)
RESTARTING = saved(picture(), "JPEG", restart_marker_rows=1)
METADATA = {
    "exif": exif(6, "2011:02:03 04:05:06"),
    "icc_profile": pictures.red_green_swapped_profile(),
}
BANDS = {"photometric": "minisblack", "planarconfig": 1, "compression": "zlib"}
FILES = {
    **{format: sample_file(format) for format in FORMATS},
    **{f"tagged {f}": saved(picture(), f, **METADATA) for f in ("JPEG", "PNG", "WEBP", "AVIF")},
    "tagged TIFF": saved(picture(8, 8), "TIFF", **METADATA),
    "progressive": PROGRESSIVE,
    "restarting": RESTARTING,
    "CMYK": saved(Image.fromarray(picture()).convert("CMYK"), "JPEG"),
    "LZW": saved(picture(16, 16), "TIFF", compression="tiff_lzw"),
    "JPEG in TIFF": saved(picture(), "TIFF", compression="jpeg"),
    "float": saved(np.float32(picture(8, 8)[:, :, 0]), "TIFF"),
    "planar": tiff(picture(8, 8).T / 255, photometric="rgb", planarconfig=2, compression="lzw"),
    "tiled bands": tiff(picture(8, 24).reshape(8, 8, 9), tile=(16, 16), **BANDS),
    "behind a preview": pictures.tiff_with_preview(picture(16, 16)),
    "lossless WebP": saved(Image.fromarray(picture(16, 16)).convert("RGBA"), "WEBP", lossless=True),
    "palette": saved(Image.fromarray(picture(8, 8)).convert("P"), "PNG", transparency=3),
}


def patched(data, after, offset, new):
    start = data.index(after) + offset
    return data[:start] + new + data[start + len(new) :]


def with_size(format, side):
    data = sample_file(format)
    if format == "JPEG":
        return patched(data, b"\xff\xc0", 5, struct.pack(">HH", side, side))
    if format == "PNG":
        header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
        return patched(data, b"IHDR", 0, header + struct.pack(">I", zlib.crc32(header)))
    if format == "TIFF":
        data = patched(data, b"\x00\x01\x04\x00", 8, struct.pack("<I", side))
        return patched(data, b"\x01\x01\x04\x00", 8, struct.pack("<I", side))
    if format == "WEBP":
        return patched(FILES["tagged WEBP"], b"VP8X", 12, (side - 1).to_bytes(3, "little") * 2)
    if format == "GIF":
        return patched(data, b"GIF", 6, struct.pack("<HH", side, side))
    return patched(data, b"BM", 18, struct.pack("<II", side, side))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (b"BMW owners' club, minutes of the meeting", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (b"\0\0\0\x18ftypmp42" + bytes(99), "not an image"),
        (b"\xff\xd8\xff", "truncated"),
        (b"\xff\xd8\xff\xd9", "no pixels"),
        (patched(JPEG, b"\xff\xc0", 4, b"\x0c"), "unsupported"),
        (patched(JPEG, b"\xff\xc0", 5, b"\0\0"), "no usable size"),
        (PROGRESSIVE[:-2] + PROGRESSIVE[PROGRESSIVE.rindex(b"\xff\xda") : -2] * 300, "scans"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reasons(data, reason):
    with pytest.raises(BadImageError, match=reason):
        decode(data, 100)


def test_a_heic_item_whose_type_is_not_text_is_passed_over():
    assert decode(pictures.HEIC.replace(b"Exif", b"Ex\xfff", 1), 100).width == 80


@pytest.mark.parametrize("name", FILES)
def test_a_cut_file_is_refused_unless_every_pixel_is_there(name):
    data = FILES[name]
    whole = decode(data, FULL_SIZE).pixels
    refused = 0
    for length in range(1, len(data), len(data) // 60):
        try:
            pixels = decode(data[:length], FULL_SIZE).pixels
        except BadImageError:
            refused += 1
        else:
            assert np.array_equal(pixels, whole), length
    assert refused > 50


@pytest.mark.parametrize("format", FORMATS)
def test_truncation_is_named(format):
    with pytest.raises(BadImageError, match="truncated"):
        decode(sample_file(format)[:-100], 100)


UNTIDY = {
    "trailing bytes": lambda data: data + b"a video \xff\xd8\xff\xda",
    "bytes between segments": lambda data: data.replace(b"\xff\xdb", b"junk\xff\xdb"),
    "bytes before the end": lambda data: data[:-2] + bytes(40) + data[-2:],
    "bytes before a restart": lambda data: data.replace(b"\xff\xd0", bytes(40) + b"\xff\xd0"),
    "fill bytes": lambda data: data.replace(b"\xff\xdb", b"\xff\xff\xff\xdb"),
    "no end marker": lambda data: data[:-2],
    "unknown JFIF version": lambda data: patched(data, b"JFIF", 5, b"\x07"),
    "zeroed scan fields": lambda data: patched(data, b"\xff\xda", 11, bytes(3)),
}


@pytest.mark.parametrize("fault", UNTIDY)
@pytest.mark.parametrize("area", [FULL_SIZE, 200])
def test_an_untidy_jpeg_is_accepted_but_hides_no_truncation(fault, area):
    untidy = UNTIDY[fault](RESTARTING)
    assert untidy != RESTARTING
    assert np.array_equal(decode(untidy, area).pixels, decode(RESTARTING, area).pixels)
    # libjpeg names only the first fault inside a scan, so there a false end marker is believed.
    for ending in [b""] if fault == "bytes before a restart" else [b"", b"\xff\xd9"]:
        with pytest.raises(BadImageError, match="truncated"):
            decode(untidy[:-100] + ending, area)


@pytest.mark.parametrize(("area", "shape"), [(FULL_SIZE, (8, 24, 3)), (12, (2, 6, 3))])
def test_a_jpeg_with_a_rare_chroma_layout(area, shape):
    header = saved(Image.new("RGB", (24, 8)), "JPEG")
    header = patched(header[: header.index(b"\xff\xda") + 14], b"\xff\xc0", 11, b"\x31")
    # Three empty luma blocks to one of each chroma, in the standard Huffman codes.
    scan = int("001010" * 3 + "0000" * 2 + "111111", 2).to_bytes(4)
    assert np.array_equal(decode(header + scan + b"\xff\xd9", area).pixels, np.full(shape, 128))


def test_a_progressive_jpeg_cut_between_scans_is_truncated():
    with pytest.raises(BadImageError, match="truncated"):
        decode(PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xda")], 100)


@pytest.mark.parametrize("format", FORMATS[:6])
def test_a_huge_image_is_refused_from_its_header(format):
    with pytest.raises(BadImageError, match="too large: 20000x20000"):
        decode(with_size(format, 20_000), 100)


@pytest.mark.parametrize("format", FORMATS)
def test_limits_hold_for_every_format(format, monkeypatch):
    for limit in ("formats.MAX_PIXELS", "formats.MAX_SIDE", "decode.MAX_BYTES"):
        with monkeypatch.context() as patch, pytest.raises(BadImageError, match="too large"):
            patch.setattr(f"cbir_dist.images.{limit}", 79)
            decode(sample_file(format), 100)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_200_megapixel_photo_takes_little_memory(tmp_path):
    # One strip of blocks, repeated between restart markers, spares encoding the whole image.
    strip = saved(picture(16, 16_320), "JPEG", restart_marker_rows=1)
    start = strip.index(b"\xff\xda") + 14
    rows = [strip[start:-2] + bytes([0xFF, 0xD0 + row % 8]) for row in range(12_240 // 16)]
    header = patched(strip[:start], b"\xff\xc0", 5, struct.pack(">H", 12_240))
    (tmp_path / "photo").write_bytes(header + b"".join(rows)[:-1] + b"\xd9")
    script = """if True:
        from cbir_dist.images.decode import decode
        image = decode(open("photo", "rb").read(), 24_000)
        print(image.width, image.height, open("/proc/self/status").read().split("VmHWM:")[1])
    """
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    width, height, peak_kb = map(int, output.split()[:3])
    assert (width, height) == (16_320, 12_240)
    assert peak_kb < 200_000


@pytest.mark.parametrize("name", FILES)
def test_mutated_files_decode_or_are_refused(name, caplog, monkeypatch):
    monkeypatch.setattr(formats, "MAX_PIXELS", 1_000_000)
    generator = random.Random(name)
    for _ in range(int(os.environ.get("CBIR_FUZZ_ROUNDS", 120))):
        data = bytearray(FILES[name])
        for _ in range(generator.randint(1, 4)):
            start = generator.randrange(min(len(data), generator.choice([40, 300, 10**6])))
            new = generator.choice([b"\0", b"\xff", b"", generator.randbytes(1), b"\xff" * 4])
            data[start : start + generator.choice([len(new), len(new), 1])] = new
        try:
            pixels = decode(bytes(data), 500).pixels
        except BadImageError as error:
            assert len(str(error).splitlines()) == 1 and len(str(error)) < 160
        else:
            assert pixels.size and pixels.shape[2:] == (3,) and pixels.dtype == np.uint8
            assert np.array_equal(decode(bytes(data), 500).pixels, pixels)
    assert not [record for record in caplog.records if record.name == "tifffile"]


@pytest.mark.parametrize(("format", "module"), [("HEIC", "pillow_heif"), ("AVIF", "PIL._avif")])
@pytest.mark.filterwarnings("ignore")
def test_a_missing_plugin_is_not_the_files_fault(format, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    pillow.require_feature.cache_clear()
    with pytest.raises(CbirError, match="pip install") as caught:
        decode(FILES[format], 100)
    assert not isinstance(caught.value, BadImageError)


def test_the_decoder_version_needs_no_image_library():
    script = """if True:
        import sys
        from cbir_dist.images.formats import decoder_version
        print(decoder_version(), {"PIL", "numpy"} & set(sys.modules))
    """
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert f"pillow={Image.__version__}" in output and output.endswith("set()\n")
