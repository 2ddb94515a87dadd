"""Choosing a location's storage and options, and sharing its client within a process."""

import os
import re
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from cbir_dist.errors import UsageError
from cbir_dist.locations import (
    S3_PROTOCOLS,
    WEB_PROTOCOLS,
    StorageOptions,
    join,
    origin_of,
    protocol_of,
)
from cbir_dist.storage.disk import Disk
from cbir_dist.storage.protocol import Storage
from cbir_dist.storage.retry import MAX_REQUESTS, extend_timeout

#: A worker may outlive the settings that a client read from a file.
_CLIENT_SECONDS = 600
#: Imports and the search for credentials are not a hang.
_CONNECT_SECONDS = 120


class Storages:
    """The storage of any location. Use it inside a request, as connecting may fail or hang."""

    def __init__(self, storage_options: StorageOptions) -> None:
        self._options = storage_options or {}
        self._has_prefixes = any("://" in key for key in self._options)
        self._open: dict[tuple[str, ...], Storage] = {("",): Disk()}
        self._connecting = threading.Lock()

    def of(self, location: str) -> Storage:
        origin = origin_of(location)
        key = (origin, *(_prefixes(location, self._options) if self._has_prefixes else ()))
        if key not in self._open:
            extend_timeout(seconds=_CONNECT_SECONDS)
            options = options_for(location, self._options)
            variables = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
            identity = repr((options, variables, os.getpid(), time.monotonic() // _CLIENT_SECONDS))
            is_web = protocol_of(location) in WEB_PROTOCOLS  # one client serves all hosts
            settings = _Settings("http://" if is_web else _canonical(origin), identity, options)
            with self._connecting:
                self._open[key] = _connect(settings)
            extend_timeout()
        return self._open[key]


def options_for(location: str, storage_options: StorageOptions) -> dict[str, Any]:
    """Flat options, then those of the protocol, then those of each prefix, the longest last."""
    from fsspec import available_protocols

    given, protocol = storage_options or {}, protocol_of(_canonical(location))
    scopes = [key for key in given if "://" in key or key in available_protocols()]
    flat = {} if protocol in WEB_PROTOCOLS else given  # a bucket's secret is not for a web server
    options = {key: value for key, value in flat.items() if key not in scopes}
    own = [key for key in scopes if _canonical(key + "://") == f"{protocol}://"]
    for key in own + _prefixes(location, given):
        if not isinstance(given[key], Mapping):
            raise UsageError(f"The storage options for {protocol} must be a dict of KEY: VALUE.")
        options |= given[key]
    return options


def is_s3(location: str) -> bool:
    return protocol_of(location) in S3_PROTOCOLS


def requests_at_once(locations: Iterable[str]) -> int:
    """A blocking fsspec file system, such as FTP's, has one connection to take turns on."""
    for protocol in set(map(protocol_of, locations)) - {None, *S3_PROTOCOLS, *WEB_PROTOCOLS}:
        from cbir_dist.storage.fsspec import is_blocking

        if is_blocking(str(protocol)):
            return 1
    return MAX_REQUESTS


def _prefixes(location: str, options: Mapping[str, Any]) -> list[str]:
    """The keys that name the location or a folder above it, shortest first."""
    place = join(_canonical(location), "")
    keys = (key for key in options if "://" in key and place.startswith(join(_canonical(key), "")))
    return sorted(keys, key=lambda key: len(_canonical(key)))


def _canonical(location: str) -> str:
    return re.sub(r"(?i)^s3a?://", "s3://", location)


@dataclass(frozen=True)
class _Settings:
    origin: str
    identity: str = field(repr=False)
    options: dict[str, Any] = field(repr=False, compare=False)


@lru_cache(64)
def _connect(settings: _Settings) -> Storage:
    """Each library is imported on first use."""
    if is_s3(settings.origin):
        from cbir_dist.storage.s3 import S3

        return S3(settings.origin.removeprefix("s3://"), settings.options)
    if settings.origin == "http://":
        from cbir_dist.storage.http import Http

        return Http(settings.options)
    from cbir_dist.storage.fsspec import Fsspec

    return Fsspec(settings.origin, settings.options)
