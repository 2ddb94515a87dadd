"""Writing a segment, copying rows out of one, and finding those that killed runs left."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import asdict

from cbir_dist.arrays import Array, Floats
from cbir_dist.metrics import metric_from_spec
from cbir_dist.sources.listing import identities
from cbir_dist.store import history
from cbir_dist.store.records import (
    THUMBNAIL,
    Column,
    ModelRecord,
    Segment,
    StoredArray,
    Vectors,
    decode,
    encode,
)
from cbir_dist.store.store import Store, new_name

ROWS = pa.schema(
    [
        ("path", pa.binary()),  # a file name need not be UTF-8
        ("key", pa.binary()),  # its identity, if that is not its path
        ("offset", pa.int64()),  # of its bytes, if they lie in an uncompressed tar
        ("token", pa.string()),
        ("sha256", pa.binary(32)),
        ("size", pa.int64()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("taken", pa.timestamp("ms")),
        ("metadata", pa.string()),
        ("reason", pa.string()),  # why the file was skipped; null for an image
        ("decoder", pa.string()),  # its revision; for a skipped file, with the libraries' too
    ]
)


@dataclass(frozen=True)
class Rows:
    """Rows in memory: images, with one row of each column, then skipped files, with none."""

    table: pa.Table
    columns: Mapping[str, Array]

    @property
    def images(self) -> int:
        return int(self.table["reason"].null_count)


def read_table(store: Store, segment: Segment, names: Sequence[str] = ROWS.names) -> pa.Table:
    """Columns of `ROWS`. One that is newer than the segment is null."""
    table = store.read_table(segment.table, list(names))
    for name in set(names) - set(table.column_names):
        table = table.append_column(name, pa.nulls(segment.rows, ROWS.field(name).type))
    return table.select(names)


def read_rows(store: Store, segment: Segment, rows: Array, columns: Iterable[str]) -> Rows:
    """Copy rows of a segment. Any skipped files among `rows` must come last."""
    images = rows[rows < segment.images]
    arrays = {n: _read_column(store, segment, n)[images] for n in columns if len(images)}
    return Rows(read_table(store, segment).take(rows), arrays)


def _read_column(store: Store, segment: Segment, name: str) -> Array:
    if name == THUMBNAIL:
        return np.array(store.read_byte_strings(segment.columns[name]), object)
    return store.read_array(segment.columns[name])


def write_segment(
    store: Store, base: int, source: str, versions: Mapping[str, str], pieces: Sequence[Rows]
) -> Segment:
    """Store rows for a run that started from snapshot `base`. The manifest goes last."""
    images = pa.concat_tables(piece.table[: piece.images] for piece in pieces)
    skipped = pa.concat_tables(piece.table[piece.images :] for piece in pieces)
    order = pc.sort_indices(images, [("path", "ascending"), ("metadata", "ascending")])
    table = pa.concat_tables([images.take(order), skipped.sort_by("path")])
    span, keys = (pc.min_max(ends).as_py() for ends in (table["path"], identities(table)))
    folder = new_name(_folder_of_runs_from(base))

    def write_column(name: str) -> Column:
        values = np.concatenate([piece.columns[name] for piece in pieces if piece.images])
        file = re.sub(r"\W", "_", name, flags=re.ASCII)
        write = store.write_byte_strings if name == THUMBNAIL else store.write_array
        stored = write(f"{folder}/{file}.zarr", values[order.to_numpy()])
        return Column(**asdict(stored), version=versions[name])

    segment = Segment(
        folder=folder,
        source=source,
        rows=len(table),
        images=len(images),
        first_path=span["min"],
        last_path=span["max"],
        keys=(keys["min"], keys["max"]) if table["key"].null_count < len(table) else None,
        table=store.write_table(f"{folder}/rows.parquet", table),
        columns={name: write_column(name) for name in versions if len(images)},
    )
    store.write(f"{folder}/manifest.json", encode(segment))
    return segment


def write_vectors(
    store: Store, model: ModelRecord, vectors: Floats, stored: StoredArray | None = None
) -> Vectors:
    """The floats can be read by range, so that looking one up does not fetch them all.

    `stored` is a file that holds those floats already.
    """
    folder, layout = new_name("vectors"), metric_from_spec(model.metric).layout(vectors)
    arrays = {
        name: store.write_array(f"{folder}/{name}.zarr", array, by_range=name == "vectors")
        for name, array in layout.items()
        if not (stored and name == "vectors")
    }
    return Vectors(model.id, arrays | ({"vectors": stored} if stored else {}))


def finished_segments(store: Store, first_base: int, last_base: int) -> list[Segment]:
    """Segments that runs from these snapshots finished, and that no vacuum has deleted since."""
    folders = [
        f"{parent}/{name}"
        for parent in map(_folder_of_runs_from, range(first_base, last_base + 1))
        for name in sorted(store.children(parent))
    ]
    if not folders:
        return []
    later = history.readable(history.read_header, store, first_base + 1, last_base)
    if len(later) < last_base - first_base:
        return []  # a damaged snapshot may have been a vacuum's
    deleted = {"/".join(name.split("/")[:3]) for header in later for name in header.to_delete}
    segments = []
    for folder in folders:
        if folder not in deleted and (data := store.read_if_present(f"{folder}/manifest.json")):
            with suppress(ValueError):  # its writer was killed in mid-write, or wrote format 1
                segments.append(decode(bytes(data), Segment))
    return segments


def hash_words(table: pa.Table) -> Array:
    """The content hashes as (n, 4) integers that sort as their bytes do. Nulls are arbitrary."""
    hashes = table["sha256"].combine_chunks()
    if not len(hashes):
        return np.empty((0, 4), np.uint64)
    words = np.frombuffer(hashes.buffers()[1], ">u8", len(hashes) * 4, hashes.offset * 32)
    return words.reshape(-1, 4).astype(np.uint64)


def live_hashes(store: Store, segment: Segment) -> Array:
    """The first 64 bits of the content hash of each image that is not deleted."""
    hashes = hash_words(store.read_table(segment.table, ["sha256"]))[: segment.images, 0]
    return np.asarray(hashes[segment.live()[: segment.images]])


def _folder_of_runs_from(base: int) -> str:
    return f"segments/{base:010d}"
