"""Hits and groups of copies as rows of thumbnails, with a bound on how many are read."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from cbir_dist.arrays import Array, Pixels
from cbir_dist.display.rendering import render
from cbir_dist.display.text import byte_size, counted, split_path
from cbir_dist.display.thumbnails import Thumbnail, data_url, jpeg_of_pixels, read_thumbnails
from cbir_dist.errors import UsageError
from cbir_dist.store.image_reader import ImageReader

#: The most thumbnails in a notebook's cell.
CELL_LIMIT = 130
#: However many sections there are, each one that is shown may have this many thumbnails.
_LEAST_SHARE = 25
_FAILURES_SHOWN = 20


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

    @property
    def folder(self) -> str:
        return split_path(self.path)[0]


@dataclass(frozen=True)
class Section:
    cards: list[Card]
    left_out: int
    heading: str = ""
    query: Card | None = None


def hits_gallery(
    queries: Sequence[Query],
    hits: pa.Table,
    failed: Mapping[str | int, str],
    reader: ImageReader,
    limit: int,
    title: str | None = None,
) -> str:
    """`hits` is in the order of query and rank."""
    counts = np.bincount(hits["query"].to_numpy(), minlength=len(queries))
    runs = list(_first_rows(hits, counts, limit, extra=1))
    files: dict[str, int | None] = {
        query.location: None
        for query in queries[: len(runs)]
        if query.location and query.pixels is None
    }
    thumbnails = read_thumbnails(files | _sizes(runs), reader)
    sections = [
        Section(
            [
                Card(
                    f"#{rank}",
                    f"{r['distance']:.4f}",
                    r["path"],
                    thumbnails[r["path"]],
                    _details(r),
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
) -> str:
    """`copies` is in the order of its groups, which are numbered from 1.

    Each index's files are read with its own reader.
    """
    counts = np.bincount(copies["group"].to_numpy())[1:]
    runs = list(_first_rows(copies, counts, limit, extra=0))
    thumbnails = {
        side: read_thumbnails(
            _sizes([r for r in rows if _side(r) == side] for rows in runs), reader
        )
        for side, reader in readers.items()
    }
    sections = [
        Section(
            [_copy_card(row, thumbnails[_side(row)][row["path"]]) for row in rows],
            int(count) - len(rows),
            heading=f"Group {rows[0]['group']:,} · {counted(count, 'file')}",
        )
        for rows, count in zip(runs, counts, strict=False)
    ]
    spare = copies["size"].to_numpy()[~copies["keep"].to_numpy()]
    return render(
        "duplicates.html",
        title,
        sections=sections,
        groups=len(counts),
        files=len(copies),
        shown=sum(map(len, runs)),
        spare=len(spare),
        spare_bytes=int(spare.sum()),
    )


def _first_rows(
    table: pa.Table, counts: Array, limit: int, extra: int
) -> Iterator[list[dict[str, Any]]]:
    """The first rows of each section, up to `limit` thumbnails. A section costs `extra` more."""
    if not isinstance(limit, Integral) or limit < 2:
        raise UsageError(f"The limit must be a whole number of at least 2, not {limit!r}.")
    fits = counts.sum() + extra * len(counts) <= limit
    share = limit if fits else min(max(limit // len(counts), _LEAST_SHARE), limit)
    start, budget = 0, limit
    for count in counts:
        taken = min(count, share - extra)
        budget -= taken + extra
        if budget < 0:
            return
        rows = table.slice(start, taken).to_pylist()
        yield [row | {"path": os.fsdecode(row["path"])} for row in rows]
        start += count


def _side(row: dict[str, Any]) -> str:
    return str(row.get("index", "this"))


def _sizes(runs: Iterable[list[dict[str, Any]]]) -> dict[str, int]:
    return {row["path"]: row["size"] for rows in runs for row in rows}


def _details(row: dict[str, Any]) -> str:
    if row["size"] is None:  # a ready-made vector
        return ""
    return f"{row['width']}×{row['height']} · {byte_size(row['size'])}"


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


def _copy_card(row: dict[str, Any], thumbnail: Thumbnail) -> Card:
    badge = "keep" if row["keep"] else f"{row['kind']} copy"
    value = f"{row['distance']:.4f}" if row["kind"] == "near" and not row["keep"] else ""
    side = " · other index" if _side(row) == "against" else ""
    original = f": {split_path(os.fsdecode(row['copy_of']))[1]}" if row["copy_of"] else ""
    details, note = _details(row) + side, row["reason"] + original
    return Card(badge, value, row["path"], thumbnail, details, row["keep"], note)
