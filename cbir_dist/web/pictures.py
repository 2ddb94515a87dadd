"""JPEGs of indexed images, and a cache of them that is bounded in bytes."""

import hashlib
import threading
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

from cbir_dist.api.results import Hit
from cbir_dist.attributes.thumbnail import SIDE
from cbir_dist.display.thumbnails import jpeg_of_file
from cbir_dist.errors import CbirError, DamagedIndexError
from cbir_dist.storage.files import read_statuses
from cbir_dist.storage.protocol import Status
from cbir_dist.store.image_reader import ImageReader
from cbir_dist.store.thumbnail_reader import ThumbnailReader
from cbir_dist.web.image_ids import GoneError

CACHE_BYTES = 128_000_000
#: What an entry costs besides its JPEG, roughly.
_ENTRY_BYTES = 600
#: A stored thumbnail is good enough for a picture of up to this side.
_SMALL = 2 * SIDE


class _Entry(NamedTuple):
    jpeg: bytes
    #: The file's status when its hash was last checked. A member of a shard has none.
    status: Status | None


class Pictures:
    """Saves decoding a file again, and reading it again while its status stays the same."""

    def __init__(self, budget: int = CACHE_BYTES) -> None:
        self._budget, self._lock = budget, threading.Lock()
        #: The most recently used last.
        self._entries: OrderedDict[tuple[str, str, int], _Entry] = OrderedDict()
        self.size = self.hits = self.misses = 0

    def jpeg(self, hit: Hit, side: int, reader: ImageReader, checked: bool = True) -> bytes:
        """A JPEG of exactly the bytes that were indexed.

        If `checked`, the file must still have them. Otherwise a stored thumbnail will do.
        """
        if not checked and side <= _SMALL and (stored := _stored(hit, reader)):
            return stored
        try:
            return self._of_file(hit, side, reader)
        except CbirError:
            if checked or (stored := _stored(hit, reader)) is None:
                raise
            return stored

    def _of_file(self, hit: Hit, side: int, reader: ImageReader) -> bytes:
        key = hit.path, hit.sha256, side
        [found] = read_statuses([hit.path], reader.storage_options)
        status = found if isinstance(found, Status) and found.token else None
        cached = self._entries.get(key)
        if cached and status and cached.status == status:
            jpeg = cached.jpeg
        else:
            data = reader.read(hit.path)
            if hashlib.sha256(data).hexdigest() != hit.sha256:
                raise GoneError("The file has changed since it was indexed; run `cbir update`.")
            known = cached.jpeg if cached else _stored(hit, reader) if side <= _SMALL else None
            jpeg = known or jpeg_of_file(data, side)
        with self._lock:
            self.hits += cached is not None
            self.misses += cached is None
            if self._entries.pop(key, None) is None:
                self.size += len(jpeg) + _ENTRY_BYTES
            self._entries[key] = _Entry(jpeg, status)
            while self.size > self._budget:
                self.size -= len(self._entries.popitem(last=False)[1].jpeg) + _ENTRY_BYTES
        return jpeg


def _stored(hit: Hit, reader: ImageReader) -> bytes | None:
    if isinstance(reader, ThumbnailReader):
        with suppress(DamagedIndexError):  # the original may still serve
            return reader.thumbnail(hit.id)
    return None
