"""Arrow columns from Python values. `pyarrow.array` does the same, but first imports pandas."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cbir_dist.arrays import Array


def column(values: Sequence[Any] | Array, kind: pa.DataType) -> pa.Array:
    """Text, bytes, booleans, numbers, or timestamps given as integers. None becomes null."""
    valid = None
    is_text = kind == pa.string()
    if not isinstance(values, np.ndarray) and None in values:
        valid = _bits([value is not None for value in values])
        blank = "" if is_text else b"" if kind == pa.binary() else 0
        values = [blank if value is None else value for value in values]
    if is_text or kind == pa.binary():
        items = list(map(str.encode, values) if is_text else values)
        offsets = np.zeros(len(items) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, items), np.int64, len(items)), out=offsets[1:])
        buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(b"".join(items))]
        # The cast narrows the offsets, and refuses those that would overflow.
        wide = pa.large_string() if is_text else pa.large_binary()
        return pa.Array.from_buffers(wide, len(items), buffers).cast(kind)
    if kind == pa.bool_():
        return pa.Array.from_buffers(kind, len(values), [valid, _bits(values)])
    code = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    numbers = np.ascontiguousarray(values, f"{code}{kind.byte_width}")
    return pa.Array.from_buffers(kind, len(values), [valid, pa.py_buffer(numbers)])


def _bits(flags: Sequence[Any] | Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.asarray(flags, bool), bitorder="little"))
