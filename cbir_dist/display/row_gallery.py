"""Any rows of images as thumbnails, in a section for each value of a column."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from cbir_dist.display.gallery import Card, Section, check_limit, details_of, rows_of, sizes_of
from cbir_dist.display.rendering import render
from cbir_dist.display.text import counted
from cbir_dist.display.thumbnails import Thumbnail, read_thumbnails
from cbir_dist.store.image_reader import ImageReader

#: However many sections there are, each one that is shown may have this many thumbnails.
_LEAST_SHARE = 6


def rows_gallery(
    rows: pa.Table,
    by: str | None,
    reader: ImageReader,
    limit: int,
    title: str | None,
    about: Mapping[str, object],
) -> str:
    """Rows with the same value of `by` must be adjacent."""
    check_limit(limit)
    counts = np.array([len(rows)])
    if by and len(rows):
        counts = np.bincount(rows[by].combine_chunks().dictionary_encode().indices.to_numpy())
    share = limit if len(rows) <= limit else min(max(limit // len(counts), _LEAST_SHARE), limit)
    taken = np.minimum(counts, share)
    runs = [
        rows_of(rows, start, size)
        for start, size, used in zip(counts.cumsum() - counts, taken, taken.cumsum(), strict=True)
        if size and used <= limit
    ]
    thumbnails = read_thumbnails(sizes_of(runs), reader)
    sections = [
        Section(
            [_card(row, thumbnails[row["path"]]) for row in run],
            int(count) - len(run),
            heading=f"{by.title()}: {run[0][by]} · {counted(count, 'image')}" if by else "",
        )
        for run, count in zip(runs, counts, strict=False)
    ]
    return render(
        "rows.html", title, about, sections=sections, rows=len(rows), shown=sum(map(len, runs))
    )


def _card(row: dict[str, Any], thumbnail: Thumbnail) -> Card:
    value = next((f"{row[name]:.4f}" for name in ("distance", "score") if name in row), "")
    notes = [row.get("old_path") and f"was {os.fsdecode(row['old_path'])}"]
    notes.append(row.get("suggested") and f"looks like {row['suggested']}")
    note = "; ".join(filter(None, [*notes, row.get("changed_columns")]))
    return Card(
        row.get("change") or row.get("issue", ""),
        value,
        row["path"],
        thumbnail,
        details_of(row),
        note=note,
    )
