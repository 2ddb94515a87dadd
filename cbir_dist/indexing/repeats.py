"""Two rows of one identity. Tasks read shards and parts apart, so only the diff sees both."""

import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Mask
from cbir_dist.errors import SourceError
from cbir_dist.indexing.changes import flags
from cbir_dist.indexing.list_sources import SourceListing
from cbir_dist.locations import WEB_PROTOCOLS, join, protocol_of
from cbir_dist.sources.listing import identities
from cbir_dist.store import Source


def in_shards(rows: pa.Table, ids: Sequence[str]) -> Mask:
    return flags(
        pc.is_in(pc.utf8_slice_codeunits(rows["token"], 0, 16), pa.array(ids, pa.string()))
    )


def check_distinct(listing: SourceListing, files: pa.Table, old: pa.Table) -> None:
    """Among the rows just read from shards, and against those of the unchanged shards."""
    assert listing.shards is not None
    firsts = pc.index_in(names := identities(files), names).to_numpy()
    is_repeat = firsts != np.arange(len(files))
    if len(clashes := np.flatnonzero(is_repeat | in_shards(old, listing.shards.unchanged))):
        row, source = int(clashes[0]), listing.source
        other = files["path"][int(firsts[row])] if is_repeat[row] else old["path"][row]
        one, two = (join(source.root, os.fsdecode(p.as_py())) for p in (other, files["path"][row]))
        raise _repeated(source, names[row].as_py(), one, two)


def without_repeats(source: Source, files: pa.Table) -> pa.Table:
    """Of a path that several parts of a catalogue give, one row: the same in every run."""
    if len(identities(files).unique()) == len(files):
        return files
    files = files.sort_by([(name, "ascending") for name in ("metadata", "path", "token")])
    firsts = pc.index_in(names := identities(files), names).to_numpy()
    is_repeat = firsts != np.arange(len(files))
    for row, first in zip(
        *(files.take(rows).to_pylist() for rows in (np.flatnonzero(is_repeat), firsts[is_repeat])),
        strict=True,
    ):
        one, two = os.fsdecode(first["path"]), os.fsdecode(row["path"])
        if source.key or (row != first and protocol_of(one) not in WEB_PROTOCOLS):
            raise _repeated(source, row["key"], one, two)
    return files.filter(~is_repeat)


def _repeated(source: Source, key: bytes, one: str, two: str) -> SourceError:
    return SourceError(
        f"{one} and {two} have the same {source.key}, {os.fsdecode(key)!r}; "
        "give each row a key of its own."
        if source.key
        else f"Two rows of {source.location} have the path {one}; drop one, or give --key."
    )
