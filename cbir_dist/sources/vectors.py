"""Ready-made vectors: a column of Parquet files, or clip-retrieval's .npy files beside them."""

import os
import re
from collections import Counter
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Floats, Mask
from cbir_dist.errors import SourceError, UsageError
from cbir_dist.locations import holds_secret, join
from cbir_dist.sources.catalogue import other_columns, resolve
from cbir_dist.sources.containers.parquet import (
    batches,
    open_table,
    plain_columns,
    share,
    with_class_names,
)
from cbir_dist.sources.containers.protocol import BrokenShardError, Part, Shard
from cbir_dist.sources.csv_layout import renamed
from cbir_dist.sources.exclusion import excluded_paths
from cbir_dist.sources.keys import key_column
from cbir_dist.sources.listing import Listing
from cbir_dist.sources.metadata import metadata_json, seen_types, storable
from cbir_dist.sources.tables import without_row_numbers

_NPY = re.compile(r"(.*/)?img_emb/img_emb_(\d+)\.npy")


class VectorRows(NamedTuple):
    #: The number in its file of the first row.
    first: int
    vectors: Floats
    other_columns: pa.Table


class BadVectorError(SourceError):
    """Unlike a broken file, it stops the run: the program that made the vectors is at fault."""


def table_beside(location: str) -> str | None:
    """Where clip-retrieval puts the metadata of one of its .npy files."""
    match = _NPY.fullmatch(location)
    return match and f"{match[1] or ''}metadata/metadata_{match[2]}.parquet"


def read_vectors(
    name: str,
    table: Shard,
    column: str | None,
    matrix: Shard | None,
    key: str | None,
    part: Part,
    most_rows: int,
) -> Generator[VectorRows, None, None]:
    """The part's rows. The vectors are in `column`, or else in the .npy file `matrix`."""
    with open_table(table) as file:
        rows, schema = share(file, part), file.schema_arrow
        heading = _heading(name, schema, column) if column and rows else None
        plain, kept = plain_columns(schema), ("path", (key or "path").lower())
        names = [name for name in schema.names if name in plain or name.lower() in kept]
        for first, batch in batches(file, rows, names, most_rows):
            columns = with_class_names(pa.table(batch), schema)
            if matrix is None:
                vectors = _from_lists(name, first, columns[heading].combine_chunks())
                columns = columns.drop_columns(heading)
            else:
                vectors = _from_npy(
                    matrix, range(first, first + len(batch)), file.metadata.num_rows
                )
            _check_values(name, first, vectors)
            yield VectorRows(first, vectors, columns)


def listing_of_vectors(
    table: pa.Table, name: str, folder: str, rows: range, key: str | None, exclude: Sequence[str]
) -> tuple[Listing, Mask]:
    """The path, key and metadata of the rows that are not excluded, and which those are.

    Without a path that can be stored, a row has its file's and then its number.
    """
    table = without_row_numbers(table)
    texts = [f.name for f in table.schema if re.search("string|binary", str(f.type))]
    texts = [heading for heading in texts if not pa.types.is_nested(table[heading].type)]
    heading = dict(zip(renamed(texts, ["path"]), texts, strict=True)).get("path")
    numbers = pc.ascii_lpad(pa.array(np.array(rows)).cast(pa.string()), 6, "0").cast(pa.binary())
    paths = pc.binary_replace_slice(numbers, 0, 0, os.fsencode(join(name, "")))
    columns = other_columns(table.drop_columns(heading or []), name, has_version=False)[0]
    others = pa.table({"path": paths} | columns).drop_columns("path")
    if heading:
        written = (os.fsdecode(path or "") for path in table[heading].to_pylist())
        located = (os.fsencode(resolve(t, folder)) if _is_storable(t) else None for t in written)
        paths = pc.coalesce(pa.array(located, pa.binary()), paths)
    keys = pa.nulls(len(rows), pa.binary())
    if key is not None:
        columns |= {heading: storable(table[heading])} if heading else {}
        keys = key_column(pa.table(columns), key, name, rows.start)
    metadata, types = metadata_json(others)
    files = pa.table({"path": paths, "key": keys, "metadata": metadata})
    kept = ~excluded_paths(files["path"], exclude, "")
    ignored = +Counter(excluded=int((~kept).sum()))
    files = files.filter(kept) if ignored else files
    return Listing(files, ignored=ignored, types=seen_types(types, others)), kept


def _is_storable(path: str) -> bool:
    return bool(path) and "\0" not in path and not holds_secret(path.strip())


def _heading(name: str, schema: pa.Schema, column: str) -> str:
    lists = [f.name for f in schema if _holds_numbers(f.type)]
    if not (found := [heading for heading in lists if heading.lower() == column.lower()]):
        is_text = column in schema.names and "string" in str(schema.field(column).type)
        raise UsageError(
            f"{name} has no column {column!r} of lists of numbers; "
            f"those that it has are: {', '.join(lists) or 'none'}."
            + " That one is text, as Dask makes it unless dataframe.convert-string is off."
            * is_text
        )
    return str(found[0])


def _holds_numbers(kind: pa.DataType) -> bool:
    """A tensor column is a list of a fixed size underneath."""
    kind = getattr(kind, "storage_type", kind)
    item = getattr(kind, "value_type", pa.null()) if pa.types.is_nested(kind) else pa.null()
    return bool(pa.types.is_floating(item) or pa.types.is_integer(item))


def _from_lists(location: str, first: int, lists: pa.Array) -> Floats:
    lists = getattr(lists, "storage", lists)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    usual = int(np.bincount(lengths)[1:].argmax()) + 1 if lengths.any() else 1
    if len(wrong := np.flatnonzero(lengths != usual)):
        fault = f"has {lengths[wrong[0]]} numbers and the others have {usual}"
        raise _bad_vector(location, first + int(wrong[0]), fault)
    values = lists.flatten().to_numpy(zero_copy_only=False)  # a null becomes NaN
    return np.asarray(values, np.float32).reshape(-1, usual)


def _from_npy(matrix: Shard, rows: range, expected: int) -> Floats:
    with matrix.open(1 << 12) as file:
        version = np.lib.format.read_magic(file)
        read_header = getattr(np.lib.format, f"read_array_header_{min(version[0], 2)}_0")
        shape, by_columns, dtype = read_header(file)
        if by_columns or len(shape) != 2 or dtype.kind not in "fiu" or shape[0] != expected:
            raise BrokenShardError(f"it is not a C-ordered matrix with {expected:,} rows")
        row_bytes = shape[1] * dtype.itemsize
        file.seek(rows.start * row_bytes, os.SEEK_CUR)
        if len(data := file.read(len(rows) * row_bytes)) < len(rows) * row_bytes:
            raise BrokenShardError("it is cut short")
    return np.frombuffer(data, dtype).reshape(len(rows), -1).astype(np.float32)


def _check_values(location: str, first: int, vectors: Floats) -> None:
    if len(bad := np.flatnonzero(~np.isfinite(vectors).all(axis=1))):
        raise _bad_vector(location, first + int(bad[0]), "holds NaN, infinity or a null")
    if len(bad := np.flatnonzero(~vectors.any(axis=1))):
        raise _bad_vector(location, first + int(bad[0]), "is all zeros, and so has no direction")


def _bad_vector(location: str, row: int, fault: str) -> BadVectorError:
    return BadVectorError(
        f"The vector in row {row + 1} of {location} {fault}; correct it or drop the row. "
        "Nothing was changed."
    )
