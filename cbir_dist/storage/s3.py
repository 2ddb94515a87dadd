"""One S3 bucket.

s3fs interprets the AWS settings and `storage_options`, and lists and writes. It spends more CPU on
reading a small object than describing it takes, so obstore reads, with the same settings.
"""

import re
import threading
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from botocore.exceptions import (
    ClientError,
    NoCredentialsError,
    ParamValidationError,
    PartialCredentialsError,
    ProfileNotFound,
)
from fsspec.asyn import sync
from obstore.exceptions import BaseError
from obstore.store import S3Store
from s3fs import S3FileSystem

from cbir_dist.errors import SourceError, UsageError
from cbir_dist.locations import is_directory_bucket, join, reason_of
from cbir_dist.storage.fsspec import NO_CACHES
from cbir_dist.storage.protocol import (
    ArchivedError,
    Bytes,
    FileContent,
    FileInfo,
    Page,
    Status,
    check_size,
    range_header,
)
from cbir_dist.storage.retry import MAX_REQUESTS, Answer, ThrottledError, extend_timeout, timeout

#: obstore refuses or rewrites these keys.
_ODD_KEY = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]|(^|/)\.{0,2}(/|$)")
_AWS_ENDPOINT = re.compile(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com")
#: obstore asks again 5 minutes before this; botocore renews credentials 10 minutes before expiry.
_CREDENTIAL_LEASE = timedelta(minutes=6)
_STALE_CODES = ("ExpiredToken", "TokenRefreshRequired", "InvalidToken", "InvalidAccessKeyId")


class _StaleCredentialsError(PermissionError):
    """A new session, which reads the AWS files again, may have better ones."""


class _PastTheEndError(SourceError):
    """A range starts after the object's last byte."""


class S3:
    def __init__(self, bucket: str, options: Mapping[str, Any]) -> None:
        self._bucket, self._options = bucket, options
        self._session = _Session(bucket, options)
        self._renewing, self._next_renewal = threading.Lock(), 0.0

    def read(self, location: str) -> FileContent:
        return self._request(lambda session: session.get(_key(location), 0, None, True))

    def read_range(self, location: str, start: int, stop: int | None) -> Bytes:
        try:
            return self._request(
                lambda session: session.get(_key(location), start, stop, False)
            ).data
        except _PastTheEndError:
            return b""

    def stat(self, location: str) -> Status:
        return self._request(lambda session: session.head(_key(location)))

    def list(self, folder: str, cursor: str | None = None, deep_after: str | None = None) -> Page:
        return self._list(folder, cursor, deep_after, "/" if deep_after is None else None)

    def list_after(self, folder: str, name: str) -> Page:
        """The first page of what is directly in a folder, and sorts after a name."""
        return self._list(folder, None, name, "/")

    def _list(
        self, folder: str, cursor: str | None, after: str | None, delimiter: str | None
    ) -> Page:
        prefix = _key(join(folder, ""))
        asked = {"Prefix": prefix, "ContinuationToken": cursor, "Delimiter": delimiter}
        asked["StartAfter"] = after and prefix + after
        reply = self._call("list_objects_v2", **{k: v for k, v in asked.items() if v})
        return _parse_page(reply["Xml"], len(prefix))

    def write(self, location: str, data: Bytes, draft: str | None = None) -> None:
        self._call("put_object", Key=_key(location), Body=bytes(data))

    def create(self, location: str, data: bytes, draft: str) -> bool:
        try:
            self._call("put_object", Key=_key(location), Body=data, IfNoneMatch="*")
        except FileExistsError:
            return False
        return True

    def delete(self, location: str) -> None:
        self._call("delete_object", Key=_key(location))

    def _call(self, method: str, **parameters: Any) -> Any:
        return self._request(lambda session: session.call(method, **parameters))

    def _request(self, request: Callable[["_Session"], Answer]) -> Answer:
        session = self._session
        try:
            return request(session)
        except _StaleCredentialsError:
            extend_timeout(seconds=6 * timeout())
            with self._renewing:
                if self._session is session and time.monotonic() > self._next_renewal:
                    self._session = _Session(self._bucket, self._options)
                    self._next_renewal = time.monotonic() + timeout() / 10
            if self._session is session:
                raise
        return request(self._session)


class _Session:
    """Both libraries' clients, with one set of credentials. Neither retries: the caller does."""

    def __init__(self, bucket: str, options: Mapping[str, Any]) -> None:
        try:
            config = {
                "max_pool_connections": 4 * MAX_REQUESTS,
                "read_timeout": 3 * timeout(),
                **(options.get("config_kwargs") or {}),
                "retries": {"total_max_attempts": 1},
            }
            fixed = {**NO_CACHES, "config_kwargs": config, "cache_regions": False}
            self._bucket, self._s3fs = bucket, S3FileSystem(**{**options, **fixed})
            self._s3fs.retries = 1
            self._s3fs.s3.meta.events.register("before-parse.s3.ListObjectsV2", _keep_xml)
        except (ProfileNotFound, PartialCredentialsError) as error:
            raise UsageError(
                f"Wrong credentials for s3://{bucket}: {reason_of(error)}; check the AWS settings "
                "and the storage options."
            ) from error
        except (AttributeError, TypeError, ValueError) as error:
            is_endpoint = "Invalid endpoint" in str(error)
            fix = "start it with https:// or http://" if is_endpoint else "use those of s3fs"
            raise UsageError(
                f"Wrong storage options for s3://{bucket}: {reason_of(error)}; {fix}."
            ) from error
        self._store: S3Store | None = None
        self._connecting = threading.Lock()
        # Settings that obstore is not given, and that a read needs.
        self._needs_s3fs = (
            is_directory_bucket(f"s3://{bucket}")
            or {"proxies", "signature_version", "client_cert"} & config.keys()
            or set(config.get("s3") or ()) - {"addressing_style"}
            or "SSECustomerKey" in self._s3fs.s3_additional_kwargs
        )

    def call(self, method: str, **parameters: Any) -> Any:
        try:
            return self._s3fs.call_s3(method, self._s3fs.req_kw, Bucket=self._bucket, **parameters)
        except NoCredentialsError as error:
            raise _StaleCredentialsError(
                "no AWS credentials were found; set them, or the storage option anon=true"
            ) from error
        except ParamValidationError as error:
            raise SourceError("not a valid S3 bucket and key") from error
        except OSError as error:
            if not isinstance(cause := error.__cause__, ClientError):
                raise
            status = cause.response["ResponseMetadata"]["HTTPStatusCode"]
            fault = cause.response["Error"]
            raise _error(status, fault.get("Code") or "", fault.get("Message") or "") from cause

    def head(self, key: str) -> Status:
        if store := self._store_for(key):
            details = _translated(lambda: store.head(key))
            return Status(details["size"], _token(details["e_tag"]))
        reply = self.call("head_object", Key=key)
        return Status(reply["ContentLength"], _token(reply["ETag"]))

    def get(self, key: str, start: int, stop: int | None, limited: bool) -> FileContent:
        check = check_size if limited else lambda size, token: extend_timeout(size)
        if store := self._store_for(key):
            part: Any = {"range": (start, stop) if stop else {"offset": start}}
            got = _translated(lambda: store.get(key, options=part if start or stop else None))
            first, last = got.range
            check(last - first, token := _token(got.meta["e_tag"]))
            return FileContent(_translated(got.bytes).to_bytes(), token)
        wanted = {"Range": range_header(start, stop)} if start or stop else {}
        reply = self.call("get_object", Key=key, **wanted)
        try:
            check(reply["ContentLength"], token := _token(reply["ETag"]))
            return FileContent(sync(self._s3fs.loop, reply["Body"].read), token)
        finally:
            self._s3fs.loop.call_soon_threadsafe(reply["Body"].close)

    def _store_for(self, key: str) -> S3Store | None:
        if self._needs_s3fs or _ODD_KEY.search(key):
            return None
        if self._store is None:
            # One thread connects for all, but the others do not wait on a request that hangs.
            locked = self._connecting.acquire(timeout=timeout() / 4)
            try:
                self._store = self._store or self._connect_obstore()
            finally:
                if locked:
                    self._connecting.release()
        return self._store

    def _connect_obstore(self) -> S3Store:
        client, loop = self._s3fs.s3, self._s3fs.loop
        endpoint, region = client.meta.endpoint_url.rstrip("/"), self._region()
        style = (client.meta.config.s3 or {}).get("addressing_style")
        on_aws = _AWS_ENDPOINT.fullmatch(endpoint)
        endpoint = f"https://s3.{region}.amazonaws.com" if on_aws else endpoint
        if style == "virtual" or (on_aws and style != "path" and "." not in self._bucket):
            endpoint = endpoint.replace("://", f"://{self._bucket}.")
        else:
            endpoint += f"/{self._bucket}"
        trusted = self._s3fs.session.get_config_variable("ca_bundle")
        verify = self._s3fs.client_kwargs.get("verify", trusted)
        tls: Any = {"allow_invalid_certificates": verify is False}
        if verify and verify is not True:
            tls["root_certificate"] = Path(verify).read_bytes()
        credentials = client._get_credentials()  # a client has no public way to give its own

        def lease() -> Any:
            frozen = sync(loop, credentials.get_frozen_credentials)
            return {
                "access_key_id": frozen.access_key,
                "secret_access_key": frozen.secret_key,
                "token": frozen.token,
                "expires_at": datetime.now(UTC) + _CREDENTIAL_LEASE,
            }

        return S3Store(
            self._bucket,
            config={"aws_endpoint_url_s3": endpoint},  # this name outranks obstore's variables
            virtual_hosted_style_request=True,  # the endpoint names the bucket already
            region=region,
            request_payer=bool(self._s3fs.req_kw),
            skip_signature=credentials is None,
            credential_provider=None if credentials is None else lease,
            retry_config={"max_retries": 0},
            client_options=tls
            | {
                "allow_http": endpoint.startswith("http://"),
                "timeout": timedelta(days=1),
                "read_timeout": timedelta(seconds=3 * timeout()),
            },
        )

    def _region(self) -> str:
        """obstore follows no redirect. S3 names a bucket's region even when it denies access."""
        try:
            reply = self.call("head_bucket")
        except (PermissionError, FileNotFoundError) as error:
            if not isinstance(error.__cause__, ClientError):
                raise
            reply = error.__cause__.response
        named = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
        return str(named or self._s3fs.s3.meta.region_name.replace("aws-global", "us-east-1"))


def _key(location: str) -> str:
    return location.partition("://")[2].partition("/")[2]


def _token(etag: str | None) -> str:
    return (etag or "").strip('"')


def _error(status: int, code: str, message: str) -> Exception:
    """S3's refusal, with its code. The reply to a HEAD has no body, so only a status."""
    code = "" if code.isdecimal() else code
    text = f"{message.rstrip('.')} ({code or status})"
    if code == "InvalidObjectState":
        return ArchivedError(f"it is archived ({code}); restore it, or exclude it")
    if code in _STALE_CODES or (status in (400, 403) and not code):
        denial = "the AWS credentials have expired or are wrong"
        return _StaleCredentialsError(f"{denial} ({code})" if code else f"{text}, or {denial}")
    if status in (429, 503):
        return ThrottledError(text)
    # 409 is a conditional PUT that met another: it is to be sent again.
    if status == 409 or (status >= 500 and status != 501) or code == "RequestTimeout":
        return OSError(text)
    kinds = {404: FileNotFoundError, 412: FileExistsError, 416: _PastTheEndError}
    return kinds.get(status, PermissionError)(text)


def _translated(request: Callable[[], Answer]) -> Answer:
    """obstore's errors are text of many lines, with the URL, the status and S3's reply."""
    try:
        return request()
    except (BaseError, FileNotFoundError) as error:
        text = str(error).partition("\n\nDebug source")[0]
        if not (reply := re.search(r"status code: (\d+) ([^:]*)", text)):
            raise OSError(text.rpartition(" - ")[2]) from error
        fields = dict(re.findall(r"<(Code|Message)>([^<]*)<", text))
        code, message = fields.get("Code", ""), fields.get("Message") or reply[2]
        raise _error(int(reply[1]), code, message) from error


def _keep_xml(response_dict: Any, customized_response_dict: Any, **_: Any) -> None:
    """Keep a listing from botocore, whose parser takes 20 times as long as `_parse_page`."""
    if response_dict["status_code"] == 200:
        customized_response_dict["Xml"] = response_dict["body"]
        response_dict["body"] = b"<ListBucketResult/>"


def _parse_page(xml: bytes, prefix_length: int) -> Page:
    result = ElementTree.fromstring(xml)
    space = result.tag.removesuffix("ListBucketResult")
    is_last = result.findtext(space + "IsTruncated") == "false"
    cursor = None if is_last else result.findtext(space + "NextContinuationToken")
    if not (is_last or cursor):
        raise OSError("the server's reply is not a whole listing")
    decode = unquote_plus if result.findtext(space + "EncodingType") == "url" else str
    key, size, etag, modified = (space + tag for tag in ("Key", "Size", "ETag", "LastModified"))
    files = [
        FileInfo(
            decode(item.findtext(key, ""))[prefix_length:],
            int(item.findtext(size, "")),
            _token(item.findtext(etag)),
            datetime.fromisoformat(item.findtext(modified, "")).timestamp(),
        )
        for item in result.findall(space + "Contents")
    ]
    prefixes = result.findall(f"{space}CommonPrefixes/{space}Prefix")
    return Page(files, [decode(item.text or "")[prefix_length:] for item in prefixes], cursor)
