"""A worker of the local cluster. It reads its settings on stdin, and ends when stdin closes."""

import asyncio
import gc
import json
import logging
import os
import shutil
import sys
import threading

from cbir_dist.cluster.local import LOOPBACK, UNMONITORED
from cbir_dist.images.quiet import silence_decoders
from cbir_dist.startup import spare_imports


async def _serve(scheduler: str, scratch: str, key: str, certificate: str) -> None:
    from cbir_dist.cluster.security import Credentials, PrivateWorker

    worker = PrivateWorker(
        scheduler,
        scratch=scratch,
        security=Credentials(key, certificate).security(),
        nthreads=1,
        host=LOOPBACK,
        # No limit: near one, Dask pauses a worker, and there is no nanny here to restart it.
        memory_limit=0,
    )
    async with worker:
        await worker.finished()


def _end_with_parent(scratch: str) -> None:
    sys.stdin.read()
    shutil.rmtree(scratch, ignore_errors=True)  # the parent was killed before it could
    os._exit(0)


def main() -> None:
    gc.disable()  # imports make many objects and no garbage
    import dask
    import distributed  # noqa: F401

    logging.disable(logging.ERROR)  # errors reach the user through the client, in one line
    dask.config.set(UNMONITORED)
    spare_imports()
    silence_decoders()
    gc.freeze()
    gc.enable()
    if settings := sys.stdin.readline():
        scheduler, scratch, key, certificate = json.loads(settings)
        watcher = threading.Thread(target=_end_with_parent, args=(scratch,), daemon=True)
        watcher.start()
        asyncio.run(_serve(scheduler, scratch, key, certificate))
        watcher.join(2)  # if it closed because the parent died, the folder is being deleted
    os._exit(0)


if __name__ == "__main__":
    main()
