"""An index of millions of rows, written directly, that can be updated and searched for copies.

What is real: a folder of photographs, indexed as usual. What is synthetic: every other row.
- Their paths lead through links to one folder of 8,192 tiny files, so a listing makes a real
  `stat` call for each row, from a warm cache. The files are not images, and the hashes are made up.
- A signature is the mean of those of four photographs. A planted copy is the mean of those of the
  same four after an edit, or has its original's hash.
- All segments share their features, quality measures and search vectors.
"""

import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import asdict, replace
from PIL import Image

import cbir_dist
from benchmarks.harness import data_folder, fresh
from cbir_dist.attributes.signature import signature
from cbir_dist.images.formats import REVISION
from cbir_dist.indexing.diff import MAX_PARTITION_ROWS
from cbir_dist.indexing.transform import with_vectors
from cbir_dist.sources.folder import list_folder
from cbir_dist.store import Store, history
from cbir_dist.store.records import SIGNATURE, Column
from cbir_dist.store.segments import ROWS, Rows, write_segment
from tests.duplicates.samples import EDITS

PHOTOS = 2000
PLANTED_SHARE = 0.03
KINDS = ["exact", *EDITS]
_OVERLAID = 4


class Synthetic:
    """The synthetic rows come first, so their ids are their numbers."""

    def __init__(self, rows):
        self.folder, photos = fresh("synthetic"), sorted(data_folder().glob("corel10k/*/*"))
        self.photos, self.unused = photos[::5][:PHOTOS], photos[1::5]
        self.real, self.index = self.folder / "source" / "real", self.folder / "index"
        self.real.mkdir(parents=True)
        for number, photo in enumerate(self.photos):
            shutil.copy(photo, self.real / f"{number}.jpg")
        shutil.copy(self.photos[0], self.real / "copy.jpg")
        cbir_dist.build(self.real.parent, self.index, descriptor="fusion", progress=False)
        with cbir_dist.open_index(self.index, workers=1) as index:
            index.duplicates()  # so that no measured run compiles its kernels
        self.rows = -(-rows // MAX_PARTITION_ROWS) * MAX_PARTITION_ROWS
        random = np.random.default_rng(0)
        chosen = random.choice(self.rows, (2, int(PLANTED_SHARE * self.rows)), replace=False)
        self.originals, self.copies = chosen
        self.kinds = random.integers(len(KINDS), size=len(self.copies))
        self._add_rows(random.integers(PHOTOS, size=(self.rows, _OVERLAID), dtype=np.int16))

    def _add_rows(self, recipes):
        store, files = Store.at(self.index), self._tiny_files()
        head, pool = history.head(store), self._edited_signatures()
        recipes[self.copies] = recipes[self.originals] + PHOTOS * self.kinds[:, None]
        contents = np.arange(self.rows, dtype=np.uint64)
        contents[self.copies[self.kinds == 0]] = self.originals[self.kinds == 0]
        shared, segments = shared_arrays(store, head), []
        versions = {SIGNATURE: head.attributes[SIGNATURE]}
        for start in range(0, self.rows, MAX_PARTITION_ROWS):
            rows, link = slice(start, start + MAX_PARTITION_ROWS), f"{start:09d}"
            (self.real.parent / link).symlink_to(self.folder / "tiny")
            signatures = (pool[recipes[rows]].sum(axis=1, dtype=np.uint16) + 2) // _OVERLAID
            pieces = [
                Rows(_table(files, link, contents[rows]), {SIGNATURE: signatures.astype("u1")})
            ]
            segment = write_segment(store, 0, shared.source, versions, pieces)
            columns = shared.columns | segment.columns
            segments.append(replace(segment, columns=columns, vectors=shared.vectors))
        (record,) = head.descriptors
        record = replace(record, model=replace(record.model, fitted_on=self.rows))
        state = replace(head, descriptors=(record,), segments=(*segments, *head.segments))
        history.commit(store, head.number, state, "update")

    def _tiny_files(self):
        (self.folder / "tiny").mkdir()
        for number in range(MAX_PARTITION_ROWS):
            (self.folder / "tiny" / f"IMG_{number:04d}.jpg").write_bytes(b"not an image")
        return list_folder(str(self.folder / "tiny"), [b""]).files.sort_by("path")

    def _edited_signatures(self):
        images = [Image.open(photo).convert("RGB") for photo in self.photos]
        edits = [lambda image: image, *EDITS.values()]
        return np.stack([signature(np.array(edit(image))) for edit in edits for image in images])

    def change(self, turn, count):
        """Change, move, copy and add `count` real files each. Each turn takes other files."""
        for number in range(turn * count, (turn + 1) * count):
            changed, moved, copied = (self.real / f"{3 * number + i}.jpg" for i in range(3))
            shutil.copy(self.unused[2 * number], changed)
            moved.rename(moved.with_stem(f"moved-{number}"))
            shutil.copy(copied, copied.with_stem(f"copied-{number}"))
            shutil.copy(self.unused[2 * number + 1], self.real / f"new-{number}.jpg")


def shared_arrays(store, head):
    """A real segment, with its columns and search vectors repeated to fill a partition."""
    segment, columns = head.segments[0], {}
    for number, (name, column) in enumerate(segment.columns.items()):
        full = np.resize(store.read_array(column), (MAX_PARTITION_ROWS, *column.shape[1:]))
        stored = store.write_array(f"{segment.folder}/repeated{number}.zarr", full)
        columns[name] = Column(**asdict(stored), version=column.version)
    return with_vectors(store, head.descriptors, replace(segment, columns=columns, vectors={}))


def _table(files, link, contents):
    words = contents[:, None] * np.uint64(4) + np.arange(4, dtype=np.uint64)
    for _ in range(3):  # a multiply and shift, repeated, spreads the numbers as a hash would
        words = (words ^ words >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    known = {
        "path": pc.binary_replace_slice(files["path"], 0, 0, os.fsencode(f"{link}/")),
        "token": files["token"],
        "size": files["size"],
        "sha256": pa.Array.from_buffers(pa.binary(32), len(words), [None, pa.py_buffer(words)]),
        "decoder": pa.repeat(str(REVISION), len(words)),
    } | dict.fromkeys(("width", "height"), np.full(len(words), 100))
    return pa.table({n: known.get(n, pa.nulls(len(words))) for n in ROWS.names}).cast(ROWS)
