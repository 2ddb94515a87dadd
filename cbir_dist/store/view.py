"""Reading one snapshot, partition by partition."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Array, Floats, Mask
from cbir_dist.attributes.quality import MEASURES, VERSION
from cbir_dist.descriptors import Assets, Descriptor, Model, descriptor_from_spec, descriptor_names
from cbir_dist.descriptors.ready_made import no_pixels
from cbir_dist.errors import DamagedIndexError, NotAnIndexError, UsageError
from cbir_dist.locations import join
from cbir_dist.metrics import Block, Cosine, Metric, metric_from_spec
from cbir_dist.store import history
from cbir_dist.store.image_reader import ImageReader
from cbir_dist.store.layer_files import members_of
from cbir_dist.store.models import read_model
from cbir_dist.store.records import (
    QUALITY,
    SIGNATURE,
    THUMBNAIL,
    DescriptorRecord,
    Layer,
    Segment,
    Snapshot,
    Source,
    StoredArray,
    features_column,
)
from cbir_dist.store.segments import ROWS, live_hashes, read_table
from cbir_dist.store.store import Store
from cbir_dist.store.thumbnail_reader import ThumbnailReader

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

    `table`, `features`, `signatures`, `quality` and `block` have a row for each image of the
    segment, deleted ones included; `live` says which count.
    """

    store: Store
    snapshot: int
    segment: Segment
    source: Source
    first_id: int
    #: The name of the descriptor whose features and vectors are meant.
    using: str

    @cached_property
    def live(self) -> Mask:
        return self.segment.live()[: self.segment.images]

    @property
    def arrays(self) -> Mapping[str, StoredArray]:
        """The files of the search vectors."""
        return self.segment.vectors[self.using].arrays

    def table(self) -> pa.Table:
        """The images, in the schema `IMAGES`."""
        rows = self.columns(IMAGES.names[1:])[: self.segment.images]
        ids = np.arange(self.first_id, self.first_id + len(rows))
        return rows.add_column(0, "id", pa.array(ids))

    def skipped(self) -> pa.Table:
        """The path and reason of each skipped file that is still at the source."""
        return self.columns(["path", "reason"]).filter(self.segment.live())[int(self.live.sum()) :]

    def features(self) -> Array:
        with _reading(self.store, self.snapshot):
            return self.store.read_array(self.segment.columns[features_column(self.using)])

    def signatures(self) -> Array:
        if SIGNATURE not in self.segment.columns:
            raise no_pixels("Finding duplicates")
        with _reading(self.store, self.snapshot):
            return self.store.read_array(self.segment.columns[SIGNATURE])

    @property
    def has_quality(self) -> bool:
        return not self.segment.to_compute({QUALITY: VERSION})

    def quality(self) -> Floats:
        """A column for each of `MEASURES`. It is NaN if the images have not been measured."""
        if not self.has_quality:
            return np.full((self.segment.images, len(MEASURES)), np.nan, np.float32)
        with _reading(self.store, self.snapshot):
            return self.store.read_array(self.segment.columns[QUALITY])

    def thumbnail(self, row: int) -> bytes:
        with _reading(self.store, self.snapshot):
            return self.store.read_byte_string(self.segment.columns[THUMBNAIL], row)

    def block(self, checked: set[Hashable] | None = None) -> Block:
        with _reading(self.store, self.snapshot):
            return {name: self.store.read_array(f, checked) for name, f in self.arrays.items()}

    def vectors(self, rows: Array) -> Floats:
        """The search vectors of a few rows, without fetching the rest."""
        with _reading(self.store, self.snapshot):
            return self.store.read_array_rows(self.arrays["vectors"], rows)

    def hashes(self) -> Array:
        """The `live_hashes`. Unlike the other columns, it leaves out deleted images."""
        with _reading(self.store, self.snapshot):
            return live_hashes(self.store, self.segment)

    def keys(self) -> pa.Table:
        with _reading(self.store, self.snapshot):
            return read_table(self.store, self.segment, ["key"])[: self.segment.images]

    def may_hold_keys(self, keys: list[bytes]) -> list[bytes]:
        """Those of some sorted keys that fall in this partition's range."""
        first, last = self.segment.keys or (b"", b"")
        return keys[bisect_left(keys, first) : bisect_right(keys, last)]

    def may_hold(self, paths: list[bytes]) -> list[bytes]:
        """Those of some sorted, absolute paths that fall in this partition's range."""
        first, last = self._prefix + self.segment.first_path, self._prefix + self.segment.last_path
        return paths[bisect_left(paths, first) : bisect_right(paths, last)]

    def rows_with(self, column: pa.ChunkedArray, values: list[bytes]) -> list[tuple[bytes, int]]:
        """The value and row of each live image that has one of these paths or keys in `column`."""
        matches = pc.is_in(column[: self.segment.images], pa.array(values, pa.binary())).to_numpy()
        return [(column[row].as_py(), row) for row in np.flatnonzero(matches & self.live).tolist()]

    @cached_property
    def _prefix(self) -> bytes:
        return os.fsencode(join(self.source.root, ""))

    def columns(self, names: list[str]) -> pa.Table:
        """Columns of `ROWS`, with absolute paths. Skipped files and deleted rows are included."""
        with _reading(self.store, self.snapshot):
            rows = read_table(self.store, self.segment, names)
        paths = pc.binary_replace_slice(rows["path"], 0, 0, self._prefix)
        return rows.set_column(rows.schema.get_field_index("path"), "path", paths)


def live_starts(partitions: Iterable[Partition]) -> Array:
    """Where each partition starts in one run of their live images, then the run's length."""
    return np.cumsum([0, *(partition.segment.live_images for partition in partitions)])


@dataclass(frozen=True, eq=False)
class View:
    """One snapshot of an index, searched by one of its descriptors. It never changes."""

    store: Store
    snapshot: Snapshot
    #: A descriptor's name; None for the snapshot's default.
    using: str | None = None

    @classmethod
    def open(cls, store: Store, number: int | None = None, using: str | None = None) -> "View":
        latest = history.head(store)
        chosen = latest if number is None else history.retained_snapshot(store, number, latest)
        view = cls(store, chosen, using)
        _ = view.record  # refuses a descriptor that the snapshot lacks
        return view

    def is_latest(self) -> bool:
        """Whether nothing was committed since, and the index was not replaced. Reads little."""
        number = history.latest_number(self.store)
        is_same = number == self.snapshot.number
        return is_same and history.read_header(self.store, number).run == self.snapshot.run

    @cached_property
    def record(self) -> DescriptorRecord:
        for record in self.snapshot.descriptors:
            if self.using is None or record.name.lower() == str(self.using).lower():
                return record
        fix = "use " + " or ".join(record.name for record in self.snapshot.descriptors)
        if str(self.using).lower() in map(str.lower, descriptor_names()):
            fix += f", or add it with `cbir update INDEX --add-descriptor {self.using}`"
        raise UsageError(f"The index has no descriptor {self.using!r}; {fix}.")

    @cached_property
    def key(self) -> Hashable:
        """Equal for views of the same thing, in the same place, with the same credentials."""
        store = self.store
        return self.snapshot.run, self.record.name, store.location, repr(store.storage_options)

    @cached_property
    def all_partitions(self) -> list[Partition]:
        sources = {source.id: source for source in self.snapshot.sources}
        segments = self.snapshot.segments
        first_ids = accumulate((segment.images for segment in segments), initial=0)
        number, using = self.snapshot.number, self.record.name
        return [
            Partition(self.store, number, segment, sources[segment.source], first_id, using)
            for segment, first_id in zip(segments, first_ids, strict=False)
        ]

    @cached_property
    def partitions(self) -> list[Partition]:
        """The partitions that hold a searchable image, in the order of their ids."""
        return [p for p in self.all_partitions if p.segment.live_images]

    @cached_property
    def layers(self) -> Mapping[Layer | None, dict[int, int]]:
        """For each layer, its segments' positions in `partitions`. See `members_of`."""
        segments = [partition.segment for partition in self.partitions]
        return members_of(self.snapshot.layers, segments, self.record.name)

    @cached_property
    def unlisted(self) -> int:
        """How many images no layer holds."""
        return sum(self.partitions[position].segment.live_images for position in self.layers[None])

    @property
    def is_approximate(self) -> bool:
        """Whether this descriptor can be searched with a recall."""
        return self.snapshot.approximate and self.record.model.metric["name"] == Cosine.name

    def reading(self) -> AbstractContextManager[None]:
        return _reading(self.store, self.snapshot.number)

    @cached_property
    def reader(self) -> ImageReader:
        of_shards = [p for p in self.partitions if p.source.format and not p.source.has_vectors]
        if stored := [p for p in self.partitions if THUMBNAIL in p.segment.columns]:
            return ThumbnailReader(self.store.storage_options, of_shards, stored)
        return ImageReader(self.store.storage_options, of_shards)

    @cached_property
    def images(self) -> int:
        return self.snapshot.images

    @cached_property
    def metric(self) -> Metric:
        return metric_from_spec(self.record.model.metric)

    @cached_property
    def descriptor(self) -> Descriptor:
        return descriptor_from_spec(self.record.spec)

    @cached_property
    def assets(self) -> Assets:
        with self.reading():
            return self.store.read_bundle(self.record.assets)

    @property
    def model(self) -> Model:
        return self._model_and_entropies[0]

    @property
    def entropies(self) -> Array:
        return self._model_and_entropies[1]

    @cached_property
    def _model_and_entropies(self) -> tuple[Model, Array]:
        with self.reading():
            return read_model(self.store, self.record.model)


def cached_view(store: Store, number: int, run: str, using: str | None) -> View:
    """In another process, the snapshot that a client has open. It is read once."""
    return _cached_view(store, repr(store.storage_options), number, run, using)


@lru_cache(maxsize=8)
def _cached_view(store: Store, _options: str, number: int, run: str, using: str | None) -> View:
    if history.latest_number(store) >= number:
        snapshot = history.read_snapshot(store, number)
        if snapshot.run == run:
            return View(store, snapshot, using)
    raise NotAnIndexError(
        f"A worker does not see this index at {store.location}; put it on S3 or on a disk "
        "that every worker mounts there, or call refresh() if it has been replaced."
    )
