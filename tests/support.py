"""Generated images, and ways to run the product, that many tests share."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import cbir_dist

COMMAND = [sys.executable, "-m", "cbir_dist"]
CLASSES = ("red", "green", "blue")


def picture(seed, size=(64, 48)):
    """Smooth blobs and grain, tinted by `seed % 3`. No two seeds give the same image."""
    random = np.random.default_rng(seed)
    blobs = Image.fromarray(random.integers(0, 110, (5, 6, 3), np.uint8)).resize(
        size, Image.BICUBIC
    )
    pixels = np.asarray(blobs) + random.integers(0, 10, (*size[::-1], 3), np.uint8)
    pixels[..., seed % 3] += 110
    return Image.fromarray(pixels)


def encoded(image, kind="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def write_image(path, seed):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(picture(seed)))
    return path


def write_collection(folder, count, first_seed=0):
    """`folder/red/000.jpg`, `folder/green/001.jpg` and so on."""
    for seed in range(first_seed, first_seed + count):
        write_image(Path(folder, CLASSES[seed % 3], f"{seed:03d}.jpg"), seed)
    return Path(folder)


def indexed_paths(index, **options):
    """Every searchable path, sorted, with repeats if the index has any."""
    opened = cbir_dist.open_index(index, workers=1, **options)
    return sorted(opened.query(picture(0), k=10**9).paths)


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


def run_command(*arguments, environment=None, **options):
    """`cbir` as a process of its own."""
    process = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        errors="surrogateescape",
        env=os.environ | (environment or {}),
        **options,
    )
    return Finished(process.returncode, process.stdout, process.stderr)
