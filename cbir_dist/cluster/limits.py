"""What a Dask worker may use, read from inside it.

Dask documents these only as seen from a client, which would cost each query a round trip. So this
is the one place that reads a worker's own attributes, and a test compares the two.
"""

from typing import Any, NamedTuple


class WorkerLimits(NamedTuple):
    threads: int
    #: In bytes; None if there is no limit.
    memory: int | None


def limits_of(dask_worker: Any) -> WorkerLimits:
    return WorkerLimits(dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit or None)
