"""The images that differ between two snapshots of an index.

Tasks reduce each row that the two do not share to five integers. Those are paired up here, and
only the rows that differ are then fetched whole.
"""

import json
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import partial
from numbers import Integral

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from cbir_dist.arrays import Array, Mask
from cbir_dist.attributes.quality import MEASURES
from cbir_dist.cluster import Runner
from cbir_dist.errors import SnapshotExpiredError
from cbir_dist.indexing.changes import keyed_sources
from cbir_dist.search.sql import Filter, filter_for
from cbir_dist.search.subset import rows_of
from cbir_dist.sources.metadata import metadata_table
from cbir_dist.store import Partition, View, history
from cbir_dist.store.segments import hash_words
from cbir_dist.store.user_columns import path_text

CHANGES = ("added", "removed", "moved", "content", "metadata")
#: Besides its id, 64-bit hashes of a row's parts. `key` is 0 where rows are paired by path.
_HASHED = np.dtype([("id", "i8"), *((n, "u8") for n in ("key", "path", "content", "metadata"))])
_OWN_COLUMNS = ("change", "old_path", "changed_columns")
_NO_CHANGE = ("vacuum", "purge")


def snapshots_to_compare(view: View, old: int | None, new: int | None) -> tuple[View, View]:
    """By default, the two around the last commit up to `view` that could change an image."""
    store, latest = view.store, history.head(view.store)

    def opened(number: int) -> View:
        if isinstance(number, Integral) and 1 <= number < latest.oldest:
            raise SnapshotExpiredError(
                f"Vacuum has deleted snapshot {number}; compare those from {latest.oldest} to "
                f"{latest.number}, and keep more days to look further back."
            )
        return View(store, history.retained_snapshot(store, number, latest))

    after = view if new is None else opened(new)
    if old is None:
        old = after.snapshot.number
        while old >= latest.oldest and history.read_header(store, old).operation in _NO_CHANGE:
            old -= 1
        old -= 1
    empty = View(store, replace(after.snapshot, number=0, sources=(), segments=()))
    return empty if old == 0 else opened(old), after


def differences(
    runner: Runner, old: View, new: View, where: str | None, types: dict[str, str]
) -> pa.Table:
    """The columns path, change, old_path and changed_columns, then the rest of `IMAGES`."""
    # As in any filter, a metadata column keeps its name, and hides our column of that name.
    taken = set(map(str.lower, types))
    own = {name: "string" for name in _OWN_COLUMNS if name not in taken}
    test = None if where is None else filter_for(new, where, tuple((types | own).items()))
    keyed = keyed_sources(old.snapshot.sources, new.snapshot.sources)
    before, after = (
        np.concatenate([np.empty(0, _HASHED), *runner.map(partial(_hashed, keyed), shares)])
        for shares in (_only_in(old, new), _only_in(new, old))
    )
    earlier = _counterparts(before, after)
    pairs = np.flatnonzero(earlier >= 0)
    change = np.full(len(after), CHANGES.index("added"))
    change[pairs] = np.select(
        [before[n][earlier[pairs]] != after[n][pairs] for n in ("content", "path", "metadata")],
        [CHANGES.index(name) for name in ("content", "moved", "metadata")],
        -1,
    )
    added, edited = change == CHANGES.index("added"), (change >= 0) & (earlier >= 0)
    removed = np.delete(before["id"], earlier[pairs])
    were = rows_of(runner, old, before["id"][earlier[edited]])
    parts = [
        _described(rows_of(runner, new, after["id"][added]), CHANGES.index("added")),
        _described(rows_of(runner, old, removed), CHANGES.index("removed")),
        _described(rows_of(runner, new, after["id"][edited]), change[edited], were),
    ]
    # Metadata can differ as text and yet have the same values: see `_same`.
    is_metadata = pc.equal(parts[2]["change"], CHANGES.index("metadata"))
    parts[2] = parts[2].filter(
        pc.or_(pc.invert(is_metadata), parts[2]["changed_columns"].is_valid())
    )
    if test is not None:
        parts = [
            part.filter(_passes(test, view, part, types, own))
            for part, view in zip(parts, (new, old, new), strict=True)
        ]
    table = pa.concat_tables(parts).sort_by([(n, "ascending") for n in ("change", "path", "id")])
    return _with_names(table)


def _with_names(rows: pa.Table) -> pa.Table:
    return rows.set_column(1, "change", pa.array(CHANGES).take(rows["change"]))


def _passes(
    test: Filter, view: View, rows: pa.Table, types: dict[str, str], own: Container[str]
) -> Mask:
    """Which rows pass the filter. All are from `view`, in which their ids find their measures."""
    rows, paths = _with_names(rows), rows["old_path"]
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    columns["old_path"] = pc.if_else(paths.is_valid(), path_text(paths.fill_null(b"")), None)
    metadata = metadata_table(columns.pop("metadata"), types)
    columns = {name: c for name, c in columns.items() if name in own or name not in _OWN_COLUMNS}
    table = pa.table({name: column for name, column in columns.items() if name not in types})
    if test.measures:
        ids, quality = rows["id"].to_numpy(), np.empty((len(rows), len(MEASURES)))
        owners = np.searchsorted([p.first_id for p in view.partitions], ids, "right") - 1
        for owner in np.unique(owners):
            partition = view.partitions[owner]
            quality[owners == owner] = partition.quality()[
                ids[owners == owner] - partition.first_id
            ]
        table = test.with_measures(table, quality)
    return test.passes(table, metadata)


def _only_in(view: View, other: View) -> list[tuple[Partition, Mask]]:
    """Each partition's live rows that are not the very same rows in the other snapshot."""
    theirs = {(p.segment.folder, p.source.root): p for p in other.partitions}
    shares = []
    for partition in view.partitions:
        same = theirs.get((partition.segment.folder, partition.source.root))
        if same is None:
            shares.append((partition, partition.live))
        elif same.segment.deleted != partition.segment.deleted:
            shares.append((partition, partition.live & ~same.live))
    return [share for share in shares if share[1].any()]


def _hashed(keyed: set[str], share: tuple[Partition, Mask]) -> Array:
    partition, chosen = share
    rows = partition.columns(["path", "key", "sha256", "metadata"])[: len(chosen)].filter(chosen)
    result = np.zeros(len(rows), _HASHED)
    result["id"] = partition.first_id + np.flatnonzero(chosen)
    result["content"] = hash_words(rows)[:, 0]
    for name in ("path", "metadata"):
        result[name] = _hashes(rows[name].cast(pa.binary()).fill_null(b"").to_pylist())
    if (source := partition.source.id) in keyed:
        keys = pc.coalesce(rows["key"], rows["path"]).to_pylist()
        result["key"] = _hashes(source.encode() + key for key in keys)
    return result


def _hashes(values: Iterable[bytes]) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, values), np.uint64)


def _counterparts(before: Array, after: Array) -> Array:
    """For each new row, the position of the old one that it replaces, or -1."""
    earlier = np.full(len(after), -1)
    for name in ("key", "path", "content"):
        free_old, free_new = ((rows["key"] != 0) == (name == "key") for rows in (before, after))
        free_old[earlier[earlier >= 0]] = False
        olds, news = np.flatnonzero(free_old), np.flatnonzero(free_new & (earlier < 0))
        olds = olds[np.argsort(before[name][olds], kind="stable")]
        news = news[np.argsort(after[name][news], kind="stable")]
        have, want = before[name][olds], after[name][news]
        # The nth new row with a value takes the nth old one.
        places = have.searchsorted(want) + np.arange(len(want)) - want.searchsorted(want)
        found = places < have.searchsorted(want, "right")
        earlier[news[found]] = olds[places[found]]
    return earlier


def _described(rows: pa.Table, change: Array | int, were: pa.Table | None = None) -> pa.Table:
    """The rows with the columns that say what changed. `were` has their earlier versions."""
    old_paths, columns = pa.nulls(len(rows), pa.binary()), pa.nulls(len(rows), pa.string())
    if were is not None:
        old_paths = pc.if_else(pc.equal(were["path"], rows["path"]), None, were["path"])
        names = map(_changed_columns, were["metadata"].to_pylist(), rows["metadata"].to_pylist())
        columns = pa.array(names, pa.string())
    return pa.table(
        {
            "path": rows["path"],
            "change": np.full(len(rows), change),
            "old_path": old_paths,
            "changed_columns": columns,
        }
        | {name: rows[name] for name in rows.column_names}
    )


def _changed_columns(old: str | None, new: str | None) -> str | None:
    if old == new:
        return None
    was, now = json.loads(old or "{}"), json.loads(new or "{}")
    return ", ".join(n for n in sorted(was | now) if not _same(was.get(n), now.get(n))) or None


def _same(one: object, other: object) -> bool:
    """15, 15.0 and "15" are the same, since one odd cell can change its whole column's type."""
    if isinstance(one, str) != isinstance(other, str) and None not in (one, other):
        with suppress(ValueError, RecursionError):
            one, other = (json.loads(v) if isinstance(v, str) else v for v in (one, other))
    return one == other
