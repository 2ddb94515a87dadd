"""Which images a query may return: those under a folder, and those that pass a SQL filter."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Mask
from cbir_dist.errors import UsageError
from cbir_dist.locations import PathLike, absolute, join
from cbir_dist.search.columns import metadata_types, readable
from cbir_dist.search.resident import Visit
from cbir_dist.store import Partition, View
from cbir_dist.store.view import IMAGES

#: A filter that uses one of these can change its mind, so its result is not kept.
_VOLATILE = re.compile(r"now|today|current_|_timestamp|local|age\s*\(|ago|random|uuid", re.I)


@dataclass(frozen=True)
class Selection:
    under: bytes | None = None
    where: str | None = None
    types: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, view: View, under: PathLike | None, where: str | None) -> "Selection":
        """Checked here, so that a mistake is reported before any scan."""
        prefix = None if under is None else os.fsencode(join(absolute(under), ""))
        if where is None:
            return cls(prefix)
        types = metadata_types(view.snapshot.sources)
        _passes(IMAGES.empty_table(), where, types)
        return cls(prefix, where, tuple(types.items()))

    def allowed(self, partition: Partition, visit: Visit) -> Mask | None:
        """The rows that count; None for all."""
        live = partition.live if partition.segment.deleted_images else None
        if self.under is None and self.where is None:
            return live
        if self.where and _VOLATILE.search(self.where):
            chosen = self._choose(visit.table(partition))
        else:
            key = self, partition.segment.folder, partition.source.root, partition.first_id
            chosen = visit.cached(key, lambda: self._choose(visit.table(partition)), len)
        return chosen if live is None else chosen & live

    def _choose(self, rows: pa.Table) -> Mask:
        chosen = np.ones(len(rows), np.bool_)
        if self.under is not None:
            chosen &= pc.starts_with(rows["path"], self.under).to_numpy()
        if self.where is not None and chosen.any():
            chosen &= _passes(rows, self.where, dict(self.types))
        return chosen


def _passes(rows: pa.Table, where: str, types: Mapping[str, str]) -> Mask:
    import duckdb

    if "sha256" not in where.lower() and len(rows):  # spelling out the hashes is the slow part
        rows = rows.drop_columns("sha256")
    table = readable(rows, types)
    try:
        with _database().cursor() as cursor:
            relation, condition = cursor.from_arrow(table), duckdb.SQLExpression(where)
            is_test = relation.select(condition).types == ["BOOLEAN"]
            passing = pa.table(relation.filter(condition).select("id"))["id"]
    except duckdb.Error as error:
        raise UsageError(
            f"Cannot apply the filter {where!r}: {str(error).splitlines()[0].rstrip('.!')}. "
            f"It is a SQL condition on the columns {', '.join([*IMAGES.names[:-1], *types])}; "
            "put text in single quotes."
        ) from error
    if not is_test:
        raise UsageError(f"The filter {where!r} is not a condition on a row, such as width > 800.")
    return np.isin(table["id"].to_numpy(), passing.to_numpy())


@cache
def _database() -> Any:
    """A filter sees its rows and nothing else: no files, no extensions, no Python variables."""
    import duckdb

    settings: dict[str, Any] = {
        "enable_external_access": False,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "threads": 1,
        "lock_configuration": True,
    }
    return duckdb.connect(config=settings)
