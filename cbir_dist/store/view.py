"""Reading one snapshot, partition by partition."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Array, Mask
from cbir_dist.descriptors import Assets, Descriptor, Model, descriptor_from_spec
from cbir_dist.errors import DamagedIndexError
from cbir_dist.locations import join
from cbir_dist.metrics import Block, Metric, metric_from_spec
from cbir_dist.store import history
from cbir_dist.store.models import read_model
from cbir_dist.store.records import Segment, Snapshot, Source
from cbir_dist.store.segments import ROWS
from cbir_dist.store.store import Store

#: What readers see of an image. `path` is absolute; `id` names the row within its snapshot.
IMAGES = pa.schema(
    [("id", pa.int64())]
    + [ROWS.field(n) for n in ("path", "size", "width", "height", "taken", "sha256", "metadata")]
)


@contextmanager
def _reading(store: Store, number: int) -> Iterator[None]:
    """A file that vacuum has deleted is not damage: say that the snapshot has expired."""
    try:
        yield
    except DamagedIndexError:
        history.retained_snapshot(store, number, history.head(store))
        raise


@dataclass(frozen=True, eq=False)
class Partition:
    """One segment as a snapshot sees it. Small, so that a task can take it as an argument.

    `table`, `features`, `signatures` and `block` have a row for each image of the segment,
    deleted ones included; `live` says which count.
    """

    store: Store
    snapshot: int
    segment: Segment
    source: Source
    first_id: int

    @cached_property
    def live(self) -> Mask:
        return self.segment.live()[: self.segment.images]

    def table(self) -> pa.Table:
        """The images, in the schema `IMAGES`."""
        rows = self._rows(IMAGES.names[1:])[: self.segment.images]
        ids = np.arange(self.first_id, self.first_id + len(rows))
        return rows.add_column(0, "id", pa.array(ids))

    def skipped(self) -> pa.Table:
        """The path and reason of each skipped file that is still at the source."""
        return self._rows(["path", "reason"]).filter(self.segment.live())[int(self.live.sum()) :]

    def features(self) -> Array:
        with _reading(self.store, self.snapshot):
            return self.store.read_array(self.segment.features)

    def signatures(self) -> Array:
        with _reading(self.store, self.snapshot):
            return self.store.read_array(self.segment.signatures)

    def block(self, checked: set[Hashable] | None = None) -> Block:
        with _reading(self.store, self.snapshot):
            files = self.segment.vectors.items()
            return {name: self.store.read_array(file, checked) for name, file in files}

    def may_hold(self, paths: list[bytes]) -> list[bytes]:
        """Those of some sorted, absolute paths that fall in this partition's range."""
        first, last = self._prefix + self.segment.first_path, self._prefix + self.segment.last_path
        return paths[bisect_left(paths, first) : bisect_right(paths, last)]

    @cached_property
    def _prefix(self) -> bytes:
        return os.fsencode(join(self.source.root, ""))

    def _rows(self, columns: list[str]) -> pa.Table:
        with _reading(self.store, self.snapshot):
            rows = self.store.read_table(self.segment.table, columns)
        paths = pc.binary_replace_slice(rows["path"], 0, 0, self._prefix)
        return rows.set_column(rows.schema.get_field_index("path"), "path", paths)


def live_starts(partitions: Iterable[Partition]) -> Array:
    """Where each partition starts in one run of their live images, then the run's length."""
    return np.cumsum([0, *(partition.segment.live_images for partition in partitions)])


@dataclass(frozen=True, eq=False)
class View:
    """One snapshot of an index. What it reads never changes."""

    store: Store
    snapshot: Snapshot

    @classmethod
    def open(cls, store: Store, number: int | None = None) -> "View":
        latest = history.head(store)
        if number is None:
            return cls(store, latest)
        return cls(store, history.retained_snapshot(store, number, latest))

    @cached_property
    def all_partitions(self) -> list[Partition]:
        sources = {source.id: source for source in self.snapshot.sources}
        segments = self.snapshot.segments
        first_ids = accumulate((segment.images for segment in segments), initial=0)
        return [
            Partition(self.store, self.snapshot.number, segment, sources[segment.source], first_id)
            for segment, first_id in zip(segments, first_ids, strict=False)
        ]

    @cached_property
    def partitions(self) -> list[Partition]:
        """The partitions that hold a searchable image, in the order of their ids."""
        return [p for p in self.all_partitions if p.segment.live_images]

    @cached_property
    def images(self) -> int:
        return self.snapshot.images

    @cached_property
    def metric(self) -> Metric:
        return metric_from_spec(self.snapshot.model.metric)

    @cached_property
    def descriptor(self) -> Descriptor:
        return descriptor_from_spec(self.snapshot.descriptor)

    @cached_property
    def assets(self) -> Assets:
        with _reading(self.store, self.snapshot.number):
            return self.store.read_bundle(self.snapshot.assets)

    @property
    def model(self) -> Model:
        return self._model_and_entropies[0]

    @property
    def entropies(self) -> Array:
        return self._model_and_entropies[1]

    @cached_property
    def _model_and_entropies(self) -> tuple[Model, Array]:
        with _reading(self.store, self.snapshot.number):
            return read_model(self.store, self.snapshot.model)
