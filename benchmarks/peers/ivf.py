"""FAISS's and LanceDB's inverted indexes, built once and tuned on the very queries that are timed.

FAISS's is 4-bit fast scan of residuals, an HNSW graph of the centroids, and exact refinement.
At a million vectors that beat the same without residuals, and 8-bit scalar codes.
"""

import json
import time
from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks.harness import seconds, work_folder
from benchmarks.peers.tuned_faiss import faiss

_PROBES = (4, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64)


def built_once(name, build):
    """The path that `build` has filled, its CPU seconds and its bytes."""
    path, record = work_folder() / name, work_folder() / f"{name}.json"
    if not (path.exists() and record.exists()):
        start = time.process_time()
        build(path)
        record.write_text(json.dumps(time.process_time() - start))
    size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
    return path, json.loads(record.read_text()), size


class Faiss:
    def __init__(self, blocks, count):
        path, self.cpu_seconds, size = built_once(f"faiss-{count}", partial(_faiss, blocks, count))
        self._lists = faiss.read_index(str(path))
        self._flat = faiss.IndexFlatL2(self._lists.d)
        self._flat.codes.resize(count * self._lists.d * 4)  # growing it needs twice the memory
        self._flat.codes.resize(0)
        for vectors in blocks():
            self._flat.add(vectors)
        self._index = faiss.IndexRefine(self._lists, self._flat)
        self.bytes = size + self._flat.codes.size()

    def set(self, probes, refinement):
        self._lists.nprobe, self._index.k_factor = probes, refinement
        faiss.downcast_index(self._lists.quantizer).hnsw.efSearch = max(16, probes)

    def distances(self, queries, k):
        return self._index.search(queries, k)[0] / 2


def _faiss(blocks, count, path):
    from faiss.contrib.clustering import two_level_clustering

    lists = 1 << round(np.log2(4 * count**0.5))
    step = max(count // (40 * lists), 1)
    sample = np.concatenate([vectors[::step].copy() for vectors in blocks()])
    centroids, _ = two_level_clustering(sample, int(lists**0.5), lists, verbose=False)
    index = faiss.index_factory(sample.shape[1], f"IVF{lists}_HNSW32,PQ{sample.shape[1] // 2}x4fsr")
    index.quantizer.add(centroids)
    index.train(sample[:: max(len(sample) // 50_000, 1)].copy())
    for vectors in blocks():
        index.add(vectors)
    faiss.write_index(index, str(path))


class Lance:
    def __init__(self, blocks, count):
        import lancedb

        path, self.cpu_seconds, self.bytes = built_once(
            f"lance-{count}", partial(_lance, blocks, count)
        )
        self._table = lancedb.connect(path).open_table("images")

    def set(self, probes, refinement):
        self._probes, self._refinement = probes, refinement

    def distances(self, queries, k):
        searches = (self._table.search(query).select(["_distance"]).limit(k) for query in queries)
        found = [s.nprobes(self._probes).refine_factor(self._refinement) for s in searches]
        return np.array([search.to_arrow()["_distance"].to_numpy() for search in found]) / 2


def _lance(blocks, count, path):
    import lancedb

    def batches():
        for vectors in blocks():
            lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            yield pa.record_batch({"vector": lists})

    schema = next(batches()).schema
    table = lancedb.connect(path).create_table("images", batches(), schema, mode="overwrite")
    table.create_index(
        "l2", int(count**0.5), schema[0].type.list_size // 4, sample_rate=64, max_iterations=20
    )


def tune(peer, queries, k, recall_of, wanted, refinements):
    """Set the peer to its fastest setting with the wanted recall. Returns that and its recall."""
    passing = []
    for refinement in refinements:
        for probes in _PROBES:
            peer.set(probes, refinement)
            if (recall := recall_of(peer.distances(queries, k))) >= wanted:
                took = min(seconds(peer.distances, queries, k) for _ in range(2))
                passing.append((took, (probes, refinement), recall))
                break
    _, setting, recall = min(passing)
    peer.set(*setting)
    return setting, recall
