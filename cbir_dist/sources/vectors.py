"""Ready-made vectors: a column of Parquet files, or clip-retrieval's .npy files beside them."""

import os
import re
from collections.abc import Generator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Floats
from cbir_dist.errors import SourceError, UsageError
from cbir_dist.locations import redact
from cbir_dist.sources.containers.parquet import batches, open_table, share
from cbir_dist.sources.containers.protocol import BrokenShardError, Part, Shard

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
    table: Shard, column: str | None, matrix: Shard | None, part: Part, most_rows: int
) -> Generator[VectorRows, None, None]:
    """The part's rows. The vectors are in `column`, or else in the .npy file `matrix`."""
    with open_table(table) as file:
        rows, heading = share(file, part), column and _heading(table, file.schema_arrow, column)
        for first, batch in batches(file, rows, file.schema_arrow.names, most_rows):
            columns = pa.table(batch)
            if matrix is None:
                vectors = _from_lists(table.location, first, columns[heading].combine_chunks())
                columns = columns.drop_columns(heading)
            else:
                vectors = _from_npy(
                    matrix, range(first, first + len(batch)), file.metadata.num_rows
                )
            _check_values((matrix or table).location, first, vectors)
            yield VectorRows(first, vectors, columns)


def _heading(table: Shard, schema: pa.Schema, column: str) -> str:
    lists = [f.name for f in schema if "list" in str(f.type) and _is_number(f.type.value_type)]
    if not (found := [name for name in lists if name.lower() == column.lower()]):
        raise UsageError(
            f"{redact(table.location)} has no column {column!r} of lists of numbers; "
            f"those that it has are: {', '.join(lists) or 'none'}."
        )
    return str(found[0])


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def _from_lists(location: str, first: int, lists: pa.Array) -> Floats:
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
        f"The vector in row {row + 1} of {redact(location)} {fault}; correct it or drop the row. "
        "Nothing was changed."
    )
