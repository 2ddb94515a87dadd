"""Locations: absolute local paths and fsspec URLs, as text that is never a glob pattern."""

import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from urllib.parse import unquote

from cbir_dist.errors import UsageError

PathLike: TypeAlias = str | os.PathLike[str]
#: Keyword arguments of the fsspec file system, either flat or keyed by protocol.
StorageOptions: TypeAlias = Mapping[str, Any] | None

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_CHAINED = re.compile(r"(\w+::)+\w+://|(zip|tar|libarchive)://.*::")
#: On the web a lone user name is commonly a token; elsewhere it is an account or a container.
_USER_INFO = re.compile(r"(?<=://)[^/\s]*:[^/\s]*@|((?<=http://)|(?<=https://))[^/\s?]+@")
_WEB_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*")
_SIGNED = re.compile(r"[?&][\w-]*(signature|sig|token|credential|api_?key)=", re.IGNORECASE)
WEB_PROTOCOLS = ("http", "https")
S3_PROTOCOLS = ("s3", "s3a")

Client = TypeVar("Client")
#: A worker may outlive the credentials that a client read from a file.
_CLIENT_SECONDS = 600
_clients: dict[tuple[Any, ...], tuple[float, Any]] = {}
_clients_lock = threading.Lock()


def protocol_of(location: str) -> str | None:
    """The URL's protocol, or None for a local path."""
    match = _URL.match(location)
    return match[1].lower() if match else None


def origin_of(location: str) -> str:
    """A URL up to its host or bucket, or "" for a local path."""
    match = _URL.match(location)
    if match is None:
        return ""
    return f"{match[1].lower()}://{location[match.end() :].partition('/')[0]}"


def absolute(location: PathLike) -> str:
    """The one spelling of a location: an absolute path, or a URL with no trailing slash."""
    text = os.fspath(location)
    protocol = protocol_of(text)
    if not text:
        raise UsageError("A location is empty; give a path or a URL.")
    if _CHAINED.match(text):
        raise UsageError(
            f"{redact(text)} is a chained URL, below which paths cannot be named; give the outer "
            'URL alone, with storage_options such as {"zip": {"fo": "photos.zip"}}.'
        )
    if protocol is None:
        # Symbolic links stay as typed: they are how people give a mount a stable name.
        return os.path.abspath(os.path.expanduser(text))  # noqa: PTH100, PTH111
    rest = text[len(protocol) + 3 :]
    if protocol == "file":
        return absolute(rest if Path(rest).exists() else unquote(rest))
    return f"{protocol}://{rest.rstrip('/')}"


def recordable(location: PathLike) -> str:
    """`absolute`, for a location that an index will record and so must hold no secret."""
    text = absolute(location)
    protocol = protocol_of(text)
    if protocol and (
        _USER_INFO.search(text) or (protocol in WEB_PROTOCOLS and _SIGNED.search(text))
    ):
        raise UsageError(
            f"{redact(text)} holds credentials, which an index never records; "
            "pass them in storage_options or the environment instead."
        )
    return text


def join(root: str, relative: str) -> str:
    """A path below a root. Under the empty root, paths are locations already."""
    return f"{root.removesuffix('/')}/{relative}" if root else relative


def relative_to(root: str, location: str) -> str | None:
    """The inverse of `join`: "" for the root itself, None for a location outside it."""
    if protocol_of(root) is None and protocol_of(location) is None:
        root, location = os.path.realpath(root), os.path.realpath(location)
    prefix = join(root, "")
    return location[len(prefix) :] if join(location, "").startswith(prefix) else None


def redact(text: str) -> str:
    """Text without the passwords and signed queries of any URL in it."""
    return _WEB_QUERY.sub(r"\1?…", _USER_INFO.sub("…@", text))


def reason_of(error: BaseException) -> str:
    """A library's error as a short phrase that is safe to print and to store."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return redact(" ".join(text.split())).rstrip(".")


def options_for(protocol: str, storage_options: StorageOptions) -> dict[str, Any]:
    """The options meant for one protocol. Flat ones are never sent to a web server."""
    from fsspec import available_protocols

    options = dict(storage_options or {})
    if options.keys() <= set(available_protocols()):
        return dict(options.get(protocol, {}))
    return {} if protocol in WEB_PROTOCOLS else options


def filesystem(url: str, storage_options: StorageOptions) -> tuple[Any, str]:
    """The fsspec file system of a URL, with no listing cache, and the URL's path in it."""
    protocol = protocol_of(url)
    assert protocol is not None, "local files are read with the standard library"
    kind = filesystem_class(protocol)
    options = kind._get_kwargs_from_urls(url) | options_for(protocol, storage_options)
    return shared_client(new_filesystem, protocol, options), kind._strip_protocol(url)


def filesystem_class(protocol: str) -> Any:
    import fsspec

    try:
        return fsspec.get_filesystem_class(protocol)
    except (ImportError, ValueError) as error:
        raise UsageError(f"Cannot use {protocol}:// locations: {reason_of(error)}.") from error


def new_filesystem(protocol: str, options: StorageOptions) -> Any:
    """A file system that nothing else holds, from the options of its own protocol."""
    fresh = {"use_listings_cache": False, "skip_instance_cache": True}
    return filesystem_class(protocol)(**dict(options or {}) | fresh)


def shared_client(
    connect: Callable[[str, StorageOptions], Client], name: str, storage_options: StorageOptions
) -> Client:
    """`connect(name, storage_options)`, reused for a while if the AWS variables stay the same."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
    key = (connect, name, repr(storage_options or {}), *variables, os.getpid())
    with _clients_lock:
        now = time.monotonic()
        for stale in [other for other, (expiry, _) in _clients.items() if expiry < now]:
            del _clients[stale]
        known = _clients.get(key)
    # Connecting can take long, and must not hold up other storage.
    known = known or (now + _CLIENT_SECONDS, connect(name, storage_options))
    with _clients_lock:
        client: Client = _clients.setdefault(key, known)[1]
    return client
