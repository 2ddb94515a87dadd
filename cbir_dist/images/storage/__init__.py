"""Where images are kept: one module for each kind of storage, and the way to pick among them."""

import threading
from collections.abc import Iterable

from cbir_dist.errors import UsageError
from cbir_dist.images.storage.attempts import setting_up
from cbir_dist.images.storage.base import Storage
from cbir_dist.images.storage.disk import Disk
from cbir_dist.images.storage.overlap import MAX_REQUESTS
from cbir_dist.locations import (
    S3_PROTOCOLS,
    WEB_PROTOCOLS,
    StorageOptions,
    filesystem_class,
    origin_of,
    protocol_of,
    shared_client,
)


def requests_at_once(locations: Iterable[str]) -> int:
    """A blocking fsspec file system, such as FTP's, has one connection to take turns on."""
    others = set(filter(None, map(protocol_of, locations))) - {*S3_PROTOCOLS, *WEB_PROTOCOLS}
    try:
        return MAX_REQUESTS if all(filesystem_class(name).async_impl for name in others) else 1
    except UsageError:  # each request will report it
        return 1


class Storages:
    """The storage of any location. Use it inside a request, as connecting may fail or hang."""

    def __init__(self, storage_options: StorageOptions) -> None:
        self._options = storage_options
        self._open: dict[str, Storage] = {"": Disk()}
        self._lock = threading.Lock()

    def of(self, location: str) -> Storage:
        origin = origin_of(location)
        if origin not in self._open:
            with setting_up(), self._lock:
                if origin not in self._open:
                    self._open[origin] = self._connect(origin)
        return self._open[origin]

    def _connect(self, origin: str) -> Storage:
        protocol = origin.partition(":")[0]
        if protocol in S3_PROTOCOLS:
            from cbir_dist.images.storage.s3 import Bucket

            return shared_client(Bucket, origin, self._options)
        if protocol in WEB_PROTOCOLS:
            from cbir_dist.images.storage.web import Web

            return Web(origin, self._options)
        from cbir_dist.images.storage.generic import Generic

        return Generic(origin, self._options)
