"""Small sources for the tests of listing and reading."""

import os
import threading
from collections import Counter
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from cbir_dist.images.listing import list_folder
from cbir_dist.images.reading import read_files
from cbir_dist.locations import join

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


def list_all(root, share=1000, **options):
    """A whole listing, made as workers make it: `share` folders a call, the last ones first."""
    found = SimpleNamespace(files={}, unproven={}, mounts=set(), ignored=Counter(), calls=0)
    waiting = [b""]
    while waiting:
        prefixes, waiting = waiting[-share:], waiting[:-share]
        listing = list_folder(str(root), prefixes, **options)
        for row in listing.files.to_pylist():
            assert os.fsdecode(row["path"]) not in found.files, "listed twice"
            found.files[os.fsdecode(row["path"])] = (row["size"], row["token"])
        found.unproven |= listing.unproven
        found.mounts.update(listing.mounts)
        found.ignored += listing.ignored
        found.calls += 1
        waiting += listing.remaining
    return found


def assert_lists_and_reads(root, names, options=None):
    """Exactly these are listed, and each reads back its name, with the listing's token."""
    found = list_all(root, storage_options=options)
    assert (sorted(found.files), found.unproven) == (sorted(names), {})
    for name in names:  # one at a time, so that S3 reads take the direct route where they can
        size, token = found.files[name]
        [content] = read_files([join(str(root), name)], [size], options)
        assert (content.data, len(content.data), content.token) == (os.fsencode(name), size, token)


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def web_server(folder, handler=Files):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
