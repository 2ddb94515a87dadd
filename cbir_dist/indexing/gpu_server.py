"""One copy of a model on each GPU, shared by all the workers of a machine.

The first worker to need a GPU starts a server process for it. Workers decode and resize, and send
it batches over a socket in a folder that only their user can enter. A server ends with the worker
that started it, or once it is unused; whoever then needs it starts another.
"""

import itertools
import os
import pickle
import stat
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from cbir_dist.arrays import Array, Pixels
from cbir_dist.cluster.local import start_module
from cbir_dist.descriptors import Descriptor
from cbir_dist.errors import ClusterError
from cbir_dist.store import Store
from cbir_dist.store.records import Stored
from cbir_dist.version import __version__

_TRIES = 3
_IDLE_SECONDS = 30
#: A socket's whole path may have little more than 100 bytes.
_LONGEST_FOLDER = 70
#: The servers that this process started, by address. Each ends when its pipe is closed.
_started: dict[str, subprocess.Popen[bytes]] = {}


class SharedGpu:
    """A `BatchExtractor` on the next GPU in turn. Close it to give up the turn."""

    def __init__(
        self,
        store: Store,
        descriptor: Descriptor,
        assets: Stored,
        fingerprint: str,
        gpus: list[str],
    ) -> None:
        visible = [value for name, value in sorted(os.environ.items()) if "VISIBLE_DEVICES" in name]
        key = repr((__version__, fingerprint, gpus, visible)).encode()
        prefix = _socket_folder() / xxh3_64_hexdigest(key)
        with ExitStack() as held:
            number = held.enter_context(_lowest_free_number(prefix)) % len(gpus)
            self._address = f"{prefix}-{number}"
            self._settings = store, descriptor, assets, gpus[number]
            self._connection: Connection | None = None
            held.callback(self._hang_up)
            self.batch_size, self.input_shape = self._ask(None)
            self.close = held.pop_all().close

    def embed(self, images: list[Pixels]) -> Array:
        features: Array = self._ask(images)
        return features

    def _ask(self, request: list[Pixels] | None) -> Any:
        for _ in range(_TRIES):
            try:
                self._connection = self._connection or self._connect()
                self._connection.send(request)
                reply = self._connection.recv()
            except (ConnectionError, EOFError):
                self._hang_up()
                continue
            if isinstance(reply, Exception):
                raise reply
            return reply
        raise ClusterError(
            f"The process that runs the model on {self._settings[-1]} keeps dying; read the "
            "workers' logs, or give --param device=cpu."
        )

    def _connect(self) -> Connection:
        with _locked(Path(f"{self._address}.lock"), wait=True):
            with suppress(FileNotFoundError, ConnectionRefusedError):
                return Client(self._address)
            Path(self._address).unlink(missing_ok=True)
            server = _started[self._address] = start_module(__name__, subprocess.PIPE)
            assert server.stdin and server.stdout
            pickle.dump((self._address, *self._settings), server.stdin)
            server.stdin.flush()
            if error := pickle.load(server.stdout):
                raise error
            return Client(self._address)

    def _hang_up(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None


def _socket_folder() -> Path:
    """Requests are pickled, so nobody else may be able to reach a socket or put one here."""
    parent = tempfile.gettempdir()
    name = f"cbir-dist-gpu-{os.getuid()}"
    folder = Path(parent if len(os.fsencode(parent + name)) < _LONGEST_FOLDER else "/tmp", name)
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise ClusterError(f"{folder} is open to other users; delete it, or set TMPDIR.")
    return folder


@contextmanager
def _locked(path: Path, wait: bool) -> Iterator[None]:
    """The system frees the lock if its holder is killed."""
    import fcntl

    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


@contextmanager
def _lowest_free_number(prefix: Path) -> Iterator[int]:
    """Numbers the tasks that are running on this machine, so that they spread evenly."""
    with ExitStack() as held:
        for number in itertools.count():
            with suppress(BlockingIOError):
                held.enter_context(_locked(Path(f"{prefix}.turn{number}"), wait=False))
                break
        yield number


def _serve() -> None:
    to_parent = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # whatever a library prints must not mix with the reply
    address, store, descriptor, assets, gpu = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        model = descriptor.gpu_extractor(store.read_bundle(assets), gpu)
        listener = Listener(address, backlog=128)
    except Exception as error:
        pickle.dump(error, to_parent)
        return
    pickle.dump(None, to_parent)
    running, connections = threading.Lock(), set()

    def answer(connection: Connection) -> None:
        with suppress(OSError, EOFError), connection:
            while True:
                images = connection.recv()  # while another worker's batch runs
                try:
                    with running:
                        reply = model.embed(images) if images else _requirements(model)
                except Exception as error:
                    reply = error
                connection.send(reply)

    def accept() -> None:
        while True:
            connections.add(connection := listener.accept())
            threading.Thread(target=answer, args=(connection,), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    while True:
        time.sleep(_IDLE_SECONDS)
        if not connections:
            return
        connections -= {connection for connection in list(connections) if connection.closed}


def _requirements(model: Any) -> Any:
    return model.batch_size, model.input_shape


def _end_with_parent() -> None:
    sys.stdin.buffer.read()
    os._exit(0)


if __name__ == "__main__":
    _serve()
    os._exit(0)  # Python's own exit would wait for the thread that reads stdin
