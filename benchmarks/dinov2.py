"""`dinov2` against a plain transformers loop on one core, and its precision on Corel-1000.

Needs the `deep` extra. Both sides start from a file's bytes. The query counts as a result.
"""

import io
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from benchmarks.harness import data_folder, exit_on_misses, number, target
from cbir_dist.descriptors.dinov2 import Dinov2
from cbir_dist.images.decode import decode

ROUNDS, BATCH = 5, 8
PLAIN = "transformers, 224 pixels, one image at a time"


def plain_loop(batch_size):
    processor = AutoImageProcessor.from_pretrained(Dinov2.model)
    model = AutoModel.from_pretrained(Dinov2.model).eval()

    @torch.inference_mode()
    def describe(files):
        for start in range(0, len(files), batch_size):
            images = [Image.open(io.BytesIO(data)) for data in files[start : start + batch_size]]
            model(**processor(images=images, return_tensors="pt"))

    return describe


def ours(descriptor):
    extract = descriptor.extractor(descriptor.create_assets())
    return lambda files: extract([decode(f, descriptor.working_pixels).pixels for f in files])


def milliseconds(describe, files):
    start = time.process_time()
    describe(files)
    return (time.process_time() - start) * 1e3 / len(files)


def in_turns(loops, files, rounds):
    """Each loop's times for an image, after a warm-up. A round takes about a batch of the files."""
    times = {name: [] for name in loops}
    for describe in loops.values():
        describe(files[:1])
    for turn in range(rounds):
        for name, describe in loops.items():
            times[name].append(milliseconds(describe, files[turn :: len(files) // BATCH]))
    return times


def precision_at_20(describe, files, labels):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        features = np.concatenate(list(pool.map(describe, ([data] for data in files))))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    nearest = np.argsort(-features @ features.T, axis=1)[:, :20]
    return (labels[nearest] == labels[:, None]).mean()


def main():
    torch.set_num_threads(1)
    paths = sorted((data_folder() / "corel1k").glob("*/*.jpg"))
    files = [path.read_bytes() for path in paths]
    labels = np.array([path.parent.name for path in paths])
    scored = {
        "`dinov2`": ours(Dinov2(device="cpu")),
        "`dinov2`, `precision=int8`": ours(Dinov2(precision="int8")),
    }
    loops = {PLAIN: plain_loop(1), f"the same in batches of {BATCH}": plain_loop(BATCH), **scored}
    times = in_turns(loops, files, ROUNDS)

    print("| loop | CPU ms an image: median (range) | speed-up | Corel-1000 P@20, % |")
    print("|---|---|---|---|")
    for name, values in times.items():
        median = statistics.median(values)
        speed_up, score = statistics.median(times[PLAIN]) / median, ""
        if name in scored:
            score = target(100 * precision_at_20(scored[name], files, labels), at_least=97)
        print(
            f"| {name} | {median:.1f} ({min(values):.1f} to {max(values):.1f}) "
            f"| {target(speed_up, at_least=3) if name in scored else number(speed_up)} | {score} |"
        )
    exit_on_misses()


if __name__ == "__main__":
    main()
