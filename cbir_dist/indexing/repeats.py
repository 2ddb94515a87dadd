"""Rows that repeat a path or key. Different tasks may list them, so only the diff sees both."""

import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Array, Mask
from cbir_dist.errors import SourceError
from cbir_dist.indexing.builder import Cells
from cbir_dist.indexing.changes import Changes, flags
from cbir_dist.indexing.list_sources import SourceListing
from cbir_dist.locations import WEB_PROTOCOLS, join, protocol_of
from cbir_dist.sources.listing import FILES, PART, ROW, UNUSABLE, identities
from cbir_dist.store import Source

_REPLACED = "a later member has the same name, and is indexed in its place"


def in_shards(rows: pa.Table, ids: Sequence[str]) -> Mask:
    return flags(
        pc.is_in(pc.utf8_slice_codeunits(rows["token"], 0, 16), pa.array(ids, pa.string()))
    )


def without_repeats(source: Source, listed: pa.Table) -> tuple[pa.Table, Changes]:
    """A row of `FILES` for each identity, or an error if the source must not repeat one."""
    files, firsts = listed.select(FILES.names), _first_rows(listed)
    if (is_first := firsts == np.arange(len(files))).all():
        return files, Changes()
    if ROW in listed.column_names:
        return _first_in_catalogue(source, listed, firsts), Changes()
    if source.format and (source.key or source.has_vectors):
        row = int(is_first.argmin())
        raise _clash(source, files, row, files["path"][int(firsts[row])])
    if source.format == "tar":
        return _last_in_tar(source, files, firsts)
    # A folder that is written to while it is listed can give a name twice.
    return files.filter(is_first), Changes()


def check_unchanged_shards(listing: SourceListing, files: pa.Table, old: pa.Table) -> None:
    """Refuse a row that has the identity of one in a shard that was not read again."""
    if listing.shards and (listing.source.key or listing.source.has_vectors):
        for row in np.flatnonzero(in_shards(old, listing.shards.unchanged)).tolist():
            raise _clash(listing.source, files, row, old["path"][row])


def _first_rows(files: pa.Table) -> Array:
    """For each row, the first that has its identity."""
    names = identities(files)
    if flags(pc.less(names[:-1], names[1:])).all():  # far quicker than hashing them
        return np.arange(len(names))
    return np.asarray(pc.index_in(names, names).to_numpy())


def _in_order(firsts: Array, order: pa.Array) -> tuple[Array, Array, Array]:
    """In this order: each identity's first row, the repeats, and the row that each repeats."""
    rows = order.to_numpy()
    _, places, identity = np.unique(firsts[rows], return_index=True, return_inverse=True)
    leaders = rows[places][identity]
    return rows[places], rows[rows != leaders], leaders[rows != leaders]


def _last_in_tar(source: Source, files: pa.Table, firsts: Array) -> tuple[pa.Table, Changes]:
    """A later member replaces one of the same name. Tokens end with the members' offsets."""
    kept, replaced, _ = _in_order(firsts, pc.sort_indices(files, [("token", "descending")]))
    places = (join(source.root, os.fsdecode(p)) for p in files["path"].take(replaced).to_pylist())
    return files.take(kept), Changes(failures=tuple((place, _REPLACED) for place in places))


def _first_in_catalogue(source: Source, listed: pa.Table, firsts: Array) -> pa.Table:
    """The first row of a path counts. A later one with other values is skipped, or an error."""
    listed = listed.drop_columns(PART).append_column(PART, listed[PART].cast(pa.binary()))
    order = pc.sort_indices(listed, [(PART, "ascending"), (ROW, "ascending")])
    kept, repeats, leaders = _in_order(firsts, order)
    pairs = zip(listed.take(leaders).to_pylist(), listed.take(repeats).to_pylist(), strict=True)
    skipped = [_skipped(source, *pair) for pair in pairs if source.key or _differ(*pair)]
    files = listed.select(FILES.names).take(kept)
    return pa.concat_tables([files, pa.Table.from_pylist(skipped, FILES)])


def _clash(source: Source, files: pa.Table, row: int, other: pa.Scalar) -> SourceError:
    one, two = (join(source.root, os.fsdecode(p.as_py())) for p in (other, files["path"][row]))
    if source.key:
        return _same_key(source, identities(files)[row].as_py(), one, two)
    return SourceError(
        f"Two rows of {source.location} have the path {one}; drop one, or give --key."
    )


def _differ(first: Cells, row: Cells) -> bool:
    has_other_version = row["token"] != first["token"] and row["token"].startswith("version:")
    return bool(row["metadata"] != first["metadata"] or has_other_version)


def _skipped(source: Source, first: Cells, row: Cells) -> Cells:
    """A skipped row for a repeat. Its path starts with the URL, to stay in the same range."""
    one, two = (f"{os.fsdecode(r[PART])}, row {r[ROW]}" for r in (first, row))
    path = os.fsdecode(row["path"])
    if source.key:
        raise _same_key(source, row["key"], one, two)
    if protocol_of(path) not in WEB_PROTOCOLS:
        raise SourceError(
            f"{one} and {two} list {path} with different values; keep one of them, or name a "
            "column of ids with --key."
        )
    reason = f"repeats {one}".encode(errors="replace").decode()
    return {"path": os.fsencode(f"{path} in {two}"), "token": UNUSABLE + reason}


def _same_key(source: Source, key: bytes, one: str, two: str) -> SourceError:
    return SourceError(
        f"{one} and {two} have the same {source.key}, {os.fsdecode(key)!r}; "
        "give each row a key of its own."
    )
