"""A real S3 server on loopback, fresh buckets in it, and a proxy that slows or breaks requests."""

import asyncio
import os
import re
import secrets
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

KEY, SECRET, REGION = "testtest", "testtest123", "us-east-1"


def free_port():
    """Below the ports that the system hands out, so that no other test is given it meanwhile."""
    while True:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", 10_000 + secrets.randbelow(22_000)))
            return probe.getsockname()[1]


@dataclass(frozen=True)
class Server:
    endpoint: str
    kind: str  # "minio" or "moto"


@contextmanager
def running_server():
    """MinIO if `minio` is on PATH, else moto."""
    port = free_port()
    environment = os.environ | {
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    with tempfile.TemporaryDirectory() as folder:
        if shutil.which("minio"):
            kind, health = "minio", "/minio/health/cluster"
            command = ["minio", "server", folder, "--quiet", "--address", f"127.0.0.1:{port}"]
        else:
            kind, health = "moto", "/moto-api/"
            command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        server = Server(f"http://127.0.0.1:{port}", kind)
        process = subprocess.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            _wait_for(server.endpoint + health, process)
            yield server
        finally:
            process.kill()
            process.wait()


def _wait_for(url, process):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 180
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), direct.open(url, timeout=30):
            return
        time.sleep(0.05)
    raise RuntimeError(f"{process.args} did not start")


@cache
def _client(endpoint):
    import botocore.session

    return botocore.session.Session().create_client(
        "s3", REGION, endpoint_url=endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
    )


@dataclass(frozen=True)
class Bucket:
    """`options` and `environment` lead to `endpoint`; the methods go straight to the server."""

    server: Server
    name: str
    endpoint: str

    @property
    def url(self):
        return f"s3://{self.name}"

    @property
    def options(self):
        return {"key": KEY, "secret": SECRET, "endpoint_url": self.endpoint}

    @property
    def environment(self):
        return {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @property
    def client(self):
        return _client(self.server.endpoint)

    def through(self, proxy):
        """The same bucket, reached by way of a proxy."""
        return replace(self, endpoint=proxy.endpoint)

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name, Prefix=prefix
        )
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def upload(self, folder, prefix=""):
        def put(file):
            self.put(Path(prefix, file.relative_to(folder)).as_posix(), file.read_bytes())

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(put, filter(Path.is_file, Path(folder).rglob("*"))))


def new_bucket(server, suffix=""):
    """An empty bucket that lasts as long as the server."""
    bucket = Bucket(server, f"test-{uuid.uuid4().hex[:12]}{suffix}", server.endpoint)
    bucket.client.create_bucket(Bucket=bucket.name)
    return bucket


class Proxy:
    """Stands before an HTTP server. Its attributes may be changed while it runs.

    `delay` is the seconds added to each request. `requests` records (method, path), the path
    decoded and with its query. `rule(method, path)` returns None to forward the request, a status
    or (status, S3's code) to answer so, "reset", "hang", "drop" to forward it and lose the reply,
    or a function that edits the reply's body. `head` is the latest request's header.
    """

    def __init__(self, upstream, delay, rule):
        self.delay, self.rule, self.requests = delay, rule, []
        self.endpoint = self.head = None
        self._upstream = urlsplit(upstream)

    async def serve(self, started):
        self.stop = asyncio.Event()
        server = await asyncio.start_server(self._connection, "127.0.0.1", 0, backlog=1024)
        self.endpoint = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        started.set()
        await self.stop.wait()
        server.close()

    async def _connection(self, reader, writer):
        upstream = None
        try:
            while True:
                method, path, request = await _read_request(reader, writer)
                self.requests.append((method, path))
                self.head = request.partition(b"\r\n\r\n")[0]
                fault = self.rule(method, path) if self.rule else None
                if self.delay:
                    await asyncio.sleep(self.delay)
                if isinstance(fault, int | tuple):
                    writer.write(_error_reply(fault, method))
                    continue
                if fault == "hang":
                    await reader.read()
                if fault in ("hang", "reset"):
                    return _reset(writer)
                upstream = upstream or await asyncio.open_connection(
                    self._upstream.hostname, self._upstream.port
                )
                upstream[1].write(request)
                head = await upstream[0].readuntil(b"\r\n\r\n")
                body = b"" if method == "HEAD" else await _read_body(upstream[0], head)
                if fault == "drop":
                    return _reset(writer)
                writer.write(head + (fault(body) if callable(fault) else body))
                if re.search(rb"(?i)^HTTP/1\.0|\nconnection: close", head):
                    return await writer.drain()
        except (OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            pass
        finally:
            writer.close()
            if upstream:
                upstream[1].close()


async def _read_request(reader, writer):
    head = await reader.readuntil(b"\r\n\r\n")
    head, expects = re.subn(rb"(?i)expect: 100-continue\r\n", b"", head)
    if expects:
        writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    method, path, _ = head.decode("latin-1").split(" ", 2)
    return method, unquote(path), head + await _read_body(reader, head)


async def _read_body(reader, head):
    if length := re.search(rb"(?i)\ncontent-length: *(\d+)", head):
        return await reader.readexactly(int(length[1]))
    body = b""
    if re.search(rb"(?i)\ntransfer-encoding: *chunked", head):
        size = None
        while size != 0:
            line = await reader.readline()
            size = int(line, 16)
            body += line + await reader.readexactly(size + 2)
    return body


def _error_reply(fault, method):
    usual = {403: "AccessDenied", 503: "SlowDown"}.get(fault, "InternalError")
    status, code = fault if isinstance(fault, tuple) else (fault, usual)
    body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
    head = f"HTTP/1.1 {status} {code}\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head if method == "HEAD" else head + body).encode()


def _reset(writer):
    linger = struct.pack("ii", 1, 0)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    writer.transport.abort()


@contextmanager
def running_proxy(upstream, delay=0.0, rule=None):
    """A `Proxy` before the endpoint `upstream`, served by a thread of this process."""
    proxy, started = Proxy(upstream, delay, rule), threading.Event()
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()

    def serve():
        with runner:
            runner.run(proxy.serve(started))

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    started.wait()
    try:
        yield proxy
    finally:
        loop.call_soon_threadsafe(proxy.stop.set)
        thread.join()


@pytest.fixture(scope="session")
def s3_server():
    with running_server() as server:
        yield server


@pytest.fixture
def bucket(s3_server):
    return new_bucket(s3_server)


@pytest.fixture
def proxy(s3_server):
    """Use with `bucket.through(proxy)`."""
    with running_proxy(s3_server.endpoint) as proxy:
        yield proxy
