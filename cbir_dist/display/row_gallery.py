"""Any rows of images as thumbnails, in a section for each value of a column."""

import os
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from cbir_dist.display.gallery import Card, Section, _details, _sizes
from cbir_dist.display.rendering import render
from cbir_dist.display.text import counted
from cbir_dist.display.thumbnails import Thumbnail, read_thumbnails
from cbir_dist.errors import UsageError
from cbir_dist.store.image_reader import ImageReader

#: However many sections there are, each one that is shown may have this many thumbnails.
_LEAST_SHARE = 6


def rows_gallery(
    rows: pa.Table, by: str | None, reader: ImageReader, limit: int, title: str | None = None
) -> str:
    """Rows with the same value of `by` must be adjacent."""
    if not isinstance(limit, Integral) or limit < 1:
        raise UsageError(f"The limit must be a whole number of at least 1, not {limit!r}.")
    counts = np.array([len(rows)])
    if by and len(rows):
        counts = np.bincount(rows[by].combine_chunks().dictionary_encode().indices.to_numpy())
    share = limit if len(rows) <= limit else min(max(limit // len(counts), _LEAST_SHARE), limit)
    taken = np.minimum(counts, share)
    runs = [
        [row | {"path": os.fsdecode(row["path"])} for row in rows.slice(start, size).to_pylist()]
        for start, size, used in zip(counts.cumsum() - counts, taken, taken.cumsum(), strict=True)
        if size and used <= limit
    ]
    thumbnails = read_thumbnails(_sizes(runs), reader)
    sections = [
        Section(
            [_card(row, thumbnails[row["path"]]) for row in run],
            int(count) - len(run),
            heading=f"{by.title()}: {run[0][by]} · {counted(count, 'image')}" if by else "",
        )
        for run, count in zip(runs, counts, strict=False)
    ]
    return render("rows.html", title, sections=sections, rows=len(rows), shown=sum(map(len, runs)))


def _card(row: dict[str, Any], thumbnail: Thumbnail) -> Card:
    value = f"{row['distance']:.4f}" if "distance" in row else ""
    notes = [row.get("old_path") and f"was {os.fsdecode(row['old_path'])}"]
    note = "; ".join(filter(None, [*notes, row.get("changed_columns")]))
    return Card(row.get("change", ""), value, row["path"], thumbnail, _details(row), note=note)
