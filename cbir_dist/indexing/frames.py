"""A DataFrame of vectors as Parquet files in the index's scratch folder, for tasks to read."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from cbir_dist.cluster import gather, submit
from cbir_dist.errors import UsageError
from cbir_dist.indexing.context import TaskContext
from cbir_dist.locations import join, reason_of
from cbir_dist.sources.containers.protocol import Shard
from cbir_dist.store.backends import SCRATCH
from cbir_dist.store.store import new_name

if TYPE_CHECKING:
    from distributed import Client

_ROWS_PER_FILE, _ROWS_PER_GROUP = 1 << 17, 8192


def write_frame(client: Client, context: TaskContext, frame: Any) -> dict[str, Shard]:
    """The files by name. The partitions of a Dask frame never leave the workers."""
    if hasattr(frame, "to_delayed"):
        partitions = client.compute(frame.to_delayed())
        shards = gather(client, [submit(client, write_part, context, part=p) for p in partitions])
    else:
        table = _as_table(frame)
        starts = range(0, len(table), _ROWS_PER_FILE)
        shards = [write_part(context, table.slice(start, _ROWS_PER_FILE)) for start in starts]
    return {str(number): shard for number, shard in enumerate(shards)}


def write_part(context: TaskContext, part: Any) -> Shard:
    store, sink = context.checked_store(), pa.BufferOutputStream()
    pq.write_table(_as_table(part), sink, _ROWS_PER_GROUP, compression=None, use_dictionary=False)
    file = store.write(new_name(SCRATCH), data := memoryview(sink.getvalue()))
    return Shard(
        join(store.location, file.name), len(data), file.checksum, None, store.storage_options
    )


def _as_table(frame: Any) -> pa.Table:
    pandas = sys.modules.get("pandas")
    try:
        is_pandas = pandas and isinstance(frame, pandas.DataFrame)
        return pa.Table.from_pandas(frame) if is_pandas else pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise UsageError(
            f"Cannot use the DataFrame: {reason_of(error)}; give each column one type."
        ) from error
