"""Locations: absolute local paths and fsspec URLs, as text that is never a glob pattern."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

from cbir_dist.errors import UsageError

PathLike: TypeAlias = str | os.PathLike[str]
#: Keyword arguments of the fsspec file system, flat or keyed by protocol or by URL prefix.
StorageOptions: TypeAlias = Mapping[str, Any] | None

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_ONE_SLASH = re.compile(r"(s3a?|https?|gc?s|az|abfss?|s?ftp|hdfs|file):/(?!/)", re.IGNORECASE)
_CHAINED = re.compile(r"(\w+::)+\w+://|(zip|tar|libarchive)://.*::")
#: On the web a lone user name is commonly a token; elsewhere it is an account or a container.
_USER_INFO = re.compile(r"(?<=://)[^/\s]*:[^/\s]*@|((?<=http://)|(?<=https://))[^/\s?]+@")
_WEB_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*")
_SIGNED = re.compile(r"[?&][\w-]*(signature|sig|token|credential|api_?key)=", re.IGNORECASE)
WEB_PROTOCOLS = ("http", "https")
S3_PROTOCOLS = ("s3", "s3a")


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


def is_directory_bucket(location: str) -> bool:
    """S3 Express One Zone, whose buckets and access points have reserved suffixes."""
    return origin_of(location).endswith(("--x-s3", "--xa-s3"))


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
    if mistyped := _ONE_SLASH.match(text):
        raise UsageError(
            f"A location starts with {mistyped[0]}; a URL needs {mistyped[0]}/. In Python give it "
            "as a str, since a Path drops a slash. For a folder of that name, start with ./"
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
    if holds_secret(text):
        raise UsageError(
            f"{redact(text)} holds credentials, which an index never records; "
            "pass them in storage_options or the environment instead."
        )
    return text


def join(root: str, relative: str) -> str:
    """A path below a root. Under the empty root, paths are locations already."""
    return f"{root.removesuffix('/')}/{relative}" if root else relative


def redact(text: str) -> str:
    """Text without the passwords and signed queries of any URL in it."""
    return _WEB_QUERY.sub(r"\1?…", _USER_INFO.sub("…@", text))


def reason_of(error: BaseException) -> str:
    """A library's error as a short phrase that is safe to print and to store."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return redact(" ".join(text.split())).rstrip(".")


def without_secret(text: str) -> str:
    """Text as it is, unless it is a URL with a password or a signature."""
    return redact(text) if "://" in text and holds_secret(text) else text


def holds_secret(location: str) -> bool:
    protocol = protocol_of(location)
    is_signed = protocol in WEB_PROTOCOLS and _SIGNED.search(location)
    return bool(protocol and (is_signed or _USER_INFO.search(location)))
