"""`siglip` against a plain transformers loop: speed, and the precision of queries in words.

Needs the `deep` extra. Both sides start from a file's bytes.
"""

import io
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

import cbir_dist
from benchmarks.dinov2 import BATCH, in_turns, ours
from benchmarks.harness import data_folder, exit_on_misses, number, target
from cbir_dist.descriptors.siglip import Siglip

ROUNDS, EACH = 3, 3
#: For the classes of Corel-1000. Fixed before any run.
PHRASES = {
    "africa": "people in an African village",
    "beach": "a beach",
    "buildings": "old buildings",
    "buses": "a bus",
    "dinosaurs": "a dinosaur",
    "elephants": "an elephant",
    "flowers": "a flower",
    "food": "a meal on a table",
    "horses": "horses in a field",
    "mountains": "snowy mountains",
}
NOUNS = [
    "africans", "beach", "building", "bus", "dinosaur", "elephant", "flower", "food", "horse",
    "mountain",
]  # fmt: skip
#: A harder task: odd classes of Corel-10K, which took no part in tuning. Model-labelled.
SUBJECTS = {
    1: "a bear", 3: "a lion", 5: "a tiger", 7: "a swimming race", 9: "vegetables", 11: "a dog",
    13: "a mushroom", 15: "a vintage greeting card", 17: "a drink", 19: "outer space", 21: "fruit",
    23: "a pub sign", 25: "a door", 27: "a racing car", 29: "a waterfall", 31: "a room in a house",
    33: "a road sign", 35: "pebbles", 37: "a classic car", 39: "playing cards", 41: "a butterfly",
    43: "a doll", 45: "a building", 47: "a flag", 49: "a fractal", 51: "postage stamps",
    53: "pills", 55: "festive food", 59: "a motorcycle", 61: "a dinosaur", 63: "a bicycle poster",
    65: "desert rocks", 67: "stained glass", 69: "antique furniture", 71: "wild sheep",
    73: "an ocean wave", 79: "a fish", 83: "a hawk", 89: "a field of tulips",
    91: "a musical instrument",
}  # fmt: skip


class Plain:
    """As the model's card has it: 224 pixels, in 32-bit floats."""

    def __init__(self):
        self.processor = AutoImageProcessor.from_pretrained(Siglip.model)
        self.tokenizer = AutoTokenizer.from_pretrained(Siglip.model)
        self.model = AutoModel.from_pretrained(Siglip.model).eval()

    @torch.inference_mode()
    def images(self, files):
        inputs = self.processor([Image.open(io.BytesIO(f)) for f in files], return_tensors="pt")
        return self.model.get_image_features(**inputs).pooler_output.numpy()

    @torch.inference_mode()
    def texts(self, texts):
        lower = [text.lower() for text in texts]
        inputs = self.tokenizer(lower, padding="max_length", max_length=64, return_tensors="pt")
        return self.model.get_text_features(inputs.input_ids).pooler_output.numpy()


def compare_speed(plain, describe, files):
    loops = {
        "transformers, one image at a time": lambda some: [plain.images([f]) for f in some],
        f"transformers, in batches of {BATCH}": plain.images,
        "`siglip`": describe,
    }
    times = in_turns(loops, files, ROUNDS)
    print("| loop | CPU ms an image: median (range) | times as long |\n|---|---|---|")
    for name, values in times.items():
        median = statistics.median(values)
        ratio = median / statistics.median(times["`siglip`"])
        print(
            f"| {name} | {median:.0f} ({min(values):.0f} to {max(values):.0f}) "
            f"| {number(ratio) if name == '`siglip`' else target(ratio, at_least=3)} |"
        )


def precision(describe, files, labels, queries, k):
    """`labels` holds, for each file, the number of the query that should find it."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        features = np.concatenate(list(pool.map(describe, ([data] for data in files))))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    nearest = np.argsort(-queries @ features.T, axis=1)[:, :k]
    return (labels[nearest] == np.arange(len(queries))[:, None]).mean()


def query_corel_1000(index):
    index.query(text="a first query")
    for name, texts in {"phrases": PHRASES.values(), "bare nouns": NOUNS}.items():
        right, seconds = [], []
        for folder, text in zip(PHRASES, texts, strict=True):
            start = time.perf_counter(), time.process_time()
            paths = index.query(text=text, k=20).paths
            seconds.append((time.perf_counter() - start[0], time.process_time() - start[1]))
            right += [Path(path).parent.name == folder for path in paths]
        wall, cpu = np.median(seconds, axis=0)
        score, took = target(100 * np.mean(right), at_least=95), target(wall, at_most=0.3)
        print(f"Corel-1000, {name}: P@20 in % {score}; seconds {took}, of CPU {cpu:.2f}")


@click.command(help=__doc__)
@click.option(
    "--index", "location", help="An index of Corel-1000 with siglip, to save building it."
)
@click.option("--full", is_flag=True, help="Also run the plain loop on all of Corel-1000.")
def main(location, full):
    torch.set_num_threads(1)
    data = data_folder()
    paths = sorted(data.glob("corel1k/*/*.jpg"))
    files = [path.read_bytes() for path in paths]
    descriptor, plain = Siglip(device="cpu"), Plain()
    describe = ours(descriptor)
    compare_speed(plain, describe, files)

    folders = [sorted(data.glob(f"corel10k/{subject:02}/*.jpg")) for subject in SUBJECTS]
    few = [path.read_bytes() for folder in folders for path in folder[20::30]]
    labels = np.repeat(np.arange(len(SUBJECTS)), EACH)
    queries = descriptor.embed_text(list(SUBJECTS.values()), descriptor.create_assets())
    scores = []
    for name, loop in {"transformers": plain.images, "`siglip`": describe}.items():
        scores.append(score := precision(loop, few, labels, queries, EACH))
        print(f"{len(SUBJECTS)} classes of Corel-10K, {name}: P@{EACH} {score:.1%}", flush=True)
    print("Points lost:", target(100 * (scores[0] - scores[1]), at_most=3))
    if full:
        labels = np.array([list(PHRASES).index(path.parent.name) for path in paths])
        score = precision(plain.images, files, labels, plain.texts(PHRASES.values()), 20)
        print(f"Corel-1000, phrases, transformers: P@20 {score:.1%}")

    with tempfile.TemporaryDirectory() as folder:
        if not location:
            cbir_dist.build(data / "corel1k", folder, descriptor="siglip")
        query_corel_1000(cbir_dist.open_index(location or folder))
    exit_on_misses()


if __name__ == "__main__":
    main()
