"""Scenes, edits of them, and indexes written straight from signatures."""

import hashlib
import io

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from cbir_dist.images.signature import signature
from cbir_dist.store import Snapshot, Source, Store, View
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
        rows = Rows(pa.table(columns, ROWS), np.zeros((len(block), 1), np.float32), block)
        segments.append(write_segment(store, 0, source.id, "", [rows]))
    unused = dict.fromkeys(("descriptor", "fingerprint", "assets", "model"))
    return View(store, Snapshot(sources=(source,), segments=tuple(segments), **unused))
