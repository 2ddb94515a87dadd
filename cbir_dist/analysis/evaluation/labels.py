"""The class of each indexed image: from its folder's name, its metadata, or a table."""

import logging
import math
import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from cbir_dist.arrays import Array
from cbir_dist.errors import SourceError, UsageError
from cbir_dist.locations import absolute, redact
from cbir_dist.search.group_column import GroupColumn
from cbir_dist.sources.catalogue import folder_of, resolve
from cbir_dist.sources.metadata import as_text
from cbir_dist.sources.path_resolver import PathResolver
from cbir_dist.sources.tables import read_table
from cbir_dist.store import View
from cbir_dist.store.user_columns import metadata_types

_log = logging.getLogger("cbir_dist")
_composed = partial(unicodedata.normalize, "NFC")
#: A blank, or a spreadsheet's error such as #N/A.
_NO_LABEL = re.compile(r"\s*|#N/A|#[A-Z/0]+[!?]")
_NAMED = 5


@dataclass(frozen=True)
class Labels:
    #: The labelled images, sorted by path. `classes` holds each one's position in `names`.
    paths: list[str]
    ids: Array
    classes: Array
    names: list[str]
    #: Rows of the table that name no indexed image.
    unmatched: int


def load_labels(view: View, chosen: View, labels: Any) -> Labels:
    """The labels of the images in `chosen`, which is `view` or a subset of it."""
    unmatched = 0
    if isinstance(labels, str) and labels.lower() == "folder":
        rows = [(path, id_, path.rsplit("/", 2)[-2]) for path, id_, _ in _images(chosen)]
    elif column := _column_named(view, labels):
        rows = [row for row in _images(chosen, column) if is_label(row[2])]
    else:
        images = list(_images(view))
        by_path, unmatched = _from_table(view, labels, {path: id_ for path, id_, _ in images})
        passing = images if chosen is view else _images(chosen)
        rows = [(path, id_, by_path[path]) for path, id_, _ in passing if path in by_path]
    if not rows:
        raise UsageError("None of the images has a label; check the labels and any filter.")
    paths, ids, texts = zip(*sorted(rows), strict=True)
    name_of = class_names(Counter(texts))
    names = sorted(set(name_of.values()))
    positions = {name: position for position, name in enumerate(names)}
    classes = [positions[name_of[text]] for text in texts]
    return Labels(list(paths), np.array(ids), np.array(classes), names, unmatched)


def _images(view: View, column: GroupColumn | None = None) -> Iterator[tuple[str, int, str]]:
    """Each image's path, id, and value in the column, or ""."""
    for partition in view.partitions:
        rows = partition.table().filter(partition.live)
        values = column.values(rows).fill_null(b"").to_pylist() if column else [b""] * len(rows)
        paths, ids = map(os.fsdecode, rows["path"].to_pylist()), rows["id"].to_pylist()
        yield from zip(paths, ids, map(os.fsdecode, values), strict=True)


def _column_named(view: View, labels: Any) -> GroupColumn | None:
    """The column that `labels` names, if any. An existing file of that name comes first.

    A bare word that is neither gets the error for an unknown column, not for a missing file.
    """
    if not isinstance(labels, str) or Path(labels).is_file():
        return None
    is_column = labels.lower() in map(str.lower, metadata_types(view.snapshot.sources))
    is_bare = not re.search(r"[./\\]", labels) and not Path(labels).exists()
    return GroupColumn.of(view, labels) if is_column or is_bare else None


def is_label(text: str) -> bool:
    return not _NO_LABEL.fullmatch(text)


def class_names(uses: Counter[str]) -> dict[str, str]:
    """Each label's class, which is named by its most common spelling."""
    spellings = defaultdict(list)
    for label, _ in uses.most_common():
        spellings[_class_key(label)].append(label)
    if joined := [" = ".join(map(repr, same)) for same in spellings.values() if len(same) > 1]:
        _log.warning("Labels that differ only in spelling count as one class: %s.", some(joined))
    return {label: _composed(same[0]) for same in spellings.values() for label in same}


def some(items: list[str]) -> str:
    """The first few items, for a message."""
    rest = f" and {len(items) - _NAMED:,} more" if len(items) > _NAMED else ""
    return ", ".join(items[:_NAMED]) + rest


def _class_key(label: str) -> str:
    """The same for labels that differ in Unicode form, spacing, letter case, or as 1 and 1.0."""
    text = re.sub(r"^(-?\d+)\.0$", r"\1", " ".join(_composed(label).split()))
    return text.casefold() if len(text) > 1 else text  # the letters a and A are two classes


def _from_table(view: View, labels: Any, indexed: Mapping[str, int]) -> tuple[dict[str, str], int]:
    rows: Iterable[tuple[Any, object]]
    if isinstance(labels, str | os.PathLike):
        place = absolute(labels)
        table = read_table(place, view.store.storage_options, ("path", "label"))
        name, folder = redact(place), folder_of(place)
        rows = zip(table["path"].to_pylist(), table["label"].to_pylist(), strict=True)
    else:
        name, folder, rows = "The labels", absolute("."), _rows_in_memory(labels)
    roots = [source.root for source in view.snapshot.sources if source.root]
    match = _matcher(name, folder, roots, indexed)
    by_path: dict[str, str] = {}
    unmatched = 0
    key_of = cache(_class_key)
    for cell, value in rows:
        label = as_text(value)
        if value is None or (isinstance(value, float) and math.isnan(value)) or not is_label(label):
            continue
        if not isinstance(cell, str | bytes | os.PathLike):
            raise SourceError(f"{name}: {cell!r} is not a path; give each label with its path.")
        written = os.fsdecode(cell)
        if (path := match(written)) is None:
            unmatched += 1
        elif key_of(by_path.setdefault(path, label)) != key_of(label):
            raise SourceError(
                f"{name}: {written} has two labels, {by_path[path]} and {label}; keep one."
            )
    if not by_path:
        raise SourceError(
            f"{name}: no row names an indexed image; give paths such as {next(iter(indexed))}, "
            "whole or relative to the source."
        )
    return by_path, unmatched


def _rows_in_memory(labels: Any) -> Iterable[tuple[Any, object]]:
    if {"path", "label"} <= set(getattr(labels, "columns", ())):
        labels = labels.set_index("path")["label"]
    if hasattr(labels, "columns") or not hasattr(labels, "items"):
        raise UsageError(
            'Labels are "folder", a column, a file or DataFrame with the columns path and label, '
            "or a dict or Series by path."
        )
    return list((labels if isinstance(labels, Mapping) else labels.dropna()).items())


def _matcher(
    name: str, folder: str, roots: list[str], indexed: Mapping[str, int]
) -> Callable[[str], str | None]:
    """A path may be whole, relative to the table or to a source, or just a file's name."""
    by_name, by_path = defaultdict(list), defaultdict(list)
    for path in indexed:
        by_name[_composed(posixpath.basename(path))].append(path)
        if not path.isascii():  # macOS and Linux may encode the same accent differently
            by_path[_composed(path)].append(path)
    resolver = PathResolver(roots)

    def match(written: str) -> str | None:
        spellings = {written, written.replace("\\", "/")}
        places = {resolve(spelling, base) for base in (folder, *roots) for spelling in spellings}
        found = (
            {place for place in places if place in indexed}
            or {path for path in map(resolver.file, places) if path in indexed}
            or {path for place in places for path in by_path.get(_composed(place), ())}
            or set(by_name.get(_composed(written), ()))
        )
        if len(found) > 1:
            raise SourceError(f"{name}: {written} could be several images; give its whole path.")
        return found.pop() if found else None

    return match
