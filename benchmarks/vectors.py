"""Indexes of millions of rows, derived from those of real photographs and written directly."""

import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec.structs import asdict, replace

import cbir_dist
from benchmarks.harness import CORES, data_folder, fresh, work_folder
from cbir_dist.indexing.diff import MAX_PARTITION_ROWS
from cbir_dist.store import Store, View, history
from cbir_dist.store.records import Column, features_column
from cbir_dist.store.segments import ROWS, Rows, write_segment, write_vectors

_NEIGHBOURS = 20


class Derived:
    """Each vector blends a real one with two of its neighbours, so clusters stay as they are.

    `held_out` real vectors, chosen at random, take no part in any blend.
    """

    def __init__(self, descriptor, held_out=0):
        photographs = "corel1k" if descriptor in ("dinov2", "siglip") else "corel10k"  # it is slow
        location = work_folder() / f"{photographs}-{descriptor}"
        source = data_folder() / photographs
        cbir_dist.build(source, location, descriptor=descriptor, progress=False)
        self.view, index = View.open(Store.at(location)), cbir_dist.open_index(location)
        real = index.vectors().compute(scheduler="sync")
        used = np.random.default_rng(0).permutation(len(real)) >= held_out
        self._real, self.held_out = real[used], real[~used]
        self._features = index.features().compute(scheduler="sync")[used]
        distances = (self.view.metric.distances(v[None], self._real)[0] for v in self._real)
        self._near = np.array([np.argsort(row)[:_NEIGHBOURS].copy() for row in distances])

    def vectors(self, count, seed):
        return self.view.metric.canonical(self._blend(self._real, count, seed))

    def _blend(self, real, count, seed):
        random = np.random.default_rng(seed)
        centres = random.integers(len(real), size=count)
        blend = real[centres]
        for _ in range(2):
            others = real[self._near[centres, random.integers(1, _NEIGHBOURS, count)]]
            others -= blend
            others *= random.uniform(0, 0.5, (count, 1)).astype(np.float32)
            blend += others
        return blend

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
        store.initialise()
        segments = []
        for paths, vectors in blocks:
            known = {"path": paths, "sha256": [os.urandom(32) for _ in paths]}
            known |= dict.fromkeys(("size", "width", "height"), np.full(len(paths), 100))
            columns = {name: known.get(name, pa.nulls(len(paths))) for name in ROWS.names}
            rows = Rows(pa.table(columns).cast(ROWS), {})
            segment = write_segment(store, 0, real.sources[0].id, {}, [rows])
            written = write_vectors(store, self.view.record.model, vectors)
            segments.append(replace(segment, vectors={self.view.record.name: written}))
        return self._commit(store, real.sources, segments)

    def in_place_of(self, original):
        """An index of the same files, with blended features. A refit gives it search vectors."""
        store, head = Store.at(fresh("derived")), history.head(Store.at(original))
        shutil.copytree(
            Path(original, "segments"), Path(store.location, "segments"), copy_function=os.link
        )
        store.initialise()
        real = self._features.astype(np.float32)

        def rewritten(seed, segment):
            blend = self._blend(real, segment.images, seed).astype(self._features.dtype)
            features = store.write_array(f"{segment.folder}/blend.zarr", blend)
            name, record = features_column(self.view.record.name), self.view.record
            column = Column(**asdict(features), version=record.fingerprint)
            columns = {n: segment.columns[n] for n in head.attributes} | {name: column}
            return replace(segment, columns=columns, vectors={})

        with ThreadPoolExecutor(CORES) as pool:
            segments = list(pool.map(rewritten, itertools.count(), head.segments))
        return self._commit(store, head.sources, segments)

    def _commit(self, store, sources, segments):
        real = self.view.snapshot
        for file in (self.view.record.assets, self.view.record.model.file):
            store.write(file.name, self.view.store.read(file))
        history.commit(store, 0, replace(real, sources=sources, segments=tuple(segments)), "update")
        return store.location
