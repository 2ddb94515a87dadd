"""The server's view of an index: its latest snapshot, and image ids that survive an update."""

import hashlib
import re
import threading
import time
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from cbir_dist.api.index import Index, open_index, view_of
from cbir_dist.api.results import Hit
from cbir_dist.display.text import split_path, visible
from cbir_dist.display.thumbnails import data_url, jpeg_of_file
from cbir_dist.errors import CbirError, SnapshotExpiredError, UsageError
from cbir_dist.locations import PathLike
from cbir_dist.store.view import live_starts

Record = dict[str, Any]

#: An image id: a snapshot's number, a row, and the start of the image's hash. A row number alone
#: would name another image in the next snapshot, or in a new index at the same location.
_ID = re.compile(r"([0-9]{1,10})-([0-9]{1,15})-([0-9a-f]{16})")
_FRESH_SECONDS = 1.0


class GoneError(CbirError):
    """An id was well formed, but what it named is no longer there."""


class OpenSnapshot:
    """One snapshot. A request keeps to one, so its answer never mixes two."""

    def __init__(self, index: Index) -> None:
        self.index, self.number, self.view = index, index.snapshot, view_of(index)
        self.info = index.info()  # read now, as storage may be down later

    @cached_property
    def skipped(self) -> list[Record]:
        """The bad files, then those that could not be read."""
        failed = [row | {"reason": f"not read: {row['reason']}"} for row in self.index.failed()]
        return [row | _names(row["path"]) for row in self.index.skipped() + failed]

    def id_of(self, hit: Hit) -> str:
        return f"{self.number}-{hit.id}-{hit.sha256[:16]}"

    def record(self, hit: Hit) -> Record:
        fields = {name: getattr(hit, name) for name in ("width", "height", "size", "taken")}
        return {"id": self.id_of(hit), **_names(hit.path), **fields, "metadata": hit.metadata}

    def records(self, rows: Iterable[int]) -> list[Record]:
        return list(map(self.record, self.index.find(list(rows))))

    def sample(self, count: int, seed: int) -> list[Record]:
        """A uniform random sample of the images, without replacement."""
        partitions, total = self.view.partitions, self.view.images
        starts = live_starts(partitions)
        chosen = np.random.default_rng(seed).choice(total, min(count, total), replace=False)
        owners = np.searchsorted(starts, chosen, side="right") - 1
        return self.records(
            partitions[owner].first_id + np.flatnonzero(partitions[owner].live)[offset]
            for owner, offset in zip(owners, chosen - starts[owners], strict=True)
        )


class IndexService:
    """Answers the API's requests, from any thread. `options` are those of `open_index`."""

    def __init__(self, location: PathLike, **options: Any) -> None:
        self._open_index = partial(open_index, location, **options)
        self._latest, self._checked = self._open(None), time.monotonic()
        self._checking = threading.Lock()
        self._earlier = lru_cache(4)(self._open)
        #: Why the last look for a newer snapshot failed.
        self._warning: str | None = None

    def _open(self, number: int | None) -> OpenSnapshot:
        return OpenSnapshot(self._open_index(snapshot=number))

    def latest(self) -> OpenSnapshot:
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
        self,
        query: str | bytes | None,
        text: str | None,
        k: int,
        like: Sequence[str],
        unlike: Sequence[str],
    ) -> Record:
        """Search by an image's id or a file's bytes, by words, or by both."""
        snapshot = self.latest()
        liked, unliked = ([self._follow(i, snapshot) for i in ids] for ids in (like, unlike))
        image = self._follow(query, snapshot) if isinstance(query, str) else query
        hits = snapshot.index.query(
            image, k, text=text, like=liked, unlike=unliked, exclude_self=True
        )
        shown = snapshot.record(image) if isinstance(image, Hit) else None
        if isinstance(image, bytes):
            shown = {"preview": data_url(jpeg_of_file(image, 560))}
        return {
            "snapshot": snapshot.number,
            "query": shown,
            "text": text,
            "like": list(map(snapshot.record, liked)),
            "unlike": list(map(snapshot.record, unliked)),
            "hits": [
                snapshot.record(hit) | {"rank": hit.rank, "distance": hit.distance} for hit in hits
            ],
        }

    def picture(self, image_id: str, side: int) -> bytes:
        """A JPEG of exactly the bytes that were indexed, whatever has taken their place since."""
        hit = self._resolve(image_id)
        data = self._latest.index.read(hit)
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
            snapshot = latest if number == latest.number else self._earlier(number)
            hit = snapshot.index.find(int(match[2]))[0]
        except (UsageError, SnapshotExpiredError) as error:
            raise gone from error
        if not hit.sha256.startswith(match[3]):
            raise gone
        return hit

    def _follow(self, image_id: str, snapshot: OpenSnapshot) -> Hit:
        """The image that an id of any snapshot names, as `snapshot` has it, if it is unchanged."""
        earlier = self._resolve(image_id)
        if snapshot.id_of(earlier) == image_id:
            return earlier
        gone = GoneError(f"{earlier.path} has changed or left the index; search again.")
        try:
            hit = snapshot.index.find(earlier.path)[0]
        except UsageError as error:
            raise gone from error
        if hit.sha256 != earlier.sha256:
            raise gone
        return hit


def _names(path: str) -> Record:
    """The exact path, and its folder and name escaped for display."""
    folder, name = split_path(visible(path))
    return {"path": path, "folder": folder, "name": name}
