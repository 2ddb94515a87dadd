"""Starting and stopping the HTTP server of `cbir serve`."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from logging.handlers import WatchedFileHandler
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets

from cbir_dist.cluster import Cluster
from cbir_dist.errors import CbirError, UsageError
from cbir_dist.locations import PathLike, reason_of
from cbir_dist.web.access import Access
from cbir_dist.web.routes import application
from cbir_dist.web.service import IndexService

_EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Address:
    url: str
    access: Access


@asynccontextmanager
async def listening(
    service: IndexService,
    host: str,
    port: int,
    allowed_hosts: Iterable[str],
    token: str | None,
    access_log: logging.Handler | None = None,
) -> AsyncIterator[Address]:
    """Answer requests on the running loop. Port 0 is any free one; token None needs none."""
    if not host:
        raise UsageError("The host is empty; give an address such as 127.0.0.1.")
    try:
        sockets = bind_sockets(port, host)
    except (OSError, UnicodeError) as error:
        raise CbirError(
            f"Cannot listen on {host} port {port}: {reason_of(error)}; "
            "choose another --host or --port."
        ) from error
    with ExitStack() as stack:
        bound = [stack.enter_context(socket).getsockname() for socket in sockets]
        access = Access.of(host, [name[0] for name in bound], allowed_hosts, token)
        port = bound[0][1]
        server = HTTPServer(
            application(service, access, access_log),
            max_body_size=0,  # `Guarded.prepare` raises it for a request that passes the checks
            idle_connection_timeout=120,
            body_timeout=300,
        )
        server.add_sockets(sockets)
        stack.pop_all()  # the server closes them now
    name = _EVERY_ADDRESS.get(host, host)
    try:
        yield Address(f"http://{f'[{name}]' if ':' in name else name}:{port}/", access)
    finally:
        server.stop()
        await server.close_all_connections()


def serve(
    index: PathLike,
    host: str,
    port: int,
    allowed_hosts: Iterable[str],
    token: str | None,
    announce: Callable[[Address], None],
    access_log: str | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    **options: Any,
) -> None:
    """Run until SIGINT or SIGTERM. The other keyword arguments are those of `IndexService`."""
    log = None if access_log is None else _open_log(access_log)

    async def run(service: IndexService) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            with suppress(NotImplementedError):  # on Windows, Ctrl-C raises KeyboardInterrupt
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with listening(service, host, port, allowed_hosts, token, log) as address:
            announce(address)
            await stop.wait()

    with ExitStack() as stack:
        if scheduler is not None:  # connect once, not again for each new snapshot
            options["client"] = stack.enter_context(Cluster(None, scheduler, workers).connect())
        asyncio.run(run(IndexService(index, workers=workers, **options)))


def _open_log(file: str) -> logging.Handler:
    """Appends to the file, which may be rotated; or writes to stderr for "-"."""
    try:
        return logging.StreamHandler() if file == "-" else WatchedFileHandler(file)
    except OSError as error:
        raise CbirError(
            f"Cannot write to {file}: {reason_of(error)}; choose another --access-log."
        ) from error
