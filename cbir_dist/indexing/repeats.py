"""Two rows of one identity. Tasks read shards and parts apart, so only the diff sees both."""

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


def first_rows(files: pa.Table) -> Array:
    """For each row, the first that has its identity."""
    names = identities(files)
    if flags(pc.less(names[:-1], names[1:])).all():  # far quicker than hashing them
        return np.arange(len(names))
    return np.asarray(pc.index_in(names, names).to_numpy())


def check_distinct(listing: SourceListing, files: pa.Table, old: pa.Table) -> None:
    """Among the rows just read from shards, and against those of the unchanged shards."""
    assert listing.shards is not None
    firsts, names = first_rows(files), identities(files)
    is_repeat = firsts != np.arange(len(files))
    if len(clashes := np.flatnonzero(is_repeat | in_shards(old, listing.shards.unchanged))):
        row, source = int(clashes[0]), listing.source
        other = files["path"][int(firsts[row])] if is_repeat[row] else old["path"][row]
        one, two = (join(source.root, os.fsdecode(p.as_py())) for p in (other, files["path"][row]))
        if source.key:
            raise _same_key(source, names[row].as_py(), one, two)
        raise SourceError(
            f"Two rows of {source.location} have the path {one}; drop one, or give --key."
        )


def without_repeats(source: Source, files: pa.Table) -> tuple[pa.Table, Changes]:
    """Of a path that several parts of a catalogue give, the first row; in a tar, the last."""
    may_repeat = ROW in files.column_names or (source.format == "tar" and not source.key)
    if not may_repeat or len(identities(files).unique()) == len(files):
        return files.select(FILES.names), Changes()
    if source.format:
        files = files.sort_by([("token", "descending")])
    else:
        files = files.drop_columns(PART).append_column(PART, files[PART].cast(pa.binary()))
        files = files.sort_by([(PART, "ascending"), (ROW, "ascending")])
    firsts = first_rows(files)
    is_repeat = firsts != np.arange(len(files))
    kept, repeats = (
        files.filter(~is_repeat).select(FILES.names),
        files.filter(is_repeat).to_pylist(),
    )
    if source.format:
        places = (join(source.root, os.fsdecode(row["path"])) for row in repeats)
        return kept, Changes(failures=tuple((place, _REPLACED) for place in places))
    pairs = zip(files.take(firsts[is_repeat]).to_pylist(), repeats, strict=True)
    skipped = [_skipped(source, *pair) for pair in pairs if source.key or _differ(*pair)]
    return pa.concat_tables([kept, pa.Table.from_pylist(skipped, FILES)]), Changes()


def _differ(first: Cells, row: Cells) -> bool:
    has_other_version = row["token"] != first["token"] and row["token"].startswith("version:")
    return bool(row["metadata"] != first["metadata"] or has_other_version)


def _skipped(source: Source, first: Cells, row: Cells) -> Cells:
    """Its path starts with the URL, so that the next run meets it in the same range."""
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
