"""Building the table that `Index.duplicates` returns, from verified pairs and verdicts."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.analysis.duplicates.collection import FIRST
from cbir_dist.analysis.duplicates.grouping import MIXED, group, splits_by_label
from cbir_dist.analysis.duplicates.keeping import best_first
from cbir_dist.analysis.duplicates.reasons import SPARE, Verdict
from cbir_dist.analysis.duplicates.signature_keys import keys_of
from cbir_dist.arrays import Array
from cbir_dist.store.view import IMAGES

GROUPS = pa.schema(
    [
        ("group", pa.int64()),
        IMAGES.field("path"),
        ("keep", pa.bool_()),
        ("kind", pa.string()),
        ("distance", pa.float64()),
        *map(IMAGES.field, ["id", "width", "height", "size"]),
        ("index", pa.string()),
        ("reason", pa.string()),
        ("copy_of", pa.binary()),
        IMAGES.field("metadata"),
    ]
)


def groups_among(
    images: pa.Table, signatures: Array, pairs: Array, threshold: float, prefer: Sequence[str]
) -> pa.Table:
    """The groups among `images`: whole connected components, as `members.read` sends them.

    `signatures` are those of their contents, in ascending order. Each group is contiguous and
    best first. Its label is the `row` of its first file.
    """
    images = images.take(best_first(images, prefer))
    # From here on, contents are numbered in the order of their best rows.
    names, best, content = np.unique(images["content"], return_index=True, return_inverse=True)
    ranked = np.argsort(best)
    rank = np.argsort(ranked)
    content, best, pairs = rank[content], best[ranked], rank[np.searchsorted(names, pairs)]
    signatures, splits = signatures[ranked], None
    if "split" in images.column_names:
        splits = splits_by_label(content, images["split"].to_numpy())
    leaders, lengths = group(signatures, keys_of(signatures), pairs, threshold, splits)
    families = images["family"].to_numpy()[best]
    is_plain = families >= 0
    _, firsts, family = np.unique(families[is_plain], return_index=True, return_inverse=True)
    leaders[is_plain] = np.flatnonzero(is_plain)[firsts][family]

    columns = dict(zip(images.column_names, images.columns, strict=True)) | {
        "group": images["row"].take(best[leaders[content]]),
        "distance": lengths[content].round(4),
        "plain": is_plain[content],
    }
    return _reported(pa.table(columns))


def finished(members: pa.Table, verdicts: Sequence[Verdict]) -> pa.Table:
    """The table `GROUPS` for groups from `groups_among`, with a verdict for each row."""
    like = np.array([verdict.like for verdict in verdicts], np.int64)
    keep = np.array([verdict.reason not in SPARE for verdict in verdicts])
    # Plain files were only candidates. Each picture among them is a group of its own.
    label = np.where(members["plain"], members["row"].to_numpy()[like[like]], members["group"])
    _, firsts, group_of = np.unique(label, return_index=True, return_inverse=True)
    first, hashes = firsts[group_of], members["sha256"]
    near = np.asarray(pc.not_equal(hashes, hashes.take(first)))
    near[firsts] = np.bincount(group_of, near) > 0
    columns = dict(zip(members.column_names, members.columns, strict=True)) | {
        "group": label,
        "keep": keep,
        "kind": np.where(near, "near", "exact"),
        "index": np.where(members["side"].to_numpy() == FIRST, "this", "against"),
        "reason": [verdict.reason.value for verdict in verdicts],
        "copy_of": members["path"].take(pa.array(like, mask=keep)),
    }
    return _reported(pa.table(columns)).select(GROUPS.names).cast(GROUPS)


def _reported(members: pa.Table) -> pa.Table:
    """The groups of several files, or with files in several splits, each made contiguous."""
    _, labels, sizes = np.unique(members["group"], return_inverse=True, return_counts=True)
    wanted = sizes > 1
    if "split" in members.column_names:
        wanted = splits_by_label(labels, members["split"].to_numpy()) == MIXED
    shown = np.flatnonzero(wanted[labels])
    return members.take(shown[np.argsort(labels[shown], kind="stable")])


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
