"""What a listing found, and the builder that a walk fills."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.errors import SourceError, UsageError
from cbir_dist.locations import reason_of, redact
from cbir_dist.sources.exclusion import Exclusion
from cbir_dist.sources.key_ranges import KeyRange

#: A row's `path` is its place, and its identity too unless it has a `key`.
FILES = pa.schema(
    [
        ("path", pa.binary()),
        ("size", pa.int64()),
        ("token", pa.string()),
        ("metadata", pa.string()),
        ("key", pa.binary()),
    ]
)
#: A token that starts so stands for a row with no file to read, and goes on to say why.
UNUSABLE = "unusable:"
#: The token of a row with a key whose URL is not asked for in this run. Its image stays as it is.
RESTING = "resting:"
#: A part of a catalogue lists two more columns, with which repeats across parts are named.
PART, ROW = "cbir: part", "cbir: row"
DANGLING_LINK = "the link's target is missing"
_ROWS_PER_CHUNK = 16_384
_FILES_PER_BATCH = 32_768

Row = tuple[str, int | None, str]


def identities(rows: pa.Table) -> pa.ChunkedArray:
    """What stays the same about each row from one update to the next."""
    has_keys = rows["key"].null_count < len(rows)
    return pc.coalesce(rows["key"], rows["path"]) if has_keys else rows["path"]


@dataclass
class Listing:
    """Paths are relative to the root, in bytes, with no trailing slash; the root itself is b""."""

    #: `FILES` rows, in no particular order.
    files: pa.Table
    #: Folders still to list, neighbours next to each other.
    remaining: list[bytes] = field(default_factory=list)
    #: Files and folders that could not be listed, and why. Nothing below them is known to be gone.
    unlisted: dict[bytes, str] = field(default_factory=dict)
    #: Mount points on the way. One that holds the root or a link's target has an absolute path.
    mounts: list[bytes] = field(default_factory=list)
    #: Files and folders left out, by extension or as "hidden", "system" and "excluded".
    ignored: Counter[str] = field(default_factory=Counter)
    #: The name and type of each metadata column.
    types: dict[str, str] = field(default_factory=dict)
    #: Parts of large S3 folders that are still to list.
    key_ranges: list[KeyRange] = field(default_factory=list)
    #: Files whose sizes and tokens are still to read, in batches for the lister's `examine`. A
    #: large local folder's is the folder as the walk spells it, then names in it, with zero bytes
    #: between. A large catalogue's is rows, as an Arrow stream.
    unexamined: list[bytes] = field(default_factory=list)

    def __sizeof__(self) -> int:
        """So that Dask brings tasks to a large listing, and not the listing to them."""
        return int(self.files.get_total_buffer_size()) + sum(map(len, self.unexamined))


class ListingBuilder:
    """During a walk paths are text, and a folder's is "" for the root or ends with a slash."""

    def __init__(self, root: str, exclusion: Exclusion, budget: int) -> None:
        self.root, self.exclusion = root, exclusion
        self.remaining: list[str] = []
        self.key_ranges: list[KeyRange] = []
        self.unexamined: list[bytes] = []
        self.mounts: set[str] = set()
        self.ignored: Counter[str] = Counter()
        self._unlisted: dict[bytes, str] = {}
        self._rows: list[Row] = []
        self._chunks: list[pa.RecordBatch] = []
        self._budget = max(1, budget)

    @property
    def full(self) -> bool:
        return self._budget <= 0

    def add(self, rows: Sequence[Row]) -> None:
        self._budget -= len(rows)
        self._rows += rows
        if len(self._rows) >= _ROWS_PER_CHUNK:
            self._pack()

    def postpone(self, folder: str, names: Sequence[pa.Array]) -> None:
        """Leave files for other tasks. A sorted batch meets few ranges of the diff."""
        ordered = pa.chunked_array(names, pa.large_binary()).sort()
        for start in range(0, len(ordered), _FILES_PER_BATCH):
            batch = ordered[start : start + _FILES_PER_BATCH].to_pylist()
            self.unexamined.append(b"\0".join([os.fsencode(folder), *batch]))

    def keeps(self, reason: str | None) -> bool:
        """Count what `Exclusion` left out."""
        if reason:
            self.ignored[reason] += 1
        return not reason

    def mark_unlisted(self, path: str, reason: Exception | str) -> None:
        if isinstance(reason, UsageError):
            raise reason
        if not path and isinstance(reason, NotADirectoryError):
            raise SourceError(
                f"{redact(self.root)} is a file; give the folder that holds the images, a "
                "catalogue (.txt, .csv, .tsv, .jsonl or .parquet) of their paths, a tar or zip "
                "archive, or a Parquet file of vectors with --vector-column."
            )
        self._unlisted[_encoded(path)] = reason if isinstance(reason, str) else reason_of(reason)

    def listing(self) -> Listing:
        self._pack()
        return Listing(
            pa.Table.from_batches(self._chunks, FILES),
            [_encoded(folder) for folder in sorted(self.remaining)],
            self._unlisted,
            sorted(map(_encoded, self.mounts)),
            self.ignored,
            key_ranges=self.key_ranges,
            unexamined=self.unexamined,
        )

    def _pack(self) -> None:
        rows, self._rows = self._rows, []
        codec = sys.getfilesystemencoding()
        columns = [
            pa.array([row[0].encode(codec, "surrogateescape") for row in rows], pa.binary()),
            pa.array([row[1] for row in rows], pa.int64()),
            pa.array([row[2] for row in rows], pa.string()),
            pa.nulls(len(rows), pa.string()),
            pa.nulls(len(rows), pa.binary()),
        ]
        self._chunks.append(pa.RecordBatch.from_arrays(columns, schema=FILES))


def _encoded(path: str) -> bytes:
    return os.fsencode(path.removesuffix("/"))
