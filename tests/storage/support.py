"""Small sources for the tests of listing and reading."""

import os
import ssl
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from cbir_dist.locations import join
from cbir_dist.sources.folder import list_folder
from cbir_dist.storage.files import read_files

ODD_NAMES = [
    *("a[1].jpg", "a1.jpg", "*.jpg", "100%.jpg", "%41.jpg", "#1.jpg", "what?.jpg", "a+b c.jpg"),
    *("new\nline.jpg", "bell\a.jpg", " é 写真 😀.JPG", "a&b<c>.jpg", "[x] #/y?%2F/~z.png"),
    "x?versionId=1.jpg",
]


def write(root, names):
    """Files that hold their own names."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(name))


def read(location, options=None, size=None):
    [outcome] = read_files([str(location)], [size], options)
    return outcome


def list_all(root, share=1000, **options):
    """A whole listing, made as workers make it: `share` folders a call, the last ones first."""
    found = SimpleNamespace(files={}, unlisted={}, mounts=set(), ignored=Counter(), calls=0)
    waiting, parts = [b""], []
    while waiting or parts:
        if parts:
            listing = list_folder(str(root), **parts.pop(), **options)
        else:
            prefixes, waiting = waiting[-share:], waiting[:-share]
            listing = list_folder(str(root), prefixes, **options)
        parts += [{"key_ranges": [names]} for names in listing.key_ranges]
        parts += [{"unexamined": batch} for batch in listing.unexamined]
        for row in listing.files.to_pylist():
            assert os.fsdecode(row["path"]) not in found.files, "listed twice"
            found.files[os.fsdecode(row["path"])] = (row["size"], row["token"])
        found.unlisted |= listing.unlisted
        found.mounts.update(listing.mounts)
        found.ignored += listing.ignored
        found.calls += 1
        waiting += listing.remaining
    return found


def assert_lists_and_reads(root, names, options=None):
    """Exactly these are listed, and each reads back its name, with the listing's token."""
    found = list_all(root, storage_options=options)
    assert (sorted(found.files), found.unlisted) == (sorted(names), {})
    for name in names:
        size, token = found.files[name]
        [content] = read_files([join(str(root), name)], [size], options)
        assert (content.data, len(content.data), content.token) == (os.fsencode(name), size, token)


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def web_server(folder, handler=Files, certificate=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        if certificate:
            server.socket = _self_signed(certificate).wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _self_signed(key):
    """Writes the key, and beside it the certificate with the further extension .crt."""
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(
        [*command.split(), "-keyout", key, "-out", f"{key}.crt"], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{key}.crt", key)
    return context


@contextmanager
def hung_mount(point):
    """A real FUSE mount with no server behind it."""
    try:
        device = os.open("/dev/fuse", os.O_RDWR)
    except OSError:
        pytest.skip("mounting is not permitted")
    options = f"fd={device},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
    command = ["mount", "-i", "-c", "-t", "fuse", "-o", options, "hung", point]
    mounted = not subprocess.run(command, pass_fds=[device], capture_output=True).returncode
    try:
        yield point if mounted else pytest.skip("mounting is not permitted")
    finally:
        os.close(device)  # every waiting call now fails
        subprocess.run(["umount", "-i", "-c", "--lazy", point], check=mounted)
