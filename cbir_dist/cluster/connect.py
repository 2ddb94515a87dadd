"""Choosing the cluster that a call runs on, and checking its workers."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cbir_dist.cluster.local import LocalWorkers
from cbir_dist.cluster.progress import compile_notice
from cbir_dist.cluster.tasks import gather, submit
from cbir_dist.errors import ClusterError, UnreadableSourceError, UsageError
from cbir_dist.locations import reason_of
from cbir_dist.messages import quiet
from cbir_dist.version import __version__

if TYPE_CHECKING:
    from distributed import Client

MAX_WORKERS = 1024


@dataclass(frozen=True)
class Cluster:
    """Where to compute: on a client, at a scheduler, or on `workers` local processes.

    With none of them, on the active Dask client if there is one, else on every local core.
    """

    client: Client | None = None
    scheduler: str | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.client, self.scheduler, self.workers)) > 1:
            raise UsageError("Give only one of a client, a scheduler and a number of workers.")
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise UsageError(f"workers must be from 1 to {MAX_WORKERS}, not {self.workers}.")
        if self.client is not None:
            from distributed import Client

            if not isinstance(self.client, Client) or self.client.asynchronous:
                raise UsageError("client must be a synchronous Dask client: Client(cluster).")

    def existing_client(self) -> Client | None:
        """The client given or active, unless a scheduler or local workers were asked for."""
        if self.scheduler is not None or self.workers is not None:
            return None
        return self.client or active_client()

    @contextmanager
    def connect(self) -> Iterator[Client]:
        """A client whose workers run this version. What is started here is stopped here."""
        with self.starting() as connect:
            yield connect()

    @contextmanager
    def starting(self, progress: bool = True) -> Iterator[Callable[[], Client]]:
        """`connect` in two steps, so that the caller can prepare while local workers start.

        Without `progress`, the user is not told that kernels are being compiled.
        """
        with ExitStack() as stack:
            if not progress:
                stack.enter_context(quiet())
            existing = self.existing_client()
            local = None if existing or self.scheduler else LocalWorkers(self.workers, stack)

            def connect() -> Client:
                if local:
                    client = local.connect()
                else:
                    client = existing or stack.enter_context(
                        connect_to_scheduler(str(self.scheduler))
                    )
                stack.enter_context(cluster_errors(client))
                stack.enter_context(compile_notice(client))
                if not local:
                    _check_cluster(client)
                    stack.enter_context(_with_hint_about_workers())
                return client

            yield connect


def active_client() -> Client | None:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            client: Client = distributed.Client.current()
            return None if client.asynchronous else client
    return None


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drop the traceback that Dask logs when a client is closed while it tries to reconnect."""
    import asyncio

    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def connect_to_scheduler(scheduler: str) -> Client:
    from distributed import Client

    logging.getLogger("distributed.client").addFilter(_is_worth_logging)
    try:
        return Client(scheduler, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise ClusterError(
            f"Cannot connect to the Dask scheduler at {scheduler}: {reason_of(error)}; "
            "check the address and the TLS settings."
        ) from error


@contextmanager
def cluster_errors(client: Client) -> Iterator[None]:
    """Turn the ways in which Dask reports a broken cluster into ClusterError."""
    from distributed import KilledWorker
    from distributed.client import ClosedClientError

    if client.status in ("closing", "closed"):
        raise ClusterError(
            "The Dask client is closed; use a live one, or open the index again with none."
        )
    try:
        yield
    except KilledWorker as error:
        raise ClusterError(
            f"Workers keep dying in {str(error.task).partition('-')[0]}; "
            "give them more memory or read their logs, then try again."
        ) from error
    except (CancelledError, ClosedClientError, OSError) as error:
        raise ClusterError(
            f"Lost the Dask cluster ({reason_of(error)[:100]}); try again once it is back. "
            "The index is whole, and finished partitions are kept."
        ) from error


@contextmanager
def _with_hint_about_workers() -> Iterator[None]:
    """A file that the user can plainly see may be missing on the workers' machines."""
    try:
        yield
    except UnreadableSourceError as error:
        hint = "Every worker must be able to read the sources."
        raise UnreadableSourceError(f"{error} {hint}") from error


def _check_cluster(client: Client) -> None:
    try:  # the scheduler unpickles every task, so it must be able to import this package
        client.run_on_scheduler(_installed_version)
    except (ImportError, AttributeError) as error:
        raise ClusterError(
            f"The Dask scheduler has no usable cbir-dist ({error}); "
            f"install cbir-dist {__version__} there too."
        ) from error
    if not client.nthreads():
        # Wait for a worker to check. An adaptive cluster starts one only when it has a task.
        gather(client, [submit(client, int)])
    check_workers(client)


def check_workers(client: Client) -> None:
    """Report a worker with no cbir-dist, or another version, before any work goes to it."""
    for address, reply in client.run(_installed_version, on_error="return").items():
        if isinstance(reply, OSError):  # the worker is shutting down
            continue
        if reply != __version__:
            found = f"no usable cbir-dist ({reply})" if isinstance(reply, Exception) else reply
            raise version_mismatch(address, found, __version__)


def version_mismatch(worker: str, found: str, wanted: str) -> ClusterError:
    return ClusterError(
        f"Worker {worker} has {found} and the client has cbir-dist {wanted}; "
        "install the same version on every worker."
    )


def _installed_version() -> str:
    return __version__
