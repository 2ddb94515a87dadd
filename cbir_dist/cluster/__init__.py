"""Getting a Dask cluster, and waiting on it safely. Importing this does not import Dask."""

from cbir_dist.cluster.connect import Cluster
from cbir_dist.cluster.runner import Runner
from cbir_dist.cluster.tasks import (
    completed,
    fetch,
    gather,
    map_reduce,
    map_tasks,
    submit,
    thread_count,
    tree_reduce,
)

__all__ = [
    "Cluster",
    "Runner",
    "completed",
    "fetch",
    "gather",
    "map_reduce",
    "map_tasks",
    "submit",
    "thread_count",
    "tree_reduce",
]
