"""The user's own ids for the rows of a catalogue."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.errors import SourceError
from cbir_dist.sources.metadata import without_secrets


def as_identifiers(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """As text, and the same whether pandas held 3 or, beside a missing value, 3.0."""
    if pa.types.is_floating(values.type) or pa.types.is_list(values.type):
        return pa.array(
            [None if v is None else key_text(v) for v in values.to_pylist()], pa.string()
        )
    return values.cast(pa.string())


def key_text(value: object) -> str:
    return value if isinstance(value, str) else str(value).removesuffix(".0")


def key_column(table: pa.Table, key: str, name: str, first: int = 0) -> pa.ChunkedArray:
    """Each row's key. A reserved heading such as `id` has become `meta_id` by now."""
    headings = {heading.lower(): heading for heading in reversed(table.column_names)}
    heading = key if key in table.column_names else headings.get(key.lower())
    if not (heading := heading or headings.get(f"meta_{key.lower()}")):
        own = (heading for heading in table.column_names if not heading.startswith("cbir: "))
        raise SourceError(f"{name} has no column {key!r} for the key; it has {', '.join(own)}.")
    keys = as_identifiers(table[heading])
    if len(empty := np.flatnonzero(pc.equal(keys, "").fill_null(True))):
        raise SourceError(
            f"{name} has no {key} in row {first + empty[0] + 1}; every row needs its key."
        )
    firsts = np.asarray(pc.index_in(keys, keys))
    if len(repeats := np.flatnonzero(firsts != np.arange(len(keys)))):
        row = int(repeats[0])
        raise SourceError(
            f"{name} has the {key} {keys[row].as_py()!r} in rows {first + firsts[row] + 1} and "
            f"{first + row + 1}; give each row a key of its own."
        )
    return keys.cast(pa.binary())


def key_of(record: Mapping[str, Any], key: str, path: str) -> bytes:
    """The key of a shard's member, from its metadata."""
    values = [
        v for name, v in record.items() if name.lower() == key.lower() and v not in (None, "")
    ]
    if not values:
        raise SourceError(f"{path} has no {key}; every row needs its key.")
    return str(without_secrets(key_text(values[0]))).encode(errors="replace")
