"""Collecting one partition's rows, from decoded files and from rows that exist already."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cbir_dist.images.formats import decoder_version
from cbir_dist.images.revisions import REVISION
from cbir_dist.images.signature import SIGNATURE_BYTES
from cbir_dist.indexing.describe import Described
from cbir_dist.indexing.job import Job
from cbir_dist.store import Segment
from cbir_dist.store.segments import ROWS, Rows, read_rows

#: The columns that belong to the file, and not to its content.
Row = dict[str, Any]


class SegmentBuilder:
    def __init__(self, job: Job, capacity: int, lenders: Sequence[Segment]) -> None:
        self._job = job
        self._lenders = lenders
        self._images: list[Row] = []
        self._skipped: list[Row] = []
        self._features = np.empty((capacity, job.width), job.descriptor.dtype)
        self._signatures = np.empty((capacity, SIGNATURE_BYTES), np.uint8)
        self._borrowed: dict[int, list[tuple[int, Row]]] = defaultdict(list)

    def add(self, row: Row, outcome: Described | str) -> None:
        if isinstance(outcome, str):
            self._skipped.append(row | {"reason": outcome, "decoder": decoder_version()})
            return
        self._features[len(self._images)] = outcome.features
        self._signatures[len(self._images)] = outcome.signature
        row.update(width=outcome.width, height=outcome.height, taken=outcome.taken)
        self._images.append(row | {"decoder": str(REVISION)})

    def borrow(self, row: Row, segment: int, lender_row: int) -> None:
        """Add a file whose content an existing row describes."""
        self._borrowed[segment].append((lender_row, row | {"decoder": str(REVISION)}))

    def pieces(self) -> list[Rows]:
        count = len(self._images)
        table = pa.Table.from_pylist(self._images + self._skipped, ROWS)
        pieces = [Rows(table, self._features[:count], self._signatures[:count])]
        for position, borrowed in self._borrowed.items():
            numbers, rows = zip(*borrowed, strict=True)
            lent = read_rows(
                self._job.destination.store, self._lenders[position], np.array(numbers)
            )
            own = pa.Table.from_pylist(list(rows), ROWS)
            columns = [
                (own if name in ("path", "token", "metadata", "decoder") else lent.table)[name]
                for name in ROWS.names
            ]
            pieces.append(Rows(pa.table(columns, schema=ROWS), lent.features, lent.signatures))
        return pieces
