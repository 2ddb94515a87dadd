"""Scenes, edits of them, and indexes written straight from signatures."""

import hashlib
import io

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from cbir_dist.attributes.signature import signature
from cbir_dist.store import Snapshot, Source, Store, View
from cbir_dist.store.records import DescriptorRecord
from cbir_dist.store.segments import ROWS, Rows, write_segment


def scene(seed, size=(192, 128)):
    """Coloured noise that loses power with frequency, as photographs do."""
    random, (width, height) = np.random.default_rng(seed), size
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 0.02
    noise = np.fft.irfft2(np.fft.rfft2(random.normal(size=(4, height, width))) / frequency**1.5)
    noise /= noise.std()
    pixels = 115 + 35 * noise[0] + 14 * noise[1:]
    return Image.fromarray(pixels.transpose(1, 2, 0).clip(0, 255).astype(np.uint8))


def shirt(colour):
    image = Image.new("RGB", (160, 160), "white")
    half = [(15, 30), (40, 38), (55, 70), (38, 76), (32, 62), (32, 135)]
    outline = [(80 + x, y) for x, y in half] + [(80 - x, y) for x, y in reversed(half)]
    ImageDraw.Draw(image).polygon(outline, colour)
    return image


def recompressed(image, quality):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def cropped(image, left=0.05, top=0.05, right=0.05, bottom=0.05):
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


EDITS = {
    "resized": lambda image: image.resize((image.width // 2, image.height // 2), Image.LANCZOS),
    "recompressed": lambda image: recompressed(image, 30),
    "cropped": cropped,
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90, expand=True),
}


def signatures_of(images):
    return np.stack([signature(np.array(image)) for image in images])


def view_of(folder, signatures, per_segment=4096):
    """An index of files named by their row, and equal where their signatures are."""
    store, source = Store.at(folder), Source("source", "folder", str(folder))
    segments = []
    for start in range(0, len(signatures), per_segment):
        block = signatures[start : start + per_segment]
        columns = dict.fromkeys(ROWS.names, pa.nulls(len(block))) | {
            "path": [f"{start + row:08d}".encode() for row in range(len(block))],
            "sha256": [hashlib.sha256(row).digest() for row in block],
        }
        columns |= {name: [100] * len(block) for name in ("size", "width", "height")}
        rows = Rows(pa.table(columns, ROWS), {"signature": block})
        segments.append(write_segment(store, 0, source.id, {"signature": "1"}, [rows]))
    unused = {"descriptors": (DescriptorRecord({"name": ""}, "", None, None),), "attributes": {}}
    return View(store, Snapshot(sources=(source,), segments=tuple(segments), **unused))


def file_of(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def scaled(image, factor, resample=Image.LANCZOS):
    return image.resize((round(image.width * factor), round(image.height * factor)), resample)


def form(total, size=(620, 877), type_size=14, ink="black", total_ink=None):
    """An invoice, of which only the total varies."""
    image, random = Image.new("RGB", size, "white"), np.random.default_rng(0)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(type_size)
    width, height = size
    draw.rectangle((0.08 * width, 0.05 * height, 0.4 * width, 0.12 * height), (30, 70, 160))
    for y in np.linspace(0.2, 0.7, 12) * height:
        draw.text((0.1 * width, y), f"Item {random.integers(10**8)}, as ordered", ink, font)
        draw.text((0.7 * width, y), f"{random.uniform(1, 999):.2f}", ink, font)
        draw.line((0.08 * width, y - 4, 0.92 * width, y - 4), "grey")
    draw.text((0.7 * width, 0.8 * height), f"Total {total}", total_ink or ink, font)
    return image


def _twice(image):
    first = recompressed(scaled(image, 0.8), 80)
    return file_of(scaled(first, 0.6, Image.BICUBIC), "JPEG", quality=80)


#: Ways to make a file that shows nothing more than the image.
COPIES = {
    "JPEG 90": lambda image: file_of(image, "JPEG", quality=90),
    "JPEG 60": lambda image: file_of(image, "JPEG", quality=60),
    "JPEG 30": lambda image: file_of(image, "JPEG", quality=30),
    "WebP 75": lambda image: file_of(image, "WEBP", quality=75, method=1),
    "half": lambda image: file_of(scaled(image, 0.5), "JPEG", quality=75),
    "three quarters": lambda image: file_of(scaled(image, 0.75, Image.BICUBIC), "JPEG", quality=50),
    "third, bilinear": lambda image: file_of(scaled(image, 1 / 3, Image.BILINEAR)),
    "half, nearest": lambda image: file_of(scaled(image, 0.5, Image.NEAREST)),
    "resized twice": _twice,
}
