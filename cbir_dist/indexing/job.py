"""What every task of a run knows."""

import socket
import threading
from dataclasses import dataclass
from functools import lru_cache

from cbir_dist.cluster.connect import version_mismatch
from cbir_dist.descriptors import Descriptor, Extractor
from cbir_dist.errors import ClusterError
from cbir_dist.store import Store
from cbir_dist.store.records import Stored
from cbir_dist.version import __version__

_loading = threading.Lock()


@dataclass(frozen=True)
class Destination:
    """The index that a task is about to write to."""

    store: Store
    identity: str
    version: str

    def checked(self) -> Store:
        """The store, if this worker may write to it. Workers can join at any time."""
        if self.version != __version__:
            raise version_mismatch(socket.gethostname(), __version__, self.version)
        if self.store.identity() != self.identity:
            raise ClusterError(
                f"A worker on {socket.gethostname()} does not see the index at "
                f"{self.store.location}; put it on S3, or on a disk that every worker mounts there."
            )
        return self.store


@dataclass(frozen=True)
class Job:
    destination: Destination
    #: The snapshot that the run started from.
    base: int
    descriptor: Descriptor
    assets: Stored
    fingerprint: str
    #: The width of a row of raw features.
    width: int

    def extractor(self) -> Extractor:
        with _loading:
            return _load_extractor(self.destination.store, self.descriptor, self.assets)


@lru_cache(maxsize=2)
def _load_extractor(store: Store, descriptor: Descriptor, assets: Stored) -> Extractor:
    return descriptor.extractor(store.read_bundle(assets))
