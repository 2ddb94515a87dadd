"""A worker of the local cluster. It reads the scheduler's address on stdin, and ends with it."""

import asyncio
import gc
import logging
import os
import sys
import threading

from cbir_dist.cluster.local import LOOPBACK
from cbir_dist.startup import spare_imports


async def _serve(scheduler: str) -> None:
    from distributed import Worker

    worker = Worker(
        scheduler,
        nthreads=1,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        memory_limit=0,  # tasks are bounded, and with no nanny a paused worker would stay paused
    )
    async with worker:
        await worker.finished()


def _end_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    gc.disable()  # imports make many objects and no garbage
    import dask
    import distributed  # noqa: F401

    logging.disable(logging.ERROR)  # errors reach the user through the client, in one line
    dask.config.set({"distributed.worker.profile.enabled": False})
    spare_imports()
    gc.freeze()
    gc.enable()
    if scheduler := sys.stdin.readline().strip():
        threading.Thread(target=_end_with_parent, daemon=True).start()
        asyncio.run(_serve(scheduler))
    os._exit(0)


if __name__ == "__main__":
    main()
