"""A snapshot's live rows as one plain Parquet data set."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from cbir_dist.arrays import Array, Floats
from cbir_dist.cluster import Runner
from cbir_dist.export.data_set import DataSet, new_data_set
from cbir_dist.locations import PathLike
from cbir_dist.metrics import Metric
from cbir_dist.store import Partition, View
from cbir_dist.store.store import parquet_bytes
from cbir_dist.store.user_columns import metadata_types, to_user_columns


def image_table(partition: Partition, types: Mapping[str, str]) -> pa.Table:
    return to_user_columns(partition.table().filter(partition.live), types)


def live_features(partition: Partition) -> Array:
    features: Array = partition.features()[partition.live]
    return features


def live_vectors(partition: Partition, metric: Metric) -> Floats:
    return metric.vectors(partition.block(), np.flatnonzero(partition.live))


def export(view: View, folder: PathLike, features: bool, runner: Runner) -> None:
    types = metadata_types(view.snapshot.sources)
    about = {
        "cbir_dist.model": view.record.model.id,
        "cbir_dist.descriptor": view.record.name,
    }
    with new_data_set(folder, view.store.storage_options) as target:
        write = partial(_write, target, types, about, view.metric, features)
        runner.map(write, list(enumerate(view.partitions)))


def _write(
    target: DataSet,
    types: Mapping[str, str],
    about: Mapping[str, str],
    metric: Metric,
    features: bool,
    part: tuple[int, Partition],
) -> None:
    number, partition = part
    table = image_table(partition, types)
    arrays = {"vector": live_vectors(partition, metric)}
    if features:
        arrays["features"] = live_features(partition).astype(np.float32)
    for column, array in arrays.items():
        table = _free_name(table, column)
        lists = pa.FixedSizeListArray.from_arrays(array.reshape(-1), array.shape[1])
        table = table.append_column(column, lists)
    target.write_part(number, parquet_bytes(table.replace_schema_metadata(about)))


def _free_name(table: pa.Table, column: str) -> pa.Table:
    """Rename any metadata column called `column`, in any letter case, to meta_ and its name."""
    for own in [name for name in table.column_names if name.lower() == column]:
        new = own
        while new.lower() in map(str.lower, table.column_names):
            new = f"meta_{new}"
        table = table.rename_columns({own: new})
    return table
