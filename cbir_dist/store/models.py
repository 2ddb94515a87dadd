"""A model as it is stored: plain arrays, with the entropies that chose its columns."""

from cbir_dist.arrays import Array
from cbir_dist.descriptors import Model
from cbir_dist.metrics import metric_from_spec
from cbir_dist.store.records import ModelRecord
from cbir_dist.store.store import Store


def write_model(store: Store, model: Model, entropies: Array, images: int) -> ModelRecord:
    arrays = {
        "entropies": entropies,
        "columns": model.columns,
        "centre": model.centre,
        "projection": model.projection,
    }
    file = store.write_bundle("models", {k: v for k, v in arrays.items() if v is not None})
    return ModelRecord(file, model.metric.spec(), model.dimensions, fitted_on=images)


def read_model(store: Store, record: ModelRecord) -> tuple[Model, Array]:
    """The model, and the entropy of each raw column when it was fitted."""
    arrays = store.read_bundle(record.file)
    entropies = arrays.pop("entropies")
    return Model(metric_from_spec(record.metric), **arrays), entropies
