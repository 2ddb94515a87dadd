"""Small images, files and ICC profiles whose right decoding is known."""

import io
import struct
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms

#: `picture()` with the time 2020-05-04 18:39:11, stored on its side. Pillow cannot write HEIC.
HEIC = Path(__file__).with_name("picture.heic").read_bytes()
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIC"]
FULL_SIZE = 10**9


def picture(height=48, width=80):
    """Smooth, so that lossy formats keep it, and unlike each of its turns and mirror images."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return (np.dstack([x, y, 0.5 + 0.4 * np.sin(5 * x + 3 * y)]) * 255).astype(np.uint8)


def saved(image, format, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        file, format, **options
    )
    return file.getvalue()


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
