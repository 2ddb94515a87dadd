"""Rows of images with their metadata, as `Index.duplicates`, `diff` and others return them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Mask
from cbir_dist.display.row_text import values_of
from cbir_dist.store.user_columns import path_text, to_user_columns

if TYPE_CHECKING:
    import pandas as pd

#: Draws stored rows with at most so many thumbnails: a page with that title, or a notebook's cell.
Gallery = Callable[[pa.Table, int, str | None], str]
#: The most thumbnails in a notebook's cell.
CELL_LIMIT = 130
BATCH_ROWS = 2**14


class ImageTable:
    """A row for each of some images, with its metadata last.

    Iterating gives the `records`, and a notebook shows a gallery. A metadata column that is named
    like one of the table's own gets the prefix `meta_`.
    """

    def __init__(
        self, table: pa.Table, types: Mapping[str, str], title: str, gallery: Gallery
    ) -> None:
        """`table` holds paths as bytes and metadata as JSON, whose columns have `types`."""
        self._table, self._types, self._title, self._gallery = table, types, title, gallery
        self._path_columns = [field.name for field in table.schema if field.type == pa.binary()]

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """The `records`, without holding them all."""
        for batch in batches_of(self):
            yield from records_of(batch)

    def __repr__(self) -> str:
        return f"<{self._title}: {len(self):,} images>"

    def _repr_html_(self) -> str:
        return self._gallery(self._table, CELL_LIMIT, None)

    @property
    def column_names(self) -> list[str]:
        """The names of the columns."""
        return list(self._for_users(self._table.slice(0, 0)).column_names)

    def records(self) -> list[dict[str, Any]]:
        """A flat dict for each row. Paths can be opened even if they are not UTF-8."""
        return list(self)

    def to_arrow(self) -> pa.Table:
        """The rows as an Arrow table."""
        return self._for_users(self._table)

    def to_pandas(self) -> pd.DataFrame:
        """The rows as a DataFrame, with the paths of `records`."""
        return frame_of(self._with_exact_paths(self._table))

    def to_html(self, limit: int = 1000) -> str:
        """One self-contained page with at most `limit` thumbnails."""
        return self._gallery(self._table, limit, self._title)

    def _with_exact_paths(self, rows: pa.Table) -> pa.Table:
        """The columns that users see, but with paths as bytes, as they may not be UTF-8."""
        table = self._for_users(rows)
        for name in self._path_columns:
            table = table.set_column(table.schema.get_field_index(name), name, rows[name])
        return table

    def _for_users(self, rows: pa.Table) -> pa.Table:
        """Stored rows with their paths and hashes as text, and their metadata as columns."""
        table = to_user_columns(rows.drop_columns("metadata"), {})
        for name in set(self._path_columns) - {"path"}:  # these have nulls
            texts = pc.if_else(rows[name].is_valid(), path_text(rows[name].fill_null(b"")), None)
            table = table.set_column(table.schema.get_field_index(name), name, texts)
        own = set(table.column_names)
        metadata = to_user_columns(rows.select(["path", "metadata"]), self._types)
        for name in self._types:
            free = name
            while free.lower() in own or (free != name and free in self._types):
                free = f"meta_{free}"
            table = table.append_column(free, metadata[name])
        return table


def batches_of(images: ImageTable, chosen: Mask | None = None) -> Iterator[pa.Table]:
    """All the rows or the chosen ones, some thousands at a time, with paths as bytes."""
    table = images._table if chosen is None else images._table.filter(chosen)
    for start in range(0, len(table), BATCH_ROWS):
        yield images._with_exact_paths(table.slice(start, BATCH_ROWS))


def records_of(table: pa.Table) -> list[dict[str, Any]]:
    names, rows = table.column_names, zip(*map(values_of, table.columns), strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]


def frame_of(table: pa.Table) -> pd.DataFrame:
    import pandas as pd

    frame = table.to_pandas()
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.type == pa.binary():  # pandas' text type cannot hold a name that is not UTF-8
            frame[name] = pd.Series(values_of(column), dtype=object)
        elif column.type in nullable and column.null_count:  # floats would round a long number
            frame[name] = column.to_pandas(types_mapper=nullable.get)
    return frame
