"""Rows of images with their metadata, as `Index.duplicates`, `diff` and others return them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.locations import redact
from cbir_dist.store import View
from cbir_dist.store.user_columns import path_text, to_user_columns

if TYPE_CHECKING:
    import pandas as pd

#: Draws stored rows with at most so many thumbnails: a page with that title, or a notebook's cell.
Gallery = Callable[[pa.Table, int, str | None], str]


def page_facts(view: View, options: Mapping[str, object]) -> dict[str, object]:
    """What a written page states: its index, its snapshot, and the options that were given."""
    facts = {"index": view.store.location, "snapshot": view.snapshot.number, **options}
    return {n: redact(str(v)) for n, v in facts.items() if v is not None and v is not False}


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
        for start in range(0, len(self), 4096):
            rows = self._table.slice(start, 4096)
            records = self._for_users(rows).to_pylist()
            for name in self._path_columns:
                for record, path in zip(records, _openable(rows[name]), strict=True):
                    record[name] = path
            yield from records

    def __repr__(self) -> str:
        return f"<{self._title}: {len(self):,} images>"

    def _repr_html_(self) -> str:
        from cbir_dist.display.gallery import CELL_LIMIT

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
        import pandas as pd

        frame = self.to_arrow().to_pandas()
        for name in self._path_columns:
            frame[name] = pd.Series(_openable(self._table[name]), dtype=object)
        return frame

    def to_html(self, limit: int = 1000) -> str:
        """One self-contained page with at most `limit` thumbnails."""
        return self._gallery(self._table, limit, self._title)

    def _for_users(self, rows: pa.Table) -> pa.Table:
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


def _openable(paths: pa.ChunkedArray) -> list[str | None]:
    return [None if path is None else os.fsdecode(path) for path in paths.to_pylist()]
