"""Writing a segment, copying rows out of one, and finding those that killed runs left."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Array
from cbir_dist.store.history import readable_snapshots
from cbir_dist.store.records import Segment, decode, encode
from cbir_dist.store.store import Store, new_name

ROWS = pa.schema(
    [
        ("path", pa.binary()),  # a file name need not be UTF-8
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
    """Rows in memory: images, with one row of each array, then skipped files, with none."""

    table: pa.Table
    features: Array
    signatures: Array


def read_rows(store: Store, segment: Segment, rows: Array) -> Rows:
    """Copy rows of a segment. Any skipped files among `rows` must come last."""
    images = rows[rows < segment.images]
    return Rows(
        store.read_table(segment.table).take(rows),
        store.read_array(segment.features)[images],
        store.read_array(segment.signatures)[images],
    )


def write_segment(
    store: Store, base: int, source: str, fingerprint: str, pieces: Sequence[Rows]
) -> Segment:
    """Store rows for a run that started from snapshot `base`. The manifest goes last."""
    images = pa.concat_tables(piece.table[: len(piece.features)] for piece in pieces)
    skipped = pa.concat_tables(piece.table[len(piece.features) :] for piece in pieces)
    order = pc.sort_indices(images["path"])
    table = pa.concat_tables([images.take(order), skipped.sort_by("path")])
    features = np.concatenate([piece.features for piece in pieces])[order.to_numpy()]
    signatures = np.concatenate([piece.signatures for piece in pieces])[order.to_numpy()]
    span = pc.min_max(table["path"]).as_py()
    folder = new_name(_folder_of_runs_from(base))
    segment = Segment(
        folder=folder,
        source=source,
        fingerprint=fingerprint,
        rows=len(table),
        images=len(images),
        first_path=span["min"],
        last_path=span["max"],
        table=store.write_table(f"{folder}/rows.parquet", table),
        features=store.write_array(f"{folder}/features.zarr", features),
        signatures=store.write_array(f"{folder}/signatures.zarr", signatures),
    )
    store.write(f"{folder}/manifest.json", encode(segment))
    return segment


def finished_segments(store: Store, first_base: int, last_base: int) -> list[Segment]:
    """Segments that runs from these snapshots finished, and that no vacuum has claimed since."""
    folders = [
        f"{parent}/{name}"
        for parent in map(_folder_of_runs_from, range(first_base, last_base + 1))
        for name in sorted(store.children(parent))
    ]
    if not folders:
        return []
    later = readable_snapshots(store, first_base + 1, last_base)
    if len(later) < last_base - first_base:
        return []  # a damaged snapshot may have been a vacuum's
    doomed = {unit for snapshot in later for unit in snapshot.doomed}
    segments = []
    for folder in folders:
        if folder not in doomed and (data := store.read_if_present(f"{folder}/manifest.json")):
            with suppress(ValueError):  # its writer was killed in mid-write
                segments.append(decode(bytes(data), Segment))
    return segments


def hash_words(table: pa.Table) -> Array:
    """The content hashes as (n, 4) integers that sort as their bytes do. Nulls are arbitrary."""
    hashes = table["sha256"].combine_chunks()
    if not len(hashes):
        return np.empty((0, 4), np.uint64)
    words = np.frombuffer(hashes.buffers()[1], ">u8", len(hashes) * 4, hashes.offset * 32)
    return words.reshape(-1, 4).astype(np.uint64)


def _folder_of_runs_from(base: int) -> str:
    return f"segments/{base:010d}"
