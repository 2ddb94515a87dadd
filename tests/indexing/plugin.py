"""A descriptor for tests, installed as another package would install one.

It is quick, has assets and a fitted projection, and can be made to crash or to wait.
"""

import itertools
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cbir_dist.descriptors import Descriptor, Model
from cbir_dist.metrics.cosine import Cosine

#: An image of this size crashes the process that describes it.
FATAL_SIZE = (13, 13)
#: While the file `Sketch.shortage` exists, these get their process killed, and are refused memory.
KILLED_SIZE, GREEDY_SIZE = (15, 15), (17, 17)
#: How many images a process describes before it waits at the gate.
BEFORE_GATE = 8


def install(folder):
    """Write the metadata by which `folder`, once on the import path, provides `sketch`."""
    metadata = Path(folder, "sketch-1.dist-info")
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: sketch\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        f"[cbir_dist.descriptors]\nsketch = {__name__}:Sketch\n"
    )
    return folder


@dataclass(frozen=True)
class Sketch(Descriptor):
    name = "sketch"
    sample_size = 5
    model_parameters = ("dimensions",)
    working_pixels = 4096

    seed: int = 0
    dimensions: int = 12
    #: While this file exists, a process that reaches the gate writes its id there, and waits.
    gate: str = ""
    shortage: str = ""

    def parts(self, assets):
        return {"pixels": len(assets["places"])}

    def create_assets(self):
        return {"places": np.random.default_rng(self.seed).random(16)}

    def extractor(self, assets):
        described = itertools.count()

        def describe(pixels):
            if pixels.shape[:2] == FATAL_SIZE:
                os.kill(os.getpid(), signal.SIGSEGV)
            if pixels.shape[:2] in (KILLED_SIZE, GREEDY_SIZE) and Path(self.shortage).is_file():
                if pixels.shape[:2] == KILLED_SIZE:
                    os.kill(os.getpid(), signal.SIGKILL)
                raise MemoryError
            if self.gate and next(described) == BEFORE_GATE:
                _wait_at(Path(self.gate))
            return pixels.ravel()[(assets["places"] * pixels.size).astype(int)] / 255

        return lambda images: np.array([describe(pixels) for pixels in images], np.float32)

    def fit(self, corpus, assets):
        columns = np.arange(self.dimensions)
        centre = corpus.sample.mean(axis=0)[columns] / 2
        return Model(Cosine(), columns, centre, 1 + corpus.entropies[columns].astype(np.float32))


def _wait_at(gate):
    if gate.exists():
        gate.write_text(f"{os.getpid()}\n")
    while gate.exists():
        time.sleep(0.01)
