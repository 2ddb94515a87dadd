"""A model as it is stored: plain arrays, with the entropies that chose its columns."""

import json
from collections.abc import Mapping

import numpy as np
from xxhash import xxh3_64, xxh3_128

from cbir_dist.arrays import Array
from cbir_dist.descriptors import Model
from cbir_dist.metrics import metric_from_spec
from cbir_dist.store.records import ModelRecord
from cbir_dist.store.store import Store


def write_model(
    store: Store, model: Model, fingerprint: str, entropies: Array, images: int
) -> ModelRecord:
    """Its id follows from what it does, so a refit that changes nothing keeps every vector."""
    parts = {"columns": model.columns, "centre": model.centre, "projection": model.projection}
    arrays = {name: array for name, array in parts.items() if array is not None}
    metric = model.metric.spec()
    identity = hash_of(xxh3_64(), json.dumps([fingerprint, metric], sort_keys=True), arrays)
    file = store.write_bundle("models", {"entropies": entropies} | arrays)
    return ModelRecord(identity, file, metric, model.dimensions, fitted_on=images)


def read_model(store: Store, record: ModelRecord) -> tuple[Model, Array]:
    """The model, and the entropy of each raw column when it was fitted."""
    arrays = store.read_bundle(record.file)
    entropies = arrays.pop("entropies")
    return Model(metric_from_spec(record.metric), **arrays), entropies


def hash_of(digest: xxh3_64 | xxh3_128, text: str, arrays: Mapping[str, Array]) -> str:
    digest.update(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()
