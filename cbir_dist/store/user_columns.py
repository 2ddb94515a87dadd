"""Stored image rows as the columns that users see in frames, filters and exports."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from cbir_dist.sources.metadata import merged_types, metadata_table
from cbir_dist.store import Source


def metadata_types(sources: Iterable[Source]) -> dict[str, str]:
    """Every source's metadata columns."""
    return merged_types(source.columns for source in sources)


def to_user_columns(rows: pa.Table, types: Mapping[str, str]) -> pa.Table:
    """Paths and hashes as text, and a typed column for each kind of metadata."""
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    columns["path"] = path_text(rows["path"])
    if "sha256" in columns:
        columns["sha256"] = pa.array(map(bytes.hex, rows["sha256"].to_pylist()), pa.string())
    if (metadata := columns.pop("metadata", None)) is not None and types:
        extra = metadata_table(metadata, types)
        columns.update(zip(extra.column_names, extra.columns, strict=True))
    return pa.table(columns)


def path_text(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    r"""Arrow's text must be UTF-8, so any other byte of a name is spelled as \xNN."""
    try:
        return paths.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.chunked_array([[p.decode(errors="backslashreplace") for p in paths.to_pylist()]])
