"""Decoding and resizing on one core, against the bare decoder and against Pillow."""

import io
import statistics
import time

import numpy as np
import simplejpeg
from PIL import Image

from benchmarks.harness import data_folder
from cbir_dist.images.decode import decode
from cbir_dist.images.resize import resize

WORKING_PIXELS = 24_000
ROUNDS = 9
SETS = {
    "thumbnails, 187x126": ("corel10k/*/*.jpg", 50),
    "photos, 384x256": ("corel1k/*/*.jpg", 5),
    "camera files, 8 to 12 megapixels": ("camera/*.jpg", 1),
}


def ours(data, _):
    decode(data, WORKING_PIXELS)


def bare(data, shape):
    """libjpeg-turbo at the same reduction, with no check, EXIF or colour profile."""
    simplejpeg.decode_jpeg(data, min_height=shape[0], min_width=shape[1])


def pillow(data, shape):
    image = Image.open(io.BytesIO(data))
    image.draft("RGB", shape[::-1])
    np.asarray(image)


def measure(functions, cases):
    """CPU milliseconds a case, for each function in each round."""
    times = [[] for _ in functions]
    for _ in range(1 + ROUNDS):
        for function, values in zip(functions, times, strict=True):
            start = time.thread_time()
            for case in cases:
                function(*case)
            values.append((time.thread_time() - start) * 1e3 / len(cases))
    return [values[1:] for values in times]


def cells(times):
    return " | ".join(f"{statistics.median(t):.3f} ({min(t):.3f} to {max(t):.3f})" for t in times)


def main():
    folder = data_folder()
    print("CPU milliseconds an image: median (range)\n")
    print("| JPEG | `decode` | libjpeg-turbo alone | Pillow with `draft` | against libjpeg-turbo |")
    print("|---|---|---|---|---|")
    for name, (pattern, step) in SETS.items():
        files = [path.read_bytes() for path in sorted(folder.glob(pattern))[::step]]
        cases = [(data, decode(data, WORKING_PIXELS).pixels.shape[:2]) for data in files]
        times = measure([ours, bare, pillow], cases)
        ratio = statistics.median(np.divide(times[0], times[1]))
        print(f"| {name} | {cells(times)} | {ratio:.2f}x the time |")

    print("\n| resizing to 190x126 | `resize` | Pillow's bilinear |\n|---|---|---|")
    resizers = [
        lambda pixels, _: resize(pixels, 126, 190),
        lambda _, image: image.resize((190, 126), Image.Resampling.BILINEAR),
    ]
    for height, width in [(171, 228), (256, 384)]:
        noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        times = measure(resizers, [(noise, Image.fromarray(noise))] * 100)
        print(f"| from {width}x{height} | {cells(times)} |")


if __name__ == "__main__":
    main()
