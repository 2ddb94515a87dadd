"""A snapshot's live rows as one plain Parquet data set."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from operator import call
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from cbir_dist.arrays import Array, Floats
from cbir_dist.cluster import Cluster, gather
from cbir_dist.errors import ClusterError, NotAnIndexError, UsageError
from cbir_dist.locations import PathLike
from cbir_dist.metrics import Metric
from cbir_dist.search.columns import metadata_types, readable
from cbir_dist.search.scan import thread_pool
from cbir_dist.store import Partition, Store, View

if TYPE_CHECKING:
    from distributed import Client


def image_table(partition: Partition, types: Mapping[str, str]) -> pa.Table:
    return readable(partition.table().filter(partition.live), types)


def live_features(partition: Partition) -> Array:
    features: Array = partition.features()[partition.live]
    return features


def live_vectors(partition: Partition, metric: Metric) -> Floats:
    return metric.vectors(partition.block(), np.flatnonzero(partition.live))


def export(
    view: View, folder: PathLike, features: bool, client: Client | None, threads: int
) -> None:
    target = Store.at(folder, view.store.storage_options)
    try:
        occupied = bool(target.children(""))
    except NotAnIndexError:  # a file
        occupied = True
    if occupied:
        raise UsageError(f"{target.location} is not an empty folder; export to a new one.")
    write = partial(_write, target, metadata_types(view.snapshot.sources), view.metric, features)
    parts = {f"part-{i:05d}.parquet": partition for i, partition in enumerate(view.partitions)}
    tasks = [partial(write, name, partition) for name, partition in parts.items()]
    if client is None:
        list(thread_pool(threads).map(call, tasks))
        return
    with Cluster(client).connect():
        gather(client, [client.submit(task, pure=False) for task in tasks])
    if parts.keys() - set(target.children("")):
        raise ClusterError(
            f"The workers wrote to their own {target.location}; export to S3 or a shared disk."
        )


def _write(
    target: Store,
    types: Mapping[str, str],
    metric: Metric,
    features: bool,
    name: str,
    partition: Partition,
) -> None:
    table = image_table(partition, types)
    arrays = {"vector": live_vectors(partition, metric)}
    if features:
        arrays["features"] = live_features(partition).astype(np.float32)
    for heading, array in arrays.items():
        table = _without_heading(table, heading)
        lists = pa.FixedSizeListArray.from_arrays(array.reshape(-1), array.shape[1])
        table = table.append_column(heading, lists)
    target.write_table(name, table)


def _without_heading(table: pa.Table, heading: str) -> pa.Table:
    """The user's own column gives way, as in a catalogue. SQL ignores the case of a name."""
    for own in [name for name in table.column_names if name.lower() == heading]:
        new = own
        while new.lower() in map(str.lower, table.column_names):
            new = f"meta_{new}"
        table = table.rename_columns({own: new})
    return table
