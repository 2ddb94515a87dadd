"""Which copy to keep."""

import os
from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Array, Mask
from cbir_dist.locations import join, protocol_of


def under(paths: pa.ChunkedArray, prefix: str) -> Mask:
    """Which paths are this file, or lie below this folder."""
    below = pc.starts_with(paths, os.fsencode(join(prefix, "")))
    return np.asarray(pc.or_(below, pc.equal(paths, os.fsencode(prefix))))


def best_first(images: pa.Table, prefer: Sequence[str]) -> Array:
    """Rows by the earliest preferred prefix, then most pixels, then most bytes, then path."""
    preference = np.full(len(images), len(prefer))
    for rank, prefix in reversed(list(enumerate(prefer))):
        preference[under(images["path"], prefix)] = rank
    pixels = images["width"].to_numpy().astype(np.int64) * images["height"].to_numpy()
    criteria = pa.table(
        [preference, -pixels, pc.negate(images["size"]), images["path"]],
        names=["preference", "pixels", "size", "path"],
    )
    return np.asarray(pc.sort_indices(criteria, [(n, "ascending") for n in criteria.column_names]))


def same_files(kept: list[bytes], copies: list[bytes]) -> list[bool]:
    """For each pair of paths, whether deleting the copy would take the kept file with it.

    That happens when two indexes list one file, or when the kept path is a link to the copy.
    """
    resolve = cache(os.path.realpath)

    def entry(path: bytes) -> bytes:
        folder, name = os.path.split(path)
        return os.path.join(resolve(folder), name)  # noqa: PTH118

    def same(kept: bytes, copy: bytes) -> bool:
        if protocol_of(os.fsdecode(kept)) or protocol_of(os.fsdecode(copy)):
            return kept == copy
        return entry(copy) in (entry(kept), resolve(kept))

    return list(map(same, kept, copies))
