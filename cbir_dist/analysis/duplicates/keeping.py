"""Which copy to keep."""

import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Array, Mask
from cbir_dist.locations import join

#: These need about half of a JPEG's bytes for the same quality, so their bytes count double.
_COMPACT_FORMATS = r"\.(avif|heic|heif|hif)$"
#: These rank before size, as a screenshot or a scan is often smaller in them than as a JPEG.
_LOSSLESS_FORMATS = r"\.(png|tiff?|bmp)$"


def under(paths: pa.ChunkedArray, prefix: str) -> Mask:
    """Which paths are this file, or lie below this folder."""
    below = pc.starts_with(paths, os.fsencode(join(prefix, "")))
    return np.asarray(pc.or_(below, pc.equal(paths, os.fsencode(prefix))))


def best_first(images: pa.Table, prefer: Sequence[str]) -> Array:
    """Rows in the order in which they are likely to be the original, preferred prefixes first."""
    preference = np.full(len(images), len(prefer))
    for rank, prefix in reversed(list(enumerate(prefer))):
        preference[under(images["path"], prefix)] = rank
    pixels = images["width"].to_numpy().astype(np.int64) * images["height"].to_numpy()
    compact = pc.match_substring_regex(images["path"], _COMPACT_FORMATS, ignore_case=True)
    size = images["size"].to_numpy() * np.where(compact, 2, 1)
    lossless = pc.match_substring_regex(images["path"], _LOSSLESS_FORMATS, ignore_case=True)
    criteria = pa.table(
        {
            "preference": preference,
            "undated": pc.is_null(images["taken"]),
            "pixels": -pixels,
            "lossy": pc.invert(lossless),
            "size": -size,
            # A copy's name is the original's with an addition, as in "a (1).jpg".
            "name": pc.binary_length(pc.replace_substring_regex(images["path"], "(?s)^.*/", "")),
            "path": images["path"],
        }
    )
    return np.asarray(pc.sort_indices(criteria, [(n, "ascending") for n in criteria.column_names]))
