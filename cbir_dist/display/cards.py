"""What every gallery is made of: cards in sections, and the choice of rows that get a card."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from cbir_dist.arrays import Array
from cbir_dist.display.text import byte_size, short_folders, split_path
from cbir_dist.display.thumbnails import Thumbnail
from cbir_dist.errors import UsageError

Row = dict[str, Any]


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


def first_rows(
    table: pa.Table, counts: Array, limit: int, least_share: int, extra: int = 0
) -> list[list[Row]]:
    """The first rows of each of the first sections, which have `counts` rows, within `limit` cards.

    Sections share the limit equally, but none that is shown gets fewer than `least_share` cards.
    `extra` of a section's cards are not rows: a query has one.
    """
    _check_limit(limit)
    fits = counts.sum() + extra * len(counts) <= limit
    share = limit if fits else min(max(limit // len(counts), least_share), limit)
    sizes = np.minimum(counts, share - extra)
    shown = np.cumsum(sizes + extra) <= limit
    starts = np.cumsum(counts) - counts
    return [_rows(table, *run) for run in zip(starts[shown], sizes[shown], strict=True)]


def whole_sections(table: pa.Table, counts: Array, limit: int) -> list[list[Row]]:
    """Each section that still fits within `limit` cards. If none does, the first one's start."""
    _check_limit(limit)
    runs, start, budget = [], 0, limit
    for count in counts.tolist():
        if count <= budget:
            runs.append(_rows(table, start, count))
            budget -= count
        start += count
    return runs if runs or not len(table) else [_rows(table, 0, limit)]


def sizes_of(runs: Iterable[list[Row]]) -> dict[str, int]:
    """Each file's size in bytes, by its path."""
    return {row["path"]: row["size"] for rows in runs for row in rows}


def details_of(row: Row) -> str:
    if row["size"] is None:  # a ready-made vector
        return ""
    return f"{row['width']}×{row['height']} · {byte_size(row['size'])}"


def _check_limit(limit: object) -> None:
    if not isinstance(limit, Integral) or limit < 2:
        raise UsageError(f"The limit must be a whole number of at least 2, not {limit!r}.")


def _rows(table: pa.Table, start: int, count: int) -> list[Row]:
    rows = table.slice(start, count).to_pylist()
    return [row | {"path": os.fsdecode(row["path"])} for row in rows]
