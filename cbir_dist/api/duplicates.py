"""Groups of copies, as `Index.duplicates` returns them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.cluster import Cluster
from cbir_dist.locations import PathLike
from cbir_dist.store import View
from cbir_dist.store.image_reader import ImageReader
from cbir_dist.store.user_columns import path_text

if TYPE_CHECKING:
    import pandas as pd

_PATHS = ("path", "copy_of")


class Duplicates:
    """A row for each file that has a copy. Each group starts with the best copy.

    Iterating gives the `records`, and a notebook shows a gallery.

    Examples
    --------
    >>> [row["path"] for row in index.duplicates() if not row["keep"]]
    []
    """

    def __init__(self, copies: pa.Table, readers: Mapping[str, ImageReader]) -> None:
        """`readers` has that of each index, by its name in the column `index`."""
        self._table, self._readers = copies, readers

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """The `records`, without holding them all."""
        for batch in self._table.to_batches(4096):
            for row in batch.to_pylist():
                yield row | {name: _openable(row[name]) for name in _PATHS}

    def __repr__(self) -> str:
        return f"<Duplicates: {len(self):,} files in {self.groups:,} groups>"

    def _repr_html_(self) -> str:
        from cbir_dist.display.gallery import CELL_LIMIT, duplicates_gallery

        return duplicates_gallery(self._table, self._readers, CELL_LIMIT)

    @property
    def groups(self) -> int:
        """The number of groups. They are numbered from 1."""
        return int(self._table["group"][-1].as_py()) if len(self) else 0

    def records(self) -> list[dict[str, Any]]:
        """A flat dict for each file. Paths can be opened even if they are not UTF-8."""
        return list(self)

    def to_arrow(self) -> pa.Table:
        """The columns of `to_pandas`."""
        columns = dict(zip(self._table.column_names, self._table.columns, strict=True))
        # `path_text` takes no nulls.
        originals = path_text(columns["copy_of"].fill_null(b""))
        columns["copy_of"] = pc.if_else(columns["keep"], None, originals)
        return pa.table(columns | {"path": path_text(columns["path"])})

    def to_pandas(self) -> pd.DataFrame:
        """Columns: group, path, keep, kind, distance, id, sizes, index, reason, copy_of."""
        import pandas as pd

        frame = self._table.to_pandas()
        for name in _PATHS:
            frame[name] = pd.Series(map(_openable, self._table[name].to_pylist()), dtype=object)
        return frame

    def to_html(self, limit: int = 1000) -> str:
        """One self-contained page with at most `limit` thumbnails."""
        from cbir_dist.display.gallery import duplicates_gallery

        return duplicates_gallery(self._table, self._readers, limit, "Duplicates")


def _openable(path: bytes | None) -> str | None:
    return None if path is None else os.fsdecode(path)


def find_copies(
    cluster: Cluster,
    view: View,
    against: View | None,
    threshold: float | None,
    prefer: PathLike | Sequence[PathLike],
    spare: str,
) -> Duplicates:
    with cluster.starting() as connect:
        # Imported here, while the local workers start.
        from cbir_dist.analysis.duplicates import DEFAULT_THRESHOLD, find_duplicates

        chosen = DEFAULT_THRESHOLD if threshold is None else threshold
        copies = find_duplicates(connect(), view, against, chosen, prefer, spare)
    views = {"this": view, "against": against}
    return Duplicates(copies, {side: v.reader for side, v in views.items() if v})
