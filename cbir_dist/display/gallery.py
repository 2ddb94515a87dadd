"""Galleries of hits, of groups of copies, and of any other rows of images.

Each reads at most `limit` thumbnails. Its `title` and `about` are as for `render`.
"""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from cbir_dist.arrays import Pixels
from cbir_dist.attributes.thumbnail import jpeg_of_pixels
from cbir_dist.display.cards import (
    Card,
    Row,
    Section,
    details_of,
    first_rows,
    sizes_of,
    whole_sections,
)
from cbir_dist.display.rendering import render
from cbir_dist.display.text import counted, split_path
from cbir_dist.display.thumbnails import Thumbnail, data_url, read_thumbnails
from cbir_dist.store.image_reader import ImageReader

_FAILURES_SHOWN = 20
#: The badge of a file that is kept only because it is not as it was indexed, by its reason.
_STALE_BADGES = {
    "changed since indexing": "changed",
    "indexed at another size": "changed",
    "missing or unreadable": "missing",
}


class Query(Protocol):
    @property
    def label(self) -> str | int: ...
    @property
    def location(self) -> str | None: ...
    @property
    def pixels(self) -> Pixels | None: ...
    @property
    def text(self) -> str | None: ...


def hits_gallery(
    queries: Sequence[Query],
    hits: pa.Table,
    failed: Mapping[str | int, str],
    reader: ImageReader,
    limit: int,
    title: str | None,
    about: Mapping[str, str],
) -> str:
    """`hits` is in the order of query and rank."""
    counts = np.bincount(hits["query"].to_numpy(), minlength=len(queries))
    runs = first_rows(hits, counts, limit, least_share=25, extra=1)
    files: dict[str, int | None] = {
        query.location: None
        for query in queries[: len(runs)]
        if query.location and query.pixels is None
    }
    thumbnails = read_thumbnails(files | sizes_of(runs), reader)
    sections = [
        Section(
            [_hit_card(rank, r, thumbnails[r["path"]], about) for rank, r in enumerate(rows, 1)],
            int(count) - len(rows),
            query=_query_card(query, thumbnails),
        )
        for query, rows, count in zip(queries, runs, counts, strict=False)
    ]
    return render(
        "hits.html",
        title,
        about,
        sections=sections,
        hits=len(hits),
        queries=len(queries),
        shown=sum(map(len, runs)),
        failed=len(failed),
        reasons=list(failed.values())[:_FAILURES_SHOWN],
    )


def duplicates_gallery(
    copies: pa.Table,
    readers: Mapping[str, ImageReader],
    limit: int,
    title: str | None,
    about: Mapping[str, str],
) -> str:
    """`copies` is in the order of its groups, which are numbered from 1.

    Each index's files are read with its own reader.
    """
    counts = np.bincount(copies["group"].to_numpy())[1:]
    runs = whole_sections(copies, counts, limit)
    thumbnails = {
        side: read_thumbnails(
            sizes_of([r for r in rows if _side(r) == side] for rows in runs), reader
        )
        for side, reader in readers.items()
    }
    sections = [
        Section(
            [_copy_card(row, thumbnails[_side(row)][row["path"]], about) for row in rows],
            int(count) - len(rows),
            heading=f"Group {rows[0]['group']:,} · {counted(count, 'file')}",
        )
        for rows, count in ((rows, counts[rows[0]["group"] - 1]) for rows in runs)
    ]
    spare = copies["size"].to_numpy()[~copies["keep"].to_numpy()]
    return render(
        "duplicates.html",
        title,
        about,
        sections=sections,
        groups=len(counts),
        files=len(copies),
        shown=sum(map(len, runs)),
        spare=len(spare),
        spare_bytes=int(spare.sum()),
    )


def rows_gallery(
    rows: pa.Table,
    by: str | None,
    reader: ImageReader,
    limit: int,
    title: str | None,
    about: Mapping[str, str],
) -> str:
    """A section for each value of the column `by`. Rows with the same value must be adjacent."""
    labels = rows[by].combine_chunks().dictionary_encode().indices if by else [0] * len(rows)
    counts = np.bincount(np.asarray(labels, np.int64))
    runs = first_rows(rows, counts, limit, least_share=6)
    thumbnails = read_thumbnails(sizes_of(runs), reader)
    sections = [
        Section(
            [_row_card(row, thumbnails[row["path"]]) for row in run],
            int(count) - len(run),
            heading=f"{by.title()}: {run[0][by]} · {counted(count, 'image')}" if by else "",
        )
        for run, count in zip(runs, counts, strict=False)
    ]
    return render(
        "rows.html", title, about, sections=sections, rows=len(rows), shown=sum(map(len, runs))
    )


def copy_badge(row: Mapping[str, Any]) -> str:
    """In a word or two, what a row of `Duplicates` says of its file."""
    return _STALE_BADGES.get(row["reason"], "keep" if row["keep"] else f"{row['kind']} copy")


def _side(row: Row) -> str:
    return str(row.get("index", "this"))


def _metadata_note(row: Row, column: str | None) -> str:
    """The row's value in a metadata column, such as "split: test"."""
    if not column:
        return ""
    spellings = column.lower(), f"meta_{column}".lower()
    metadata = json.loads(row["metadata"] or "{}")
    return next((f"{column}: {v}" for name, v in metadata.items() if name.lower() in spellings), "")


def _hit_card(rank: int, row: Row, thumbnail: Thumbnail, about: Mapping[str, str]) -> Card:
    distance, note = f"{row['distance']:.4f}", _metadata_note(row, about.get("group by"))
    return Card(f"#{rank}", distance, row["path"], thumbnail, details_of(row), note=note)


def _query_card(query: Query, thumbnails: Mapping[str, Thumbnail]) -> Card:
    if query.label == query.text:
        return Card("query", "", "", Thumbnail(None), stands_out=True, words=query.text)
    if query.pixels is not None:
        thumbnail = Thumbnail(data_url(jpeg_of_pixels(query.pixels)))
    else:
        thumbnail = thumbnails[query.location] if query.location else Thumbnail(None, "no picture")
    # The label, unlike the location, is free of credentials.
    label = query.label if isinstance(query.label, str) else f"query {query.label}"
    label = label.removesuffix(f" + {query.text}") if query.text else label
    return Card("query", "", label, thumbnail, stands_out=True, words=query.text)


def _copy_card(row: Row, thumbnail: Thumbnail, about: Mapping[str, str]) -> Card:
    badge = copy_badge(row)
    value = f"{row['distance']:.4f}" if row["kind"] == "near" and not row["keep"] else ""
    side = " · other index" if _side(row) == "against" else ""
    original = f": {split_path(os.fsdecode(row['copy_of']))[1]}" if row["copy_of"] else ""
    notes = _metadata_note(row, about.get("across")), row["reason"] + original
    details, note = details_of(row) + side, "; ".join(filter(None, notes))
    return Card(badge, value, row["path"], thumbnail, details, badge == "keep", note)


def _row_card(row: Row, thumbnail: Thumbnail) -> Card:
    """For a row of an audit, a diff, clusters or a sample."""
    badge = row.get("change") or row.get("issue", "")
    value = next((f"{row[name]:.4f}" for name in ("distance", "score") if name in row), "")
    notes = (
        row.get("old_path") and f"was {os.fsdecode(row['old_path'])}",
        row.get("suggested") and f"looks like {row['suggested']}",
        row.get("changed_columns"),
    )
    note = "; ".join(filter(None, notes))
    return Card(badge, value, row["path"], thumbnail, details_of(row), note=note)
