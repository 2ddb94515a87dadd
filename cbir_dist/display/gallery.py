"""Hits and groups of copies as rows of thumbnails, with a bound on how many are read."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from cbir_dist.arrays import Array, Pixels
from cbir_dist.display.rendering import render
from cbir_dist.display.text import byte_size, counted, short_folders, split_path
from cbir_dist.display.thumbnails import Thumbnail, data_url, jpeg_of_pixels, read_thumbnails
from cbir_dist.errors import UsageError
from cbir_dist.store.image_reader import ImageReader

#: The most thumbnails in a notebook's cell.
CELL_LIMIT = 130
#: However many sections there are, each one that is shown may have this many thumbnails.
_LEAST_SHARE = 25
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


@dataclass(frozen=True)
class Card:
    badge: str
    value: str
    path: str
    thumbnail: Thumbnail
    details: str = ""
    stands_out: bool = False
    note: str = ""
    #: The text of a query in words.
    words: str | None = None

    @property
    def name(self) -> str:
        return split_path(self.path)[1]


@dataclass(frozen=True)
class Section:
    cards: list[Card]
    left_out: int
    heading: str = ""
    query: Card | None = None

    @cached_property
    def folders(self) -> dict[str, str]:
        """The short form of each card's folder, by its path."""
        return short_folders(card.path for card in (self.query, *self.cards) if card)


def hits_gallery(
    queries: Sequence[Query],
    hits: pa.Table,
    failed: Mapping[str | int, str],
    reader: ImageReader,
    limit: int,
    title: str | None = None,
    about: Mapping[str, object] | None = None,
) -> str:
    """`hits` is in the order of query and rank. `about` is as for `render`."""
    counts = np.bincount(hits["query"].to_numpy(), minlength=len(queries))
    runs = list(_first_rows(hits, counts, limit))
    files: dict[str, int | None] = {
        query.location: None
        for query in queries[: len(runs)]
        if query.location and query.pixels is None
    }
    thumbnails = read_thumbnails(files | sizes_of(runs), reader)
    sections = [
        Section(
            [
                Card(
                    f"#{rank}",
                    f"{r['distance']:.4f}",
                    r["path"],
                    thumbnails[r["path"]],
                    details_of(r),
                    note=_metadata_note(r, about, "group by"),
                )
                for rank, r in enumerate(rows, 1)
            ],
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
    title: str | None = None,
    about: Mapping[str, object] | None = None,
) -> str:
    """`copies` is in the order of its groups, which are numbered from 1.

    Each index's files are read with its own reader.
    """
    counts = np.bincount(copies["group"].to_numpy())[1:]
    runs = _whole_groups(copies, counts, limit)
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


def _first_rows(table: pa.Table, counts: Array, limit: int) -> Iterator[list[dict[str, Any]]]:
    """The first hits of each query, up to `limit` thumbnails. The query has one too."""
    check_limit(limit)
    fits = counts.sum() + len(counts) <= limit
    share = limit if fits else min(max(limit // len(counts), _LEAST_SHARE), limit)
    start, budget = 0, limit
    for count in counts:
        taken = min(count, share - 1)
        budget -= taken + 1
        if budget < 0:
            return
        yield rows_of(table, start, taken)
        start += count


def _whole_groups(copies: pa.Table, counts: Array, limit: int) -> list[list[dict[str, Any]]]:
    """Each group that still fits within `limit` thumbnails. If none does, the first one's start."""
    check_limit(limit)
    runs, start, budget = [], 0, limit
    for count in counts.tolist():
        if count <= budget:
            runs.append(rows_of(copies, start, count))
            budget -= count
        start += count
    return runs if runs or not len(copies) else [rows_of(copies, 0, limit)]


def check_limit(limit: object) -> None:
    if not isinstance(limit, Integral) or limit < 2:
        raise UsageError(f"The limit must be a whole number of at least 2, not {limit!r}.")


def rows_of(table: pa.Table, start: int, count: int) -> list[dict[str, Any]]:
    rows = table.slice(start, count).to_pylist()
    return [row | {"path": os.fsdecode(row["path"])} for row in rows]


def _side(row: dict[str, Any]) -> str:
    return str(row.get("index", "this"))


def sizes_of(runs: Iterable[list[dict[str, Any]]]) -> dict[str, int]:
    return {row["path"]: row["size"] for rows in runs for row in rows}


def details_of(row: dict[str, Any]) -> str:
    if row["size"] is None:  # a ready-made vector
        return ""
    return f"{row['width']}×{row['height']} · {byte_size(row['size'])}"


def _metadata_note(row: dict[str, Any], about: Mapping[str, object] | None, option: str) -> str:
    """The row's value in the column that an option names, such as "split: test"."""
    if not (column := (about or {}).get(option)):
        return ""
    spellings = str(column).lower(), f"meta_{column}".lower()
    metadata = json.loads(row["metadata"] or "{}")
    return next((f"{column}: {v}" for name, v in metadata.items() if name.lower() in spellings), "")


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


def copy_badge(row: Mapping[str, Any]) -> str:
    """In a word or two, what a row of `Duplicates` says of its file."""
    return _STALE_BADGES.get(row["reason"], "keep" if row["keep"] else f"{row['kind']} copy")


def _copy_card(
    row: dict[str, Any], thumbnail: Thumbnail, about: Mapping[str, object] | None
) -> Card:
    badge = copy_badge(row)
    value = f"{row['distance']:.4f}" if row["kind"] == "near" and not row["keep"] else ""
    side = " · other index" if _side(row) == "against" else ""
    original = f": {split_path(os.fsdecode(row['copy_of']))[1]}" if row["copy_of"] else ""
    notes = _metadata_note(row, about, "across"), row["reason"] + original
    details, note = details_of(row) + side, "; ".join(filter(None, notes))
    return Card(badge, value, row["path"], thumbnail, details, badge == "keep", note)
