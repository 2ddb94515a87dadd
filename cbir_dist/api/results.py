"""What a query returns."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

import pyarrow as pa

from cbir_dist.api.image_table import BATCH_ROWS, CELL_LIMIT, frame_of, records_of
from cbir_dist.arrays import Pixels
from cbir_dist.metrics.top_k import ranks
from cbir_dist.search.hits import Hits, as_table
from cbir_dist.sources.metadata import metadata_table
from cbir_dist.store import View
from cbir_dist.store.user_columns import metadata_types, to_user_columns

if TYPE_CHECKING:
    import pandas as pd

_LEADING = ["query", "rank", "path", "distance"]
_SHOWN = 24


@dataclass(frozen=True, eq=False)
class Query:
    #: The path or text as it was given; for any other form, the position in the list of queries.
    label: str | int
    location: str | None = field(default=None, repr=False)
    pixels: Pixels | None = field(default=None, repr=False)
    text: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Hit:
    """One result. Given to `Index.query`, it is searched for without being read again.

    Attributes
    ----------
    query : str or int
        The query's path or text as given, or else its position in the list of queries.
    rank, distance : int, float
        The place among the query's results, from 1, and the distance from the query.
    path : str
        An absolute path or a URL.
    id : int
        Names the image within the snapshot that it came from.
    size, sha256 : int, str
        Of the file.
    width, height, taken : int, int, datetime or None
        The size as displayed, and the EXIF time.
    metadata : dict
        The image's columns in its catalogue.
    """

    query: str | int
    rank: int
    path: str
    distance: float
    id: int
    size: int
    width: int
    height: int
    taken: datetime | None
    sha256: str
    metadata: dict[str, Any]


class Results(Sequence[Hit]):
    """A sequence of `Hit`s in the order of query and rank. A notebook shows it as a gallery.

    Attributes
    ----------
    failed : dict
        With `skip_bad`, the reason for each query image that could not be used.

    Examples
    --------
    >>> list(index.query("photos/red/000.jpg").to_pandas().columns[:4])
    ['query', 'rank', 'path', 'distance']
    """

    def __init__(
        self,
        view: View,
        queries: Sequence[Query],
        hits: Hits | pa.Table,
        failed: Mapping[str | int, str] | None = None,
        options: Mapping[str, object] | None = None,
    ) -> None:
        """`options` are those of the call, which a written page states."""
        self._view, self._found, self._options = view, hits, options or {}
        self.queries = queries
        self.failed = failed or {}

    def __len__(self) -> int:
        return len(self._found)

    def __reduce__(self) -> tuple[Any, ...]:
        return Results, (self._view, self.queries, self._table, self.failed, self._options)

    @overload
    def __getitem__(self, position: int) -> Hit: ...
    @overload
    def __getitem__(self, position: slice) -> list[Hit]: ...
    def __getitem__(self, position: int | slice) -> Hit | list[Hit]:
        return self._hits[position]

    def __iter__(self) -> Iterator[Hit]:
        return iter(self._hits)

    def __repr__(self) -> str:
        lines = [
            f"{hit.query!r} {hit.rank} {hit.distance:.4f} {hit.path!r}" for hit in self[:_SHOWN]
        ]
        return "\n".join([f"<{len(self)} hits for {len(self.queries)} queries>", *lines])

    def _repr_html_(self) -> str:
        return self._gallery(CELL_LIMIT, None)

    @property
    def column_names(self) -> list[str]:
        """The names of the columns of `to_pandas`."""
        return list(self._columns().column_names)

    @property
    def paths(self) -> list[str]:
        """The path of each hit."""
        if isinstance(self._found, Hits):
            return self._found.paths()
        return list(map(os.fsdecode, self._table["path"].to_pylist()))

    def records(self) -> list[dict[str, Any]]:
        """A flat dict for each hit. Paths can be opened even if they are not UTF-8."""
        records = records_of(self._with_exact_paths())
        for record in records:
            record["query"] = self.queries[record["query"]].label
        return records

    def to_pandas(self) -> pd.DataFrame:
        """Columns: query, rank, path, distance, the other fields of `Hit`, then metadata."""
        import pandas as pd

        frame = frame_of(self._with_exact_paths())
        frame["query"] = pd.Series([self.queries[i].label for i in frame["query"]], dtype=object)
        return frame

    def to_arrow(self) -> pa.Table:
        """The columns of `to_pandas`. `query` is text unless every label is a position."""
        table, labels = self._columns(), [query.label for query in self.queries]
        if any(isinstance(label, str) for label in labels):
            labels = [os.fsencode(str(label)).decode(errors="backslashreplace") for label in labels]
        return table.set_column(0, "query", pa.array(labels).take(table["query"]))

    def to_html(self, limit: int = 1000) -> str:
        """One self-contained page with at most `limit` thumbnails."""
        return self._gallery(limit, "Similar images")

    def _gallery(self, limit: int, title: str | None) -> str:
        from cbir_dist.display.gallery import hits_gallery
        from cbir_dist.display.rendering import page_facts

        reader, about = self._view.reader, page_facts(self._view, self._options)
        return hits_gallery(self.queries, self._table, self.failed, reader, limit, title, about)

    def _with_exact_paths(self) -> pa.Table:
        """Paths are bytes, as they may not be UTF-8."""
        return self._columns().set_column(_LEADING.index("path"), "path", self._table["path"])

    def _columns(self) -> pa.Table:
        """The columns that users see, except that `query` is a position in `queries`."""
        table = to_user_columns(self._table, metadata_types(self._view.snapshot.sources))
        table = table.append_column("rank", pa.array(ranks(table["query"].to_numpy()) + 1))
        return table.select([*_LEADING, *(n for n in table.column_names if n not in _LEADING)])

    @property
    def _table(self) -> pa.Table:
        self._found = as_table(self._found)
        return self._found

    @cached_property
    def _hits(self) -> list[Hit]:
        """Not made from `records`, whose steps in Arrow cost more than a small search."""
        table, types = self._table, metadata_types(self._view.snapshot.sources)
        columns = table.drop_columns("metadata").to_pydict()
        columns["rank"] = (ranks(table["query"].to_numpy()) + 1).tolist()
        columns["query"] = [self.queries[position].label for position in columns["query"]]
        columns["path"] = list(map(os.fsdecode, columns["path"]))
        columns["sha256"] = list(map(bytes.hex, columns["sha256"]))
        columns["metadata"] = (
            metadata_table(table["metadata"], types).to_pylist()
            if types
            else [{} for _ in columns["id"]]
        )
        return list(map(Hit, *(columns[each.name] for each in fields(Hit))))


def batches_of_hits(results: Results) -> list[pa.Table]:
    """Like `batches_of`, for queries that were paths or texts."""
    labels = pa.array([os.fsencode(str(query.label)) for query in results.queries], pa.binary())
    table = results._with_exact_paths()
    table = table.set_column(0, "query", labels.take(table["query"]))
    return [table.slice(start, BATCH_ROWS) for start in range(0, len(table), BATCH_ROWS)]
