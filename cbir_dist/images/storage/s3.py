"""One S3 bucket.

s3fs and botocore alone interpret the AWS settings and `storage_options`, and can serve every
request. But they spend more CPU on a small object than describing it takes. So once they have read
one object, obstore is pointed at the address and region that they used, with their credentials,
and reads the rest.
"""

import re
import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, cast
from urllib.parse import quote, unquote_plus
from xml.etree import ElementTree

from botocore.exceptions import NoCredentialsError, ParamValidationError
from fsspec.asyn import sync
from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from cbir_dist.errors import SourceError
from cbir_dist.images.storage.attempts import Answer, timeout
from cbir_dist.images.storage.base import FileContent, Status, admit
from cbir_dist.images.storage.overlap import MAX_REQUESTS
from cbir_dist.locations import StorageOptions, new_filesystem, options_for

#: obstore refuses or rewrites these keys.
_ODD_KEY = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]|(^|/)\.{0,2}(/|$)")
_TRIALS = 3
#: obstore asks again 5 minutes before this; botocore renews credentials 10 minutes before expiry.
_CREDENTIAL_LEASE = timedelta(minutes=6)


class Page(NamedTuple):
    """Part of a listing: (key, size, ETag) of objects, whole prefixes, and how to go on."""

    objects: list[tuple[str, int, str]]
    folders: list[str]
    next_token: str | None


class Bucket:
    def __init__(self, origin: str, storage_options: StorageOptions) -> None:
        protocol, _, self._name = origin.partition("://")
        options = options_for(protocol, storage_options)
        config = {
            "max_pool_connections": 4 * MAX_REQUESTS,
            "read_timeout": 3 * timeout(),
            **(options.get("config_kwargs") or {}),
            "retries": {"total_max_attempts": 1},  # the caller retries
        }
        self._s3fs = new_filesystem(
            protocol, options | {"config_kwargs": config, "cache_regions": False}
        )
        self._s3fs.retries = 1
        self._client = self._s3fs.s3
        events = self._client.meta.events
        events.register("before-parse.s3.ListObjectsV2", _parse_page)
        events.register("after-call.s3.GetObject", _note_route)
        events.register("after-call.s3.HeadObject", _note_route)
        self._direct: S3Store | None = None
        self._trials = 0 if config.get("proxies") else _TRIALS
        self._trying = threading.Lock()

    def status(self, location: str) -> Status:
        key = _key_of(location)
        if self._direct is not None and not _ODD_KEY.search(key):
            details = _translated(self._direct.head, key)
            return Status(details["size"], _token(details["e_tag"]))
        reply = self._call("head_object", Key=key)
        self._try_direct(key, *reply["Route"])
        return Status(reply["ContentLength"], _token(reply["ETag"]))

    def read(self, location: str) -> FileContent:
        key = _key_of(location)
        if self._direct is not None and not _ODD_KEY.search(key):
            return _translated(self._read_directly, key)
        reply = self._call("get_object", Key=key)
        try:
            admit(reply["ContentLength"], _token(reply["ETag"]))
            data = sync(self._s3fs.loop, reply["Body"].read)
        finally:
            self._s3fs.loop.call_soon_threadsafe(reply["Body"].close)
        self._try_direct(key, *reply["Route"])
        return FileContent(data, _token(reply["ETag"]))

    def page(self, **parameters: str | None) -> Page:
        """One ListObjectsV2 request."""
        given = {name: value for name, value in parameters.items() if value}
        page: Page = self._call("list_objects_v2", **given)["Page"]
        return page

    def _call(self, method: str, **parameters: Any) -> Any:
        try:
            return self._s3fs.call_s3(method, self._s3fs.req_kw, Bucket=self._name, **parameters)
        except NoCredentialsError as error:
            raise PermissionError(
                "no AWS credentials were found; set them, or anon=True for a public bucket"
            ) from error
        except ParamValidationError as error:
            raise SourceError("not a valid S3 bucket and key") from error

    def _read_directly(self, key: str) -> FileContent:
        assert self._direct is not None
        reply = self._direct.get(key)
        details = reply.meta
        token = _token(details["e_tag"])
        admit(details["size"], token)
        return FileContent(reply.bytes().to_bytes(), token)

    def _try_direct(self, key: str, url: str, region: str) -> None:
        """Switch to obstore if it can reach this object; customer keys, for one, stop it."""
        endpoint, found, rest = url.rpartition("/" + quote(key))
        if not found or rest or _ODD_KEY.search(key) or not self._trying.acquire(blocking=False):
            return
        try:
            if self._trials and self._direct is None:
                self._trials -= 1
                direct = self._direct_store(endpoint, region)
                direct.head(key)
                self._direct = direct
        except (BaseError, OSError, ValueError):
            pass
        finally:
            self._trying.release()

    def _direct_store(self, endpoint: str, region: str) -> S3Store:
        loop, credentials = self._s3fs.loop, self._client._get_credentials()

        def lease() -> Any:
            frozen = sync(loop, credentials.get_frozen_credentials)
            return {
                "access_key_id": frozen.access_key,
                "secret_access_key": frozen.secret_key,
                "token": frozen.token,
                "expires_at": datetime.now(UTC) + _CREDENTIAL_LEASE,
            }

        return S3Store(
            self._name,
            # Under this name, it outranks every variable that obstore reads for itself.
            config=cast(Any, {"aws_endpoint_url_s3": endpoint}),
            virtual_hosted_style_request=True,  # "the endpoint names the bucket already"
            region=region,
            request_payer=bool(self._s3fs.req_kw),
            skip_signature=credentials is None,
            credential_provider=None if credentials is None else lease,
            retry_config={"max_retries": 0},
            client_options={
                "allow_http": endpoint.startswith("http://"),
                "timeout": timedelta(days=1),
                "read_timeout": timedelta(seconds=3 * timeout()),
            },
        )


def _key_of(location: str) -> str:
    return location.partition("://")[2].partition("/")[2]


def _token(etag: str | None) -> str:
    return (etag or "").strip('"')


def _translated(request: Callable[[str], Answer], key: str) -> Answer:
    """obstore's errors run to many lines, with the URL and the time taken."""
    try:
        return request(key)
    except FileNotFoundError as error:
        raise FileNotFoundError("The specified key does not exist") from error
    except (PermissionDeniedError, UnauthenticatedError) as error:
        raise PermissionError("Access Denied") from error
    except BaseError as error:
        summary = str(error).partition("\n")[0].rpartition(" - ")[2]
        raise OSError(summary.partition(": <")[0]) from error


def _note_route(http_response: Any, parsed: Any, context: Any, **_: Any) -> None:
    region = context.get("signing", {}).get("region") or context["client_region"]
    parsed["Route"] = (str(http_response.url), region)


def _parse_page(response_dict: Any, customized_response_dict: Any, **_: Any) -> None:
    """Take a listing from botocore, whose parser spends 20 times as long, mostly on dates."""
    if response_dict["status_code"] != 200:
        return
    result = ElementTree.fromstring(response_dict["body"])
    response_dict["body"] = b"<ListBucketResult/>"
    space = result.tag.removesuffix("ListBucketResult")
    truncated = result.findtext(space + "IsTruncated")
    token = result.findtext(space + "NextContinuationToken")
    if truncated != "false" and not token:
        raise OSError("the server's reply is not a whole listing")
    decode = unquote_plus if result.findtext(space + "EncodingType") == "url" else str
    key, size, etag = space + "Key", space + "Size", space + "ETag"
    objects = [
        (decode(item.findtext(key, "")), int(item.findtext(size, "")), _token(item.findtext(etag)))
        for item in result.findall(space + "Contents")
    ]
    folders = [
        decode(item.findtext(space + "Prefix", ""))
        for item in result.findall(space + "CommonPrefixes")
    ]
    customized_response_dict["Page"] = Page(
        objects, folders, None if truncated == "false" else token
    )
