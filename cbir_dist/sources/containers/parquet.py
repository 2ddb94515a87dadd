"""Parquet tables with images as bytes, or as Hugging Face's struct of `bytes` and `path`.

A member's name is its row's number, followed by the file name that the row gives, if any.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cbir_dist.errors import UsageError
from cbir_dist.locations import redact
from cbir_dist.sources.containers.protocol import TOO_LARGE, Bounds, Member, Members, Part, Shard
from cbir_dist.sources.csv_layout import renamed
from cbir_dist.sources.tables import without_row_numbers
from cbir_dist.storage.protocol import MAX_BYTES
from cbir_dist.storage.stream import BLOCK_BYTES

_BATCH_BYTES = 16 << 20
_BYTES = re.compile(r"(^|[ =])(large_)?binary(_view)?\b(?!:)")
_USUAL_NAMES = ("image", "img", "jpg", "jpeg", "png", "webp", "bytes")


@contextmanager
def open_table(shard: Shard) -> Iterator[pq.ParquetFile]:
    with shard.open(1 << 12) as file:
        yield pq.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False)


def holds_images(shard: Shard) -> bool:
    """A table with a column of paths is a catalogue, unless its images have a usual heading."""
    with open_table(shard) as table:
        schema = table.schema_arrow
    found = [schema.field(name) for name in _image_columns(schema)]
    has_paths = "path" in renamed(schema.names, ["path"])
    return any(_is_usual(field) or not has_paths for field in found)


def members(shard: Shard, part: Part, wants: Callable[[str], bool], bounds: Bounds) -> Members:
    with open_table(shard) as table:
        heading, schema = _chosen_column(shard, table), table.schema_arrow
        for first, batch in batches(table, share(table, part), [heading, *plain_columns(schema)]):
            others = without_row_numbers(pa.table(batch).drop_columns(heading))
            cells = with_class_names(others, schema).to_pylist()
            for i, image in enumerate(batch[heading].to_pylist()):
                name, data = _named_content(first + i, image)
                if wants(name):
                    yield Member(name, data, cells[i] if cells else {})


def read(shard: Shard, name: str) -> bytes:
    """Reads the images of the row's group, up to the row."""
    row = int(match[0]) if (match := re.match(r"\d+", name)) else -1
    with open_table(shard) as table:
        heading = _chosen_column(shard, table)
        for _, batch in batches(table, range(row, row + 1), [heading]):
            found, data = _named_content(row, batch[heading][0].as_py())
            if found == name and isinstance(data, bytes):
                return data
    raise FileNotFoundError("the table has no such row")


def plain_columns(schema: pa.Schema) -> list[str]:
    """Those that can be metadata: not images, sounds or lists of them."""
    return [field.name for field in schema if not _BYTES.search(str(field.type))]


def _holds_bytes(field: pa.Field) -> bool:
    if pa.types.is_struct(field.type):
        return any(child.name == "bytes" and _holds_bytes(child) for child in field.type)
    return field.type in (pa.binary(), pa.large_binary(), pa.binary_view())


def _image_columns(schema: pa.Schema) -> list[str]:
    found = [field for field in schema if _holds_bytes(field)]
    return [field.name for field in list(filter(_is_usual, found)) or found]


def _is_usual(field: pa.Field) -> bool:
    return field.name.lower() in _USUAL_NAMES or pa.types.is_struct(field.type)


def _chosen_column(shard: Shard, table: pq.ParquetFile) -> str:
    possible = [field.name for field in table.schema_arrow if _holds_bytes(field)]
    chosen = _image_columns(table.schema_arrow)
    if shard.image_column is not None:
        chosen = [name for name in possible if name.lower() == shard.image_column.lower()]
    if len(chosen) != 1:
        raise UsageError(
            f"Cannot tell which column of {redact(shard.location)} holds the images; name one "
            f"with --image-column. Those that hold bytes are: {', '.join(possible) or 'none'}."
        )
    return chosen[0]


def _group_starts(table: pq.ParquetFile) -> list[int]:
    sizes = (table.metadata.row_group(i).num_rows for i in range(table.num_row_groups))
    return list(accumulate(sizes, initial=0))


def share(table: pq.ParquetFile, part: Part) -> range:
    """Whole row groups if there are enough, since a group can be read only from its start."""
    starts = _group_starts(table)
    if table.num_row_groups < part.of:
        return part.of_range(starts[-1])
    groups = part.of_range(table.num_row_groups)
    return range(starts[groups.start], starts[groups.stop])


def batches(
    table: pq.ParquetFile, rows: range, columns: list[str], most_rows: int = 256
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Some rows in batches, each after the number of its first."""
    for group, (first, stop) in enumerate(pairwise(_group_starts(table))):
        if max(first, rows.start) >= min(stop, rows.stop):
            continue
        row_bytes = table.metadata.row_group(group).total_byte_size // (stop - first) + 1
        size = min(max(_BATCH_BYTES // row_bytes, 1), most_rows)
        for batch in table.iter_batches(size, [group], columns, use_threads=False):
            if len(wanted := batch[max(rows.start - first, 0) : rows.stop - first]):
                yield max(first, rows.start), wanted
            if (first := first + len(batch)) >= rows.stop:
                break


def _named_content(row: int, image: Any) -> tuple[str, bytes | str]:
    data, path = (image["bytes"], image.get("path")) if isinstance(image, dict) else (image, None)
    file = re.split(r"[/\\\0]", (path or "").partition("?")[0])[-1]
    name = f"{row:06d}-{file}" if file else f"{row:06d}"
    if data is None:
        return name, "the row holds no image"
    return name, TOO_LARGE if len(data) > MAX_BYTES else data


def with_class_names(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """`schema` is that of the file."""
    for column, names in _class_names(schema).items():
        if column in rows.column_names:
            labels = pa.array([_named(label, names) for label in rows[column].to_pylist()])
            rows = rows.set_column(rows.column_names.index(column), column, labels)
    return rows


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """For each column of class numbers, the names that Hugging Face has recorded."""
    with suppress(KeyError, ValueError, TypeError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        items = {
            c: f[0] if isinstance(f, list) else f.get("feature", f) for c, f in features.items()
        }
        return {c: item["names"] for c, item in items.items() if item.get("_type") == "ClassLabel"}
    return {}


def _named(label: Any, names: list[str]) -> Any:
    """An unlabelled row has the number -1."""
    if isinstance(label, list):
        return [_named(item, names) for item in label]
    return names[label] if isinstance(label, int) and 0 <= label < len(names) else None
