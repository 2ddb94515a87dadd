"""The server's view of an index: its latest snapshot, and the images in it."""

import threading
import time
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from cbir_dist.api.index import Index, open_index, view_of
from cbir_dist.api.results import Hit
from cbir_dist.display.text import short_folders, split_path, visible
from cbir_dist.errors import CbirError
from cbir_dist.locations import PathLike
from cbir_dist.store.failures import read_failures
from cbir_dist.store.view import live_starts
from cbir_dist.web.image_ids import GoneError, ImageIds, has_moved
from cbir_dist.web.json_filter import checked_columns, filterable_types, sql_of
from cbir_dist.web.pictures import Pictures

Record = dict[str, Any]

_FRESH_SECONDS = 1.0


class OpenSnapshot:
    """One snapshot. A request keeps to one, so its answer never mixes two."""

    def __init__(self, index: Index) -> None:
        self.index, self.view, self.ids = index, view_of(index), ImageIds(index)
        #: Part of every answer. A rebuilt index may have the same number, but not the same run.
        self.version: Record = {"snapshot": index.snapshot, "run": self.view.snapshot.run}
        failed = len(read_failures(self.view.store, self.view.snapshot.failures))
        # Read now, as storage may be down later.
        self.info: Record = {**index.info(), **self.version, "failed": failed}

    @cached_property
    def skipped(self) -> list[Record]:
        """The bad files, then those that could not be read."""
        failed = [row | {"reason": f"not read: {row['reason']}"} for row in self.index.failed()]
        return [row | _names(row["path"]) for row in self.index.skipped() + failed]

    def record(self, hit: Hit) -> Record:
        fields = {name: getattr(hit, name) for name in ("width", "height", "size", "taken")}
        return {"id": self.ids.of(hit), **_names(hit.path), **fields, "metadata": hit.metadata}

    def records(self, hits: Sequence[Hit], among: Iterable[str] = ()) -> list[Record]:
        """Each has a short form of its folder, unlike those of the other hits and of `among`."""
        short = short_folders([*among, *(hit.path for hit in hits)])
        return [self.record(hit) | {"short_folder": visible(short[hit.path])} for hit in hits]

    def sample(self, count: int, seed: int) -> list[Record]:
        """A uniform random sample of the images, without replacement."""
        partitions, total = self.view.partitions, self.view.images
        starts = live_starts(partitions)
        chosen = np.random.default_rng(seed).choice(total, min(count, total), replace=False)
        owners = np.searchsorted(starts, chosen, side="right") - 1
        rows = [
            partitions[owner].first_id + np.flatnonzero(partitions[owner].live)[offset]
            for owner, offset in zip(owners, chosen - starts[owners], strict=True)
        ]
        return self.records(self.index.find(rows))


class IndexService:
    """Answers the API's requests, from any thread. `options` are those of `open_index`."""

    def __init__(self, location: PathLike, filterable: Iterable[str] = (), **options: Any) -> None:
        self._open_index = partial(open_index, location, **options)
        self.current, self._checked = OpenSnapshot(self._open_index()), time.monotonic()
        self._checking = threading.Lock()
        self._filterable = checked_columns(filterable, self.current.info["metadata"])
        self.pictures = Pictures()
        #: Why the last look for a newer snapshot failed.
        self.warning: str | None = None

    def latest(self) -> OpenSnapshot:
        """While one thread looks for a newer snapshot, or storage is down, the last one answers."""
        if time.monotonic() - self._checked > _FRESH_SECONDS and self._checking.acquire(False):
            try:
                if not self.current.view.is_latest():
                    self.current = OpenSnapshot(self._open_index())
                self.warning = None
            except CbirError as error:
                self.warning = visible(str(error))
            finally:
                self._checked = time.monotonic()
                self._checking.release()
        return self.current

    def info(self) -> Record:
        snapshot = self.latest()
        return snapshot.info | {"warning": self.warning, "filterable": self._types(snapshot)}

    def where(self, snapshot: OpenSnapshot, json_filter: str) -> str | None:
        return sql_of(json_filter, self._types(snapshot))

    def picture(self, image_id: str, side: int, checked: bool) -> bytes:
        snapshot = self.latest()
        hit = snapshot.ids.find(image_id)
        if has_moved(image_id, hit):  # a copy's picture would hide that this file is gone
            raise GoneError("That file has left the index; search again.")
        return self.pictures.jpeg(hit, side, snapshot.view.reader, checked)

    def _types(self, snapshot: OpenSnapshot) -> dict[str, str]:
        return filterable_types(self._filterable, snapshot.info["metadata"])


def _names(path: str) -> Record:
    """The exact path, and its folder and name escaped for display."""
    folder, name = split_path(visible(path))
    return {"path": path, "folder": folder, "name": name}
