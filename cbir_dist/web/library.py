"""An index as the server sees it: always its latest snapshot, with ids that outlive one."""

import hashlib
import re
import threading
import time
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from cbir_dist.api.index import Index
from cbir_dist.api.results import Hit
from cbir_dist.cluster import Cluster
from cbir_dist.display.text import split_path, visible
from cbir_dist.display.thumbnails import data_url, jpeg_of_file
from cbir_dist.errors import CbirError, SnapshotExpiredError, UsageError
from cbir_dist.storage.files import read_file
from cbir_dist.store import Store, View
from cbir_dist.store.view import live_starts

Record = dict[str, Any]

#: A snapshot, a row of it, and the start of the image's hash. Rows alone are reused, by the
#: next snapshot and by another index at the same place.
_ID = re.compile(r"([0-9]{1,10})-([0-9]{1,15})-([0-9a-f]{16})")
_FRESH_SECONDS = 1.0


class GoneError(CbirError):
    """An id was well formed, but what it named is no longer there."""


class Edition:
    """One snapshot. A request keeps to one, so its answer never mixes two."""

    def __init__(self, view: View, cluster: Cluster) -> None:
        self.view, self.index = view, Index(view, cluster)
        self.number = view.snapshot.number
        self.info = self.index.info()  # now, as it reads storage, which may be down later

    @cached_property
    def skipped(self) -> list[Record]:
        return [row | _names(row["path"]) for row in self.index.skipped()]

    def id_of(self, hit: Hit) -> str:
        return f"{self.number}-{hit.id}-{hit.sha256[:16]}"

    def record(self, hit: Hit) -> Record:
        facts = {name: getattr(hit, name) for name in ("width", "height", "size", "taken")}
        return {"id": self.id_of(hit), **_names(hit.path), **facts, "metadata": hit.metadata}

    def records(self, rows: Iterable[int]) -> list[Record]:
        return list(map(self.record, self.index.find(list(rows))))

    def sample(self, count: int, seed: int) -> list[Record]:
        """Distinct images, each as likely as any other."""
        partitions, total = self.view.partitions, self.view.images
        starts = live_starts(partitions)
        chosen = np.random.default_rng(seed).choice(total, min(count, total), replace=False)
        owners = np.searchsorted(starts, chosen, side="right") - 1
        return self.records(
            partitions[owner].first_id + np.flatnonzero(partitions[owner].live)[offset]
            for owner, offset in zip(owners, chosen - starts[owners], strict=True)
        )


class Library:
    """Safe to call from threads."""

    def __init__(self, store: Store, cluster: Cluster, using: str | None = None) -> None:
        self._store, self._cluster, self._using = store, cluster, using
        self._latest, self._checked = self._open(None), time.monotonic()
        self._checking = threading.Lock()
        self._earlier = lru_cache(4)(self._open)
        #: Why the last look for a newer snapshot failed.
        self._warning: str | None = None

    def _open(self, number: int | None) -> Edition:
        return Edition(View.open(self._store, number, self._using), self._cluster)

    def latest(self) -> Edition:
        """While one thread looks for a newer snapshot, or storage is down, the last one answers."""
        if time.monotonic() - self._checked > _FRESH_SECONDS and self._checking.acquire(False):
            try:
                if not self._latest.view.is_latest():
                    self._latest = self._open(None)
                    self._earlier.cache_clear()
                self._warning = None
            except CbirError as error:
                self._warning = visible(str(error))
            finally:
                self._checked = time.monotonic()
                self._checking.release()
        return self._latest

    def info(self) -> Record:
        return self.latest().info | {"warning": self._warning}

    def search(
        self, query: str | bytes, k: int, like: Sequence[str], unlike: Sequence[str]
    ) -> Record:
        """By an image's id or by a file's bytes."""
        edition = self.latest()
        liked, unliked = ([self._follow(i, edition) for i in ids] for ids in (like, unlike))
        image = self._follow(query, edition) if isinstance(query, str) else query
        hits = edition.index.query(image, k, like=liked, unlike=unliked, exclude_self=True)
        return {
            "snapshot": edition.number,
            "query": (
                edition.record(image)
                if isinstance(image, Hit)
                else {"preview": data_url(jpeg_of_file(image, 560))}
            ),
            "like": list(map(edition.record, liked)),
            "unlike": list(map(edition.record, unliked)),
            "hits": [
                edition.record(hit) | {"rank": hit.rank, "distance": hit.distance} for hit in hits
            ],
        }

    def picture(self, image_id: str, side: int) -> bytes:
        """A JPEG of exactly the bytes that were indexed, whatever has taken their place since."""
        hit = self._resolve(image_id)
        data = read_file(hit.path, self._store.storage_options)
        if hashlib.sha256(data).hexdigest() != hit.sha256:
            raise GoneError("The file has changed since it was indexed; run `cbir update`.")
        return jpeg_of_file(data, side)

    def _resolve(self, image_id: str) -> Hit:
        """The image as its own snapshot recorded it."""
        match = _ID.fullmatch(image_id)
        if match is None:
            raise UsageError("That is not an image id; take one from an answer of this server.")
        number, latest = int(match[1]), self._latest
        gone = GoneError("That image is no longer in the index; search again.")
        try:
            edition = latest if number == latest.number else self._earlier(number)
            hit = edition.index.find(int(match[2]))[0]
        except (UsageError, SnapshotExpiredError) as error:
            raise gone from error
        if not hit.sha256.startswith(match[3]):
            raise gone
        return hit

    def _follow(self, image_id: str, edition: Edition) -> Hit:
        """The same bytes at the same path in `edition`."""
        earlier = self._resolve(image_id)
        if edition.id_of(earlier) == image_id:
            return earlier
        gone = GoneError(f"{earlier.path} has changed or left the index; search again.")
        try:
            hit = edition.index.find(earlier.path)[0]
        except UsageError as error:
            raise gone from error
        if hit.sha256 != earlier.sha256:
            raise gone
        return hit


def _names(path: str) -> Record:
    """`path` can be opened, and the other two can be shown."""
    folder, name = split_path(visible(path))
    return {"path": path, "folder": folder, "name": name}
