"""Small images, files and ICC profiles whose right decoding is known."""

import io
import struct
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageCms

#: `picture()` with the time 2020-05-04 18:39:11, stored on its side.
HEIC = Path(__file__).with_name("picture.heic").read_bytes()
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIC"]
FULL_SIZE = 10**9


def picture(height=48, width=80):
    """Smooth, so that lossy formats keep it, and unlike each of its turns and mirror images."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return (np.dstack([x, y, 0.5 + 0.4 * np.sin(5 * x + 3 * y)]) * 255).astype(np.uint8)


def saved(image, format, **options):
    file = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    if format == "HEIC":
        import pillow_heif

        pillow_heif.from_pillow(image).save(file, **options)
    else:
        image.save(file, format, **options)
    return file.getvalue()


def tiff(array, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, array, **options)
    return file.getvalue()


def tiff_with_preview(array, *, subifd=True, flagged=True, tags=(), bigtiff=False, **options):
    """The first directory is a preview, and the picture lies under it or on the next page."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file, bigtiff=bigtiff) as writer:
        first = {"subfiletype": int(flagged), "subifds": int(subifd), "extratags": tags}
        writer.write(picture(len(array) // 4, array.shape[1] // 4), metadata=None, **first)
        writer.write(array, metadata=None, **options)
    return file.getvalue()


def glyph(colour=(255, 255, 255)):
    """RGBA: a soft-edged ring of one colour, with black under the transparent pixels."""
    y, x = np.mgrid[-32:32, -32:32]
    alpha = (np.clip(6 - np.abs(np.hypot(x, y + 3) - 20), 0, 1) * 255).astype(np.uint8)
    return np.dstack([(alpha > 0)[:, :, None] * np.array(colour, np.uint8), alpha])


def with_properties(data, *properties):
    """An AVIF or HEIC file whose first item has these further (name, body) properties."""
    data, grown = bytearray(data), 0

    def append(addition, position, *boxes):
        nonlocal grown
        for start in [data.index(name) - 4 for name in (b"meta", b"iprp", *boxes)]:
            data[start : start + 4] = (_number(data, start) + len(addition)).to_bytes(4)
        data[position:position] = addition
        grown += len(addition)

    for name, body in properties:
        start = data.index(b"ipco") - 4
        end, position, index = start + _number(data, start), start + 8, 1
        while position < end:
            position, index = position + _number(data, position), index + 1
        append(struct.pack(">I4s", 8 + len(body), name) + body, end, b"ipco")
        count = data.index(b"ipma") + 14
        data[count] += 1
        append(bytes([0x80 | index]), count + data[count], b"ipma")
    offset = data.index(b"iloc") + (16 if data[data.index(b"iloc") + 9] >> 4 else 18)
    data[offset : offset + 4] = (_number(data, offset) + grown).to_bytes(4)  # of the pixels
    return bytes(data)


def crop_property(width, height, x, y):
    """`x` and `y` are the offset of the crop's centre from the image's."""
    return b"clap", struct.pack(">8i", width, 1, height, 1, int(2 * x), 2, int(2 * y), 2)


def _number(data, position):
    return int.from_bytes(data[position : position + 4])


def sample_file(format):
    return HEIC if format == "HEIC" else saved(picture(), format)


def exif(orientation=1, taken=None, order="<"):
    tags = Image.Exif()
    tags.endian = order
    tags[0x0112] = orientation
    if taken:
        tags[0x8769] = {0x9003: taken}
    return tags.tobytes()


def difference(left, right):
    assert left.shape == right.shape
    return np.abs(left.astype(int) - right).mean()


def srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def red_green_swapped_profile():
    """Still named sRGB."""
    swapped = srgb_profile().replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ")
    return swapped.replace(b"?XYZ", b"gXYZ")


def linear_grey_profile():
    return _profile(b"mntr", b"GRAY", b"XYZ ", b"kTRC", b"curv" + struct.pack(">4xIH", 1, 256))


def colourless_ink_profile():
    """A CMYK press on which only the black ink shows."""
    ramp = bytes(range(256))
    identity = struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    lab = bytes([255, 128, 128, 0, 128, 128]) * 8
    table = b"mft1" + struct.pack(">4x3Bx", 4, 3, 2) + identity + ramp * 4 + lab + ramp * 3
    return _profile(b"prtr", b"CMYK", b"Lab ", b"A2B0", table)


def _profile(device, space, connection, tag, value):
    header = struct.pack(">I4xI", 144 + len(value), 0x02100000) + device + space + connection
    header = (header + bytes(12) + b"acsp").ljust(128, b"\0")
    return header + struct.pack(">I4sII", 1, tag, 144, len(value)) + value
