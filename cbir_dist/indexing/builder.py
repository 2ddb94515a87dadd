"""Collecting one partition's rows, from decoded files and from rows that exist already."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from cbir_dist.arrays import Array
from cbir_dist.images.formats import REVISION, decoder_version
from cbir_dist.indexing.compute import Described
from cbir_dist.indexing.context import TaskContext
from cbir_dist.store import Segment
from cbir_dist.store.records import THUMBNAIL
from cbir_dist.store.segments import ROWS, Rows, read_rows

#: The cells of a row of `ROWS`, by name.
Cells = dict[str, Any]
_OF_CONTENT = ["sha256", "size", "width", "height", "taken"]


class SegmentBuilder:
    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self._images: list[tuple[Cells, dict[str, Array | bytes]]] = []
        self._skipped: list[Cells] = []
        self._originals: dict[str, Segment] = {}
        self._reused: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def skip(self, row: Cells, reason: str) -> None:
        self._skipped.append(row | {"reason": reason, "decoder": decoder_version()})

    def add(
        self, row: Cells, described: Described | None, original: tuple[Segment, int] | None
    ) -> None:
        """Add an image. What is not described comes from an existing row with the same bytes."""
        row = row | {"decoder": str(REVISION)}
        if described is not None:
            row.update(width=described.width, height=described.height, taken=described.taken)
        if original is not None:
            segment, number = original
            self._originals[segment.folder] = segment
            self._reused[segment.folder].append((len(self._images), number))
        self._images.append((row, dict(described.columns) if described else {}))

    def rows(self) -> Rows:
        wanted = self._context.columns
        for folder, pairs in self._reused.items():
            segment, (positions, numbers) = self._originals[folder], zip(*pairs, strict=True)
            held = wanted.keys() - segment.to_compute(wanted)
            copied = read_rows(self._context.store, segment, np.array(numbers), held)
            for i, cells in enumerate(copied.table.select(_OF_CONTENT).to_pylist()):
                row, columns = self._images[positions[i]]
                row.update(cells)
                for name in held:
                    columns.setdefault(name, copied.columns[name][i])
        table = pa.Table.from_pylist([row for row, _ in self._images] + self._skipped, ROWS)
        return Rows(table, {name: self._column(name) for name in wanted})

    def _column(self, name: str) -> Array:
        values = [columns[name] for _, columns in self._images]
        return np.array(values, object if name == THUMBNAIL else None)
