"""Batching and the sharing of GPUs. The processes are real; the GPUs are names for the CPU."""

import os
import signal
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cbir_dist
from cbir_dist.descriptors import Descriptor, Model, registry
from cbir_dist.errors import ClusterError, UsageError
from cbir_dist.images.resize import resize
from cbir_dist.indexing import batching
from cbir_dist.indexing.gpu_server import SharedGpu
from cbir_dist.metrics.cosine import Cosine
from cbir_dist.store import Store

IMAGE = np.arange(96, dtype=np.uint8).reshape(4, 8, 3)


def wide_or_tall(height, width):
    return (8, 4) if height > width else (4, 8)


@dataclass
class Logging:
    log: str
    gpu: str
    batch_size = 5
    input_shape = staticmethod(wide_or_tall)

    def embed(self, images):
        with Path(self.log).open("a") as file:
            print(os.getpid(), self.gpu, len(images), file=file)
        if not images[0].any():
            os.kill(os.getpid(), signal.SIGKILL)
        return np.stack(images).reshape(len(images), -1).astype(np.float32)


@dataclass(frozen=True)
class OnGpus(Descriptor):
    name = "on-gpus"
    working_pixels = 4096

    log: str = ""
    count: int = 1

    def parts(self, assets):
        return {"pixels": 96}

    def extractor(self, assets):
        return lambda images: np.array(
            [resize(pixels, *wide_or_tall(*pixels.shape[:2])).ravel() for pixels in images], "f4"
        )

    def gpus(self):
        return [f"gpu:{number}" for number in range(self.count)]

    def gpu_extractor(self, assets, gpu):
        if not self.log:
            raise UsageError("It does not load.")
        return Logging(self.log, gpu)

    def fit(self, corpus, assets):
        return Model(Cosine(), np.arange(96))


def logged(log):
    return [(int(p), gpu, int(n)) for p, gpu, n in map(str.split, log.read_text().splitlines())]


@pytest.fixture
def connect(tmp_path):
    store = Store.at(tmp_path / "index")
    store.initialise()
    assets = store.write_bundle("assets", {})
    with ExitStack() as stack:

        def connect(descriptor):
            shared = SharedGpu(store, descriptor, assets, str(tmp_path), descriptor.gpus())
            return stack.enter_context(closing(shared))

        yield connect


def test_batches_are_full_whatever_the_files_shapes(tmp_path, build, monkeypatch):
    monkeypatch.setitem(registry._BUILT_IN, "on-gpus", f"{__name__}:OnGpus")
    photos, log, random = tmp_path / "photos", tmp_path / "log", np.random.default_rng(0)
    photos.mkdir()
    for number in range(43):
        shape = (20 + number, 70, 3) if number % 2 else (70, 20 + number, 3)
        Image.fromarray(random.integers(1, 256, shape, np.uint8)).save(photos / f"{number}.png")
    (photos / "broken.png").write_bytes(b"no image")
    (photos / "copy.png").write_bytes((photos / "42.png").read_bytes())
    for name, count in {"gpu": 1, "cpu": 0}.items():
        params = {"log": str(log), "count": count}
        build(photos, tmp_path / name, descriptor="on-gpus", params=params, partition_size=99)
    assert sorted(size for _, _, size in logged(log)) == [1, 2] + [5] * 8
    gpu, cpu = (cbir_dist.open_index(tmp_path / name).features() for name in ("gpu", "cpu"))
    assert len(gpu) == 44
    assert np.array_equal(gpu.compute(scheduler="sync"), cpu.compute(scheduler="sync"))


def test_workers_spread_over_one_model_for_each_gpu_and_outlive_it(tmp_path, connect):
    log = tmp_path / "log"
    workers = [connect(OnGpus(str(log), 2)) for _ in range(6)]
    for worker in workers:
        assert worker.embed([IMAGE]).tolist() == [list(range(96))]
    servers = Counter((process, gpu) for process, gpu, _ in logged(log))
    assert sorted((gpu, n) for (_, gpu), n in servers.items()) == [("gpu:0", 3), ("gpu:1", 3)]

    os.kill(logged(log)[0][0], signal.SIGKILL)
    for worker in workers:
        assert worker.embed([IMAGE]).tolist() == [list(range(96))]
    assert len({process for process, _, _ in logged(log)}) == 3


def test_a_models_errors_reach_the_worker(tmp_path, connect):
    with pytest.raises(UsageError, match="does not load"):
        connect(OnGpus())
    worker = connect(OnGpus(str(tmp_path / "log")))
    with pytest.raises(ValueError, match="same shape"):
        worker.embed([IMAGE, IMAGE[:2]])
    with pytest.raises(ClusterError, match="gpu:0 keeps dying"):
        worker.embed([IMAGE * 0])


def test_waiting_images_take_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(batching, "MAX_WAITING_BYTES", 4 * IMAGE.nbytes)
    batches, done = batching.Batches(Logging(str(tmp_path / "log"), "gpu:0")), []
    for count in range(1, 21):
        batches.add(IMAGE if count % 3 else IMAGE.transpose(1, 0, 2), done.append)
        assert count - len(done) <= 4
    batches.flush()
    assert len(done) == 20
