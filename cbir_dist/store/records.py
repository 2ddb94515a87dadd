"""The records that snapshots and manifests hold, and their checksummed JSON form."""

import json
import zlib
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec
import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest as checksum

from cbir_dist.arrays import Array, Mask
from cbir_dist.errors import NotAnIndexError

FORMAT_VERSION = 2
#: The column that every index has, besides those of its descriptors.
SIGNATURE = "signature"
QUALITY, THUMBNAIL = "quality", "thumbnail"
#: An image that lacks one of these stays in the index, and gains it once its file can be read.
OPTIONAL = frozenset({QUALITY, THUMBNAIL})
SourceKind: TypeAlias = Literal["folder", "catalogue", "dataframe", "parts", "shard", "shards"]
R = TypeVar("R", bound=Struct)


def features_column(descriptor: str) -> str:
    return f"features:{descriptor}"


class Stored(Struct, frozen=True):
    """A file of the index."""

    name: str
    checksum: str


class StoredArray(Stored, frozen=True, omit_defaults=True):
    """The only chunk of a Zarr array."""

    shape: tuple[int, ...]
    dtype: str
    #: The checksum of its zarr.json. Only other programs read that, but for them it must be right.
    document: str
    #: A checksum for each run of rows, so that a part of the array can be read and checked.
    #: For byte strings laid end to end, the end and the checksum of each.
    row_checksums: Stored | None = None


class Column(StoredArray, frozen=True, kw_only=True):
    """Something computed from the pixels of each image of a segment, such as its features."""

    #: Values compare only between columns of one name and version.
    version: str


class Vectors(Struct, frozen=True, omit_defaults=True):
    """A segment's search vectors under one model, in the arrays that its metric scans."""

    model: str
    arrays: dict[str, StoredArray]
    #: The id of the last layer that they were put in, and the segment's number among its members.
    member: tuple[str, int] | None = None


class Measurement(Struct, frozen=True):
    """The recall that trial queries asked for and found, and the share of rows that they read."""

    recall: float
    found: float
    share_read: float


class Layer(Struct, frozen=True):
    """The inverted lists of some segments' vectors, for approximate search."""

    id: str
    descriptor: str
    #: How many segments and rows it was built from, and how many lists it has.
    members: int
    rows: int
    lists: int
    directory: Stored
    files: tuple[Stored, ...]
    measured: tuple[Measurement, ...]
    #: Of the layout of its files.
    revision: int = 1

    def __hash__(self) -> int:
        return hash(self.id)


class Source(Struct, frozen=True):
    """Where images come from. `id` stays the same when the source moves."""

    id: str
    kind: SourceKind
    location: str
    exclude: tuple[str, ...] = ()
    #: Mount points seen below a folder. An empty one proves nothing about its images.
    mounts: tuple[bytes, ...] = ()
    #: A catalogue's metadata columns and their types.
    columns: dict[str, str] = {}
    #: The index's copy of a DataFrame, which updates list again.
    copy: Stored | None = None
    #: The column whose values identify a catalogue's rows. Without one, their paths do.
    key: str | None = None
    #: For shards, "tar", "zip", "parquet" or "npy"; and the columns that the user has named.
    format: str | None = None
    image_column: str | None = None
    vector_column: str | None = None
    #: A table with the token of each shard that was read whole.
    shards: Stored | None = None

    @property
    def has_vectors(self) -> bool:
        return self.format == "npy" or self.vector_column is not None

    @property
    def folder(self) -> str:
        """Where its listing starts; "" for a catalogue, whose paths are absolute."""
        if self.kind == "shard":
            return self.location.rpartition("/")[0] or "/"
        return self.location if self.kind in ("folder", "shards") else ""

    @property
    def root(self) -> str:
        """What the stored paths are relative to."""
        return "" if self.has_vectors else self.folder


class Segment(Struct, frozen=True, omit_defaults=True):
    """One partition of one source: its images sorted by path, then its skipped files."""

    folder: str
    source: str
    rows: int
    images: int
    first_path: bytes
    last_path: bytes
    table: Stored
    columns: dict[str, Column]
    #: The least and greatest identity, if rows have keys.
    keys: tuple[bytes, bytes] | None = None
    #: One bit a row, compressed with zlib. Empty while no row is deleted.
    deleted: bytes = b""
    deleted_rows: int = 0
    deleted_images: int = 0
    #: By the descriptor's name.
    vectors: dict[str, Vectors] = {}

    @property
    def live_rows(self) -> int:
        return self.rows - self.deleted_rows

    @property
    def live_images(self) -> int:
        return self.images - self.deleted_images

    @property
    def identities(self) -> tuple[bytes, bytes]:
        """The least and the greatest."""
        return self.keys or (self.first_path, self.last_path)

    def lacks(self, wanted: Mapping[str, str]) -> frozenset[str]:
        """Those of `to_compute` without which its images cannot stay in the index."""
        return self.to_compute(wanted) - OPTIONAL

    def to_compute(self, wanted: Mapping[str, str]) -> frozenset[str]:
        """The names of the wanted columns that it does not have in the wanted version."""
        held = {name: column.version for name, column in self.columns.items()}
        return frozenset(n for n in wanted if self.images and held.get(n) != wanted[n])

    def live(self) -> Mask:
        """Which rows are not deleted."""
        if not self.deleted:
            return np.ones(self.rows, np.bool_)
        bits = np.frombuffer(zlib.decompress(self.deleted), np.uint8)
        return np.logical_not(np.unpackbits(bits, count=self.rows))

    def without(self, rows: Array) -> "Segment":
        deleted = ~self.live()
        deleted[rows] = True
        return replace(
            self,
            deleted=zlib.compress(np.packbits(deleted).tobytes()) if deleted.any() else b"",
            deleted_rows=int(deleted.sum()),
            deleted_images=int(deleted[: self.images].sum()),
        )


class ModelRecord(Struct, frozen=True):
    #: Names the model to users. Distances compare between vectors of one id.
    id: str
    file: Stored
    metric: dict[str, Any]
    dimensions: int
    #: Images in the collection at the fit, and images added, changed or removed since.
    fitted_on: int
    changes: int = 0
    #: Taken from another index, so never refitted unless asked.
    pinned: bool = False
    #: The lengths of the vectors of the earlier models that this one was aligned to.
    earlier_dimensions: tuple[int, ...] = ()

    def after(self, changes: int) -> "ModelRecord":
        return replace(self, changes=self.changes + changes)


class DescriptorRecord(Struct, frozen=True):
    """One of an index's descriptors, with all that it needs to describe and search."""

    spec: dict[str, Any]
    #: A hash of all that decides the raw features, and so the version of their column.
    fingerprint: str
    assets: Stored
    model: ModelRecord

    @property
    def name(self) -> str:
        return str(self.spec["name"])


class Header(Struct, frozen=True, kw_only=True):
    """What a snapshot's own file holds: everything but the segments, which can be very many."""

    number: int = 0
    #: Tells a writer whether a commit whose reply was lost is its own.
    run: str = ""
    time: float = 0.0
    operation: str = ""
    counts: dict[str, int] = {}
    #: The number of searchable images.
    total: int = 0
    #: The first is the default for queries.
    descriptors: tuple[DescriptorRecord, ...]
    #: The name and version of each column that belongs to no descriptor.
    attributes: dict[str, str]
    sources: tuple[Source, ...]
    #: Whether updates keep inverted lists, and the layers of those.
    approximate: bool = False
    layers: tuple[Layer, ...] = ()
    #: A table of what the last run could not list or read.
    failures: Stored | None = None
    #: Counts of the files that the last run left out, by extension or by rule.
    ignored: dict[str, int] = {}
    #: None in format 1.
    segment_list: Stored | None = None
    #: Every image has the pixels that this revision of the decoder would give it.
    decoder: int = 1
    #: Snapshots numbered below this have expired.
    oldest: int = 1
    #: Runs that started from this snapshot or a later one may have left segments to adopt.
    adopt_from: int = 0
    #: What this snapshot's vacuum deletes, and no later commit may use.
    to_delete: tuple[str, ...] = field(default=(), name="doomed")


class Snapshot(Header, frozen=True, kw_only=True):
    """A whole state of the index."""

    segments: tuple[Segment, ...] = ()

    @property
    def images(self) -> int:
        return sum(segment.live_images for segment in self.segments)

    @property
    def skipped(self) -> int:
        return sum(segment.live_rows - segment.live_images for segment in self.segments)

    def files(self) -> list[Stored]:
        """Every file that reading or updating this snapshot needs, once it is open."""
        files = [file for source in self.sources for file in (source.copy, source.shards) if file]
        files += [self.failures] if self.failures else []
        for descriptor in self.descriptors:
            files += [descriptor.assets, descriptor.model.file]
        for layer in self.layers:
            files += [layer.directory, *layer.files]
        for segment in self.segments:
            files += [segment.table, *segment.columns.values()]
            files += [a for vectors in segment.vectors.values() for a in vectors.arrays.values()]
        return list({file.name: file for file in files}.values())  # ready-made vectors come twice


class Marker(Struct, frozen=True):
    """Says that a folder is an index, even before its first commit."""

    id: str


def encode(record: Struct) -> bytes:
    # The standard library's JSON can hold the surrogates of names that are not UTF-8.
    content = msgspec.to_builtins(record)
    sealed = {"format": FORMAT_VERSION, "checksum": _digest(content), "content": content}
    return json.dumps(sealed).encode()


def decode(data: bytes, kind: type[R], from_format1: Callable[[Any], Any] | None = None) -> R:
    """The inverse of `encode`. Raises ValueError if the bytes are damaged."""
    try:
        sealed = json.loads(data)
        if sealed["format"] > FORMAT_VERSION:
            raise NotAnIndexError(
                f"The index has format {sealed['format']} and this cbir-dist reads up to "
                f"{FORMAT_VERSION}; upgrade cbir-dist."
            )
        content = sealed["content"]
        if sealed["checksum"] != _digest(content):
            raise ValueError("wrong checksum")
        if sealed["format"] == 1 and from_format1:
            content = from_format1(content)
        return msgspec.convert(content, kind)
    except (KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise ValueError("not a record") from error


def _digest(content: Any) -> str:
    return checksum(json.dumps(content, sort_keys=True).encode())
