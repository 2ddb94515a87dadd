"""The records that snapshots and manifests hold, and their checksummed JSON form."""

import json
import zlib
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest as checksum

from cbir_dist.arrays import Array, Mask
from cbir_dist.errors import NotAnIndexError

FORMAT_VERSION = 1
SourceKind: TypeAlias = Literal["folder", "catalogue", "dataframe"]
R = TypeVar("R", bound=Struct)


class Stored(Struct, frozen=True):
    """A file of the index."""

    name: str
    checksum: str


class StoredArray(Stored, frozen=True):
    """The only chunk of a Zarr array."""

    shape: tuple[int, ...]
    dtype: str
    #: The checksum of its zarr.json. Only other programs read that, but for them it must be right.
    document: str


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

    @property
    def root(self) -> str:
        """What the stored paths are relative to. A catalogue's paths are absolute."""
        return self.location if self.kind == "folder" else ""


class Segment(Struct, frozen=True):
    """One partition of one source: its images sorted by path, then its skipped files."""

    folder: str
    source: str
    #: Equal for segments whose raw features can be compared.
    fingerprint: str
    rows: int
    images: int
    first_path: bytes
    last_path: bytes
    table: Stored
    features: StoredArray
    signatures: StoredArray
    #: One bit a row, compressed with zlib. Empty while no row is deleted.
    deleted: bytes = b""
    deleted_rows: int = 0
    deleted_images: int = 0
    #: The search vectors under the snapshot's model, in its metric's layout.
    vectors: dict[str, StoredArray] = {}

    @property
    def live_rows(self) -> int:
        return self.rows - self.deleted_rows

    @property
    def live_images(self) -> int:
        return self.images - self.deleted_images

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
    file: Stored
    metric: dict[str, Any]
    dimensions: int
    #: Images in the collection at the fit, and images added, changed or removed since.
    fitted_on: int
    changes: int = 0
    #: Borrowed from another index, so never refitted unless asked.
    pinned: bool = False
    #: The lengths of the vectors of the earlier models that this one was aligned to.
    earlier_dimensions: tuple[int, ...] = ()

    @property
    def id(self) -> str:
        """Names the model to users. Distances compare between vectors of one id."""
        return checksum(json.dumps([self.file.checksum, self.metric], sort_keys=True).encode())


class Snapshot(Struct, frozen=True, kw_only=True):
    """A whole state of the index."""

    number: int = 0
    #: Tells a writer whether a commit whose reply was lost is its own.
    run: str = ""
    time: float = 0.0
    operation: str = ""
    counts: dict[str, int] = {}
    descriptor: dict[str, Any]
    fingerprint: str
    assets: Stored
    model: ModelRecord
    sources: tuple[Source, ...]
    segments: tuple[Segment, ...]
    #: No image needs describing again on account of decoders up to this revision.
    decoder: int = 1
    #: Snapshots numbered below this have expired.
    oldest: int = 1
    #: Runs that started from this snapshot or a later one may have left segments to adopt.
    adopt_from: int = 0
    #: What this snapshot's vacuum deletes, and no later commit may use.
    doomed: tuple[str, ...] = ()

    @property
    def images(self) -> int:
        return sum(segment.live_images for segment in self.segments)

    @property
    def skipped(self) -> int:
        return sum(segment.live_rows - segment.live_images for segment in self.segments)

    def files(self) -> list[Stored]:
        """Every file that reading or updating this snapshot needs."""
        files = [self.assets, self.model.file, *(s.copy for s in self.sources if s.copy)]
        for segment in self.segments:
            files += [segment.table, segment.features, segment.signatures]
            files += segment.vectors.values()
        return files


class Marker(Struct, frozen=True):
    """Says that a folder is an index, even before its first commit."""

    id: str


def encode(record: Struct) -> bytes:
    # The standard library's JSON can hold the surrogates of names that are not UTF-8.
    content = msgspec.to_builtins(record)
    sealed = {"format": FORMAT_VERSION, "checksum": _digest(content), "content": content}
    return json.dumps(sealed).encode()


def decode(data: bytes, kind: type[R]) -> R:
    """The inverse of `encode`. Raises ValueError if the bytes are damaged."""
    try:
        sealed = json.loads(data)
        if sealed["format"] > FORMAT_VERSION:
            raise NotAnIndexError(
                f"The index has format {sealed['format']} and this cbir-dist reads up to "
                f"{FORMAT_VERSION}; upgrade cbir-dist."
            )
        if sealed["checksum"] != _digest(sealed["content"]):
            raise ValueError("wrong checksum")
        return msgspec.convert(sealed["content"], kind)
    except (KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise ValueError("not a record") from error


def _digest(content: Any) -> str:
    return checksum(json.dumps(content, sort_keys=True).encode())
