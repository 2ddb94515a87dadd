"""Folders of ready-made vectors, as clip-retrieval writes them: blends of real ones, in float16."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import work_folder
from benchmarks.vectors import Derived
from cbir_dist.metrics import Cosine

PART = 250_000


@cache
def _derived():
    return Derived("fusion", held_out=1000)


def held_out(dimensions=128):
    """Real vectors that took no part in any blend."""
    return Cosine().canonical(_derived().held_out[:, :dimensions])


def vectors_folder(count, dimensions=128):
    """It is made once. Fewer dimensions are the leading ones."""
    root = work_folder() / f"ready-made-{count}-{dimensions}"
    if not (root / ".done").exists():
        for name in ("img_emb", "metadata"):
            (root / name).mkdir(parents=True, exist_ok=True)
        for part, start in enumerate(range(0, count, PART)):
            numbers = range(start, min(start + PART, count))
            vectors = _derived().vectors(len(numbers), start)[:, :dimensions]
            np.save(root / f"img_emb/img_emb_{part:04d}.npy", vectors.astype(np.float16))
            paths = [f"/photos/{number // 1000:05d}/{number:08d}.jpg" for number in numbers]
            pq.write_table(
                pa.table({"path": paths}), root / f"metadata/metadata_{part:04d}.parquet"
            )
        (root / ".done").touch()
    return root


def blocks_in(folder):
    """The vectors, as an index holds them."""
    for file in sorted(folder.glob("img_emb/*.npy")):
        yield Cosine().canonical(np.load(file))
