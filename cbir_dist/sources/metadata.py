"""A catalogue's metadata columns, to and from the JSON object that an index stores for each row."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.locations import without_secret

#: The columns that results have of their own. Metadata of such a name gets the prefix `meta_`.
RESERVED = frozenset(
    {"path", "query", "rank", "distance", "size", "width", "height", "taken", "sha256", "id"}
)
_UTC = pa.timestamp("us", "UTC")
_URL = re.compile(r"\b[A-Za-z][A-Za-z0-9+.-]{1,15}://[^\s\"<>\\]+")
_ROWS_PER_CHUNK = 65_536
_PLAIN_TYPES: dict[type, str] = {bool: "bool", int: "int64", float: "double"}


def as_text(value: object) -> str:
    """Any value as text. Bytes are decoded if they are UTF-8, and are hexadecimal otherwise."""
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
        return value.hex()
    return _encode(value) if isinstance(value, dict | list) else str(value)


_encode, _encode_lines = (
    json.JSONEncoder(ensure_ascii=False, separators=(between, ":"), default=as_text).encode
    for between in ",\n"
)


def without_secrets(value: Any) -> Any:
    """Text, or a list of texts, without the password or signature of any URL in it."""
    if isinstance(value, list):
        return list(map(without_secrets, value))
    if isinstance(value, str) and "://" in value:
        return _URL.sub(lambda url: without_secret(url[0]), value)
    return value


def storable(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column with no secret, in one of the few types that survive JSON or else as text."""
    texts = values = _in_storable_type(values)
    while pa.types.is_list(texts.type):
        texts = pc.list_flatten(texts)
    if texts.type == pa.string() and pc.any(pc.match_substring_regex(texts, r"://\S*[=@]")).as_py():
        return pa.chunked_array([without_secrets(values.to_pylist())], values.type)
    return values


def _in_storable_type(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if kind := _storable_type(values.type):
        return values.cast(kind, safe=False)
    spell: Callable[[Any], str] = as_text
    if "binary" in str(values.type) and not pa.types.is_nested(values.type):
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.large_binary()).cast(pa.string())
        spell = bytes.hex  # all of a column of hashes, though a few may happen to be UTF-8
    texts = [None if value is None else spell(value) for value in values.to_pylist()]
    return pa.chunked_array([pa.array(texts, pa.string())])


def metadata_json(table: pa.Table) -> tuple[pa.ChunkedArray, dict[str, str]]:
    """Each row as JSON, and the columns' types by name.

    Keys are sorted and empty cells left out, so that moving or adding a column changes no row.
    """
    types = {field.name: _name_of(field.type) for field in table.schema}
    names, chunks = sorted(types), []
    if not names:
        return pa.chunked_array([pa.nulls(table.num_rows, pa.string())]), types
    for start in range(0, table.num_rows, _ROWS_PER_CHUNK):
        part = table.slice(start, _ROWS_PER_CHUNK)
        members = pc.binary_join_element_wise(*(_members(n, part[n]) for n in names), "")
        texts = pc.binary_join_element_wise(pc.binary_replace_slice(members, 0, 1, "{"), "}", "")
        chunks.append(pc.if_else(pc.equal(members, ""), None, texts))
    return pa.chunked_array(chunks, pa.string()), types


def _members(name: str, column: pa.ChunkedArray) -> pa.Array:
    """Each cell as `,"name":value`, or as nothing if it is empty."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
    values = column.cast(_in_json(column.type)).to_pylist()
    if pa.types.is_nested(column.type):
        texts = pa.array(map(_encode, _finite(values)), pa.string())
    else:  # JSON escapes a line break inside a string, so each one here separates two values
        texts = pa.array(_encode_lines(values)[1:-1].split("\n"), pa.string())
    members = pc.binary_join_element_wise(f",{_encode(name)}:", texts, "")
    return pc.if_else(pc.equal(texts, "null"), "", members)


def seen_types(types: Mapping[str, str], table: pa.Table) -> dict[str, str]:
    """Among several tables, a column that is empty in one passes for text there, and is not."""
    return {n: t for n, t in types.items() if t != "string" or table[n].null_count < len(table)}


def record_json(record: Mapping[str, Any]) -> tuple[str | None, dict[str, str]]:
    """Like `metadata_json`, for one row whose columns may differ from the next one's."""
    cells, types = {}, {}
    for name, value in record.items():
        if (value := _finite(value)) is not None and value != []:
            while name.lower() in RESERVED or name in cells:
                name = f"meta_{name}"
            cells[name], types[name] = _cell(value)
    text = _encode(dict(sorted(cells.items()))).encode(errors="replace").decode()
    return text if cells else None, types


def merged_types(all_types: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Where a column's types differ, numbers are floats and the rest text."""
    merged: dict[str, str] = {}
    for types in all_types:
        for name, kind in types.items():
            merged[name] = _common_type(kind, merged.get(name, kind))
    return merged


def _common_type(one: str, other: str) -> str:
    if one == other:
        return one
    if one.startswith("list<") and other.startswith("list<"):
        return f"list<{_common_type(one[5:-1], other[5:-1])}>"
    return "double" if {one, other} == {"int64", "double"} else "string"


def _cell(value: Any) -> tuple[Any, str]:
    """A value as JSON holds it, and the name of its type."""
    if isinstance(value, str):
        return without_secrets(value), "string"
    if kind := _PLAIN_TYPES.get(type(value)):
        return (value, kind) if kind != "int64" or abs(value) < 2**63 else (str(value), "string")
    if isinstance(value, list) and value and {*map(type, value)} <= {*_PLAIN_TYPES, str}:
        items, kinds = zip(*map(_cell, value), strict=True)
        return list(items), f"list<{merged_types({'': kind} for kind in kinds)['']}>"
    if isinstance(value, date | Decimal):
        values = storable(pa.chunked_array([[value]]))
        return values.cast(_in_json(values.type))[0].as_py(), _name_of(values.type)
    return without_secrets(as_text(value)), "string"


def metadata_table(json_column: pa.Array | pa.ChunkedArray, types: Mapping[str, str]) -> pa.Table:
    """The inverse of `metadata_json`. What a row lacks, or holds in an unusable type, is null."""
    from pyarrow import json as arrow_json

    schema = pa.schema([(name, _type_named(kind)) for name, kind in types.items()])
    if not types:
        return pa.Table.from_arrays([json_column], ["json"]).select([])  # keeps the row count
    if not len(json_column):
        return pa.Table.from_batches([], schema)
    lines = [text or "{}" for text in json_column.to_pylist()]
    try:
        return arrow_json.read_json(
            pa.BufferReader("\n".join(lines).encode()),
            arrow_json.ReadOptions(
                use_threads=False, block_size=max(1 << 20, 8 * max(map(len, lines)))
            ),
            arrow_json.ParseOptions(
                pa.schema([field.with_type(_in_json(field.type)) for field in schema]),
                unexpected_field_behavior="ignore",
            ),
        ).cast(schema)
    except pa.ArrowInvalid:  # a column has changed type since some row was written
        rows = list(map(json.loads, lines))
        arrays = [
            pa.array([_converted(row.get(field.name), field.type) for row in rows], field.type)
            for field in schema
        ]
        return pa.Table.from_arrays(arrays, schema=schema)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become missing values."""
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _converted(value: Any, kind: pa.DataType) -> Any:
    if value is not None and kind == pa.string():
        return value if isinstance(value, str) else _encode(value)
    if isinstance(value, list) and pa.types.is_list(kind):
        return [_converted(item, kind.value_type) for item in value]
    with suppress(pa.ArrowException, OverflowError):
        return None if value is None else pa.array([value]).cast(kind)[0].as_py()
    return None


def _storable_type(kind: pa.DataType) -> pa.DataType | None:
    is_ = pa.types
    if kind in (pa.bool_(), pa.uint64()):
        return kind
    if is_.is_integer(kind):
        return pa.int64()
    if is_.is_floating(kind) or is_.is_decimal(kind):
        return pa.float64()
    if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        return pa.string()
    if is_.is_timestamp(kind):
        return _UTC if kind.tz else pa.timestamp("us")
    if is_.is_date(kind):
        return pa.date32()
    if is_.is_list(kind) or is_.is_large_list(kind) or is_.is_fixed_size_list(kind):
        item = _storable_type(kind.value_type)
        return pa.list_(item) if item and item == _in_json(item) else None
    return None


def _in_json(kind: pa.DataType) -> pa.DataType:
    return pa.string() if pa.types.is_temporal(kind) else kind


def _name_of(kind: pa.DataType) -> str:
    return f"list<{_name_of(kind.value_type)}>" if pa.types.is_list(kind) else str(kind)


def _type_named(name: str) -> pa.DataType:
    if item := re.fullmatch(r"list<(.*)>", name):
        return pa.list_(_type_named(item[1]))
    return _UTC if name == str(_UTC) else pa.type_for_alias(name)
