"""Indexes of millions of search vectors, derived from those of Corel-10K and written directly."""

import os

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

import cbir_dist
from benchmarks.harness import data_folder, fresh, work_folder
from cbir_dist.indexing.diff import MAX_PARTITION_ROWS
from cbir_dist.store import Store, View, history
from cbir_dist.store.segments import ROWS, Rows, write_segment
from cbir_dist.store.store import new_name

_NEIGHBOURS = 20


class Derived:
    """Each vector blends a real one with two of its neighbours, so clusters stay as they are."""

    def __init__(self, descriptor):
        location = work_folder() / f"corel10k-{descriptor}"
        cbir_dist.build(data_folder() / "corel10k", location, descriptor=descriptor, progress=False)
        self.view, index = View.open(Store.at(location)), cbir_dist.open_index(location)
        self._real = index.vectors().compute(scheduler="sync")
        ids = index.search(self._real, _NEIGHBOURS).to_arrow()["id"].to_numpy()
        self._near = ids.reshape(len(self._real), _NEIGHBOURS)

    def vectors(self, count, seed):
        random = np.random.default_rng(seed)
        centres = random.integers(len(self._real), size=count)
        blend = self._real[centres]
        for _ in range(2):
            others = self._real[self._near[centres, random.integers(1, _NEIGHBOURS, count)]]
            blend += random.uniform(0, 0.5, (count, 1)).astype(np.float32) * (others - blend)
        return self.view.metric.canonical(blend)

    def near_identical(self, count, seed):
        noise = np.random.default_rng(seed).standard_normal(
            (count, self._real.shape[1]), np.float32
        )
        return self.view.metric.canonical(self._real[0] * (1 + np.float32(1e-4) * noise))

    def blocks(self, count, rows=MAX_PARTITION_ROWS, make=None):
        """The paths and vectors of each partition."""
        for start in range(0, count, rows):
            numbers = range(start, min(start + rows, count))
            paths = [f"{number // 1000:05d}/{number:08d}.jpg" for number in numbers]
            yield paths, (make or self.vectors)(len(paths), start)

    def write_index(self, blocks):
        """Rows and vectors as indexing stores them, with no raw features behind them."""
        store, real = Store.at(fresh("derived")), self.view.snapshot
        store.claim()
        segments = []
        for paths, vectors in blocks:
            known = {"path": paths, "sha256": [os.urandom(32) for _ in paths]}
            known |= dict.fromkeys(("size", "width", "height"), np.full(len(paths), 100))
            columns = {name: known.get(name, pa.nulls(len(paths))) for name in ROWS.names}
            nothing = np.zeros((len(paths), 0), np.uint8)
            rows = Rows(pa.table(columns).cast(ROWS), nothing, nothing)
            segment = write_segment(store, 0, real.sources[0].id, real.fingerprint, [rows])
            folder, layout = new_name("vectors"), self.view.metric.layout(vectors)
            arrays = {n: store.write_array(f"{folder}/{n}.zarr", a) for n, a in layout.items()}
            segments.append(replace(segment, vectors=arrays))
        for file in (real.assets, real.model.file):
            store.write(file.name, self.view.store.read(file))
        history.commit(store, 0, replace(real, segments=tuple(segments)), "update")
        return store.location
