"""A snapshot as lazy Dask collections, with one task for each partition."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.delayed import delayed

from cbir_dist.arrays import Array
from cbir_dist.export.neighbours import NEIGHBOURS, neighbour_tasks
from cbir_dist.export.parquet import image_table, live_features, live_vectors
from cbir_dist.store import Partition, View
from cbir_dist.store.records import features_column
from cbir_dist.store.user_columns import metadata_types, to_user_columns
from cbir_dist.store.view import IMAGES, live_starts

#: With NumPy's types, a column would change type in the partitions where it has a null.
_NULLABLE = {
    pa.int64(): pd.Int64Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
    pa.bool_(): pd.BooleanDtype(),
}


class _Opaque:
    """A task's input that Dask neither looks into nor hashes."""

    def __init__(self, name: str, function: Callable[[], Any]) -> None:
        self._name, self._function = name, function

    def __call__(self) -> Any:
        return self._function()

    def __dask_tokenize__(self) -> str:
        return self._name


def images(view: View) -> dd.DataFrame:
    types = metadata_types(view.snapshot.sources)
    schema = to_user_columns(IMAGES.empty_table(), types).schema
    # A row's label is its position in the arrays, and not one that each partition repeats.
    *starts, end = live_starts(view.partitions).tolist()
    tasks = _tasks(view, "images", partial(image_table, types=types))
    meta = _as_pandas(schema.empty_table)
    frame: dd.DataFrame = dd.from_map(
        _as_pandas, tasks, starts, meta=meta, divisions=(*starts, end - 1)
    )
    return frame


def neighbours(view: View, k: int, recall: float) -> dd.DataFrame:
    name = f"neighbours-{k}-{recall}-{view.record.name}-{view.snapshot.run}"
    tasks = [
        _Opaque(f"{name}-{n}", task) for n, task in enumerate(neighbour_tasks(view, k, recall))
    ]
    frame: dd.DataFrame = dd.from_map(_as_pandas, tasks, meta=_as_pandas(NEIGHBOURS.empty_table))
    return frame


def features(view: View) -> da.Array:
    stored = view.partitions[0].segment.columns[features_column(view.record.name)]
    return _array(view, "features", live_features, stored.shape[1], stored.dtype)


def vectors(view: View) -> da.Array:
    read = partial(live_vectors, metric=view.metric)
    return _array(view, "vectors", read, view.record.model.dimensions, "float32")


def _tasks(view: View, name: str, read: Callable[[Partition], Any]) -> list[_Opaque]:
    return [
        _Opaque(
            f"{name}-{view.record.name}-{view.snapshot.run}-{position}", partial(read, partition)
        )
        for position, partition in enumerate(view.partitions)
    ]


def _as_pandas(read: Callable[[], pa.Table], start: int = 0) -> pd.DataFrame:
    frame = read().to_pandas(types_mapper=_pandas_type)
    frame.index += start
    return frame


def _pandas_type(kind: pa.DataType) -> Any:
    if pa.types.is_list(kind) or pa.types.is_date(kind):
        return pd.ArrowDtype(kind)  # as Python objects, Dask would turn them into text
    return _NULLABLE.get(kind)


def _array(
    view: View, name: str, read: Callable[[Partition], Array], width: int, dtype: str
) -> da.Array:
    blocks = [
        da.from_delayed(delayed(_call, pure=True)(task), (p.segment.live_images, width), dtype)
        for task, p in zip(_tasks(view, name, read), view.partitions, strict=True)
    ]
    array: da.Array = da.concatenate(blocks)
    return array


def _call(task: _Opaque) -> Any:
    return task()
