"""The table of groups."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Array
from cbir_dist.duplicates.collection import Collection, Contents
from cbir_dist.duplicates.grouping import BOTH, FIRST, SECOND, group, sides_by_label
from cbir_dist.duplicates.keeping import best_first, same_files
from cbir_dist.duplicates.keys import keys_of
from cbir_dist.store.view import IMAGES

_FROM_INDEX = ["path", "id", "width", "height", "size"]
GROUPS = pa.schema(
    [
        ("group", pa.int64()),
        IMAGES.field("path"),
        ("keep", pa.bool_()),
        ("kind", pa.string()),
        ("distance", pa.float64()),
        *map(IMAGES.field, _FROM_INDEX[1:]),
        ("index", pa.string()),
    ]
)


def sides_of(rows: Array, boundary: int) -> Array:
    return np.where(rows < boundary, FIRST, SECOND).astype(np.uint8)


def groups_among(
    collection: Collection,
    contents: Contents,
    rows: Array,
    pairs: Array,
    threshold: float,
    prefer: Sequence[str],
) -> pa.Table:
    """The groups among rows that `pairs` of contents connect to no other rows.

    Each group is contiguous, starts with its kept copy, and has a label that is not yet final.
    """
    images = collection.table(rows, _FROM_INDEX)
    order = best_first(images, prefer)
    images, rows = images.take(order), rows[order]
    # From here on, contents are numbered in the order of their best rows.
    numbers, best, content = np.unique(
        contents.of_row[rows], return_index=True, return_inverse=True
    )
    ranked = np.argsort(best)
    rank = np.argsort(ranked)
    content, best, pairs = rank[content], best[ranked], rank[np.searchsorted(numbers, pairs)]
    signatures = collection.signatures(contents.first_row[numbers[ranked]])
    boundary = collection.boundary
    sides = sides_of(rows, len(collection) if boundary is None else boundary)
    content_sides = None if boundary is None else sides_by_label(content, sides)
    leaders, lengths = group(signatures, keys_of(signatures), pairs, threshold, content_sides)

    leader = leaders[content]
    kept = best[leader]
    keep, near = kept == np.arange(len(rows)), leader != content
    has_near = np.bincount(leader, near)[leader] > 0
    kind = np.where(near | keep & has_near, "near", "exact")
    # Near copies too: two indexes may have seen one file before and after an edit.
    others, paths = np.flatnonzero(~keep), images["path"]
    keep[others] = same_files(paths.take(kept[others]).to_pylist(), paths.take(others).to_pylist())
    columns = dict(zip(images.column_names, images.columns, strict=True)) | {
        "group": rows[kept],
        "keep": keep,
        "kind": kind,
        "distance": lengths[content].round(4),
        "index": np.where(sides == FIRST, "this", "against"),
    }
    if boundary is None:
        shown = np.flatnonzero(np.bincount(leader)[leader] > 1)
    else:
        shown = np.flatnonzero(sides_by_label(leader, sides)[leader] == BOTH)
    return pa.table(columns, GROUPS).take(shown[np.argsort(leader[shown], kind="stable")])


def numbered(parts: list[pa.Table], two_indexes: bool) -> pa.Table:
    """One table, with groups numbered from 1 in the order of their kept paths."""
    table = pa.concat_tables([GROUPS.empty_table(), *parts])
    opens = np.diff(table["group"].to_numpy(), prepend=-1) != 0
    firsts = table.filter(opens)
    by_path = pc.sort_indices(firsts, [("path", "ascending"), ("index", "descending")])
    number = np.argsort(by_path.to_numpy())[np.cumsum(opens) - 1] + 1
    table = table.set_column(0, "group", pa.array(number, pa.int64()))
    table = table.take(np.argsort(number, kind="stable"))
    return table if two_indexes else table.drop_columns("index")
