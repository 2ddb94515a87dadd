"""The class of each indexed image: from its folder's name, or from a table."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from cbir_dist.arrays import Array
from cbir_dist.errors import SourceError
from cbir_dist.images.catalogue import folder_of, resolve
from cbir_dist.images.tables import read_table
from cbir_dist.locations import PathLike, absolute
from cbir_dist.store import View


@dataclass(frozen=True)
class Labels:
    #: The labelled images in the order of their paths, and the position of each one's class.
    ids: Array
    classes: Array
    names: list[str]
    #: Rows of the table that name no indexed image.
    unmatched: int


def load_labels(view: View, labels: PathLike | Mapping[str, str]) -> Labels:
    ids: dict[str, int] = {}
    for partition in view.partitions:
        rows = partition.table().filter(partition.live)
        paths = map(os.fsdecode, rows["path"].to_pylist())
        ids.update(zip(paths, rows["id"].to_pylist(), strict=True))
    unmatched = 0
    if isinstance(labels, str) and labels.lower() == "folder":
        by_path = {path: path.rsplit("/", 2)[-2] for path in ids}
    else:
        by_path, unmatched = _from_table(view, labels, ids)
    ordered = sorted(by_path)
    names = sorted(set(by_path.values()))
    positions = {name: position for position, name in enumerate(names)}
    classes = [positions[by_path[path]] for path in ordered]
    return Labels(np.array([ids[path] for path in ordered]), np.array(classes), names, unmatched)


def _from_table(
    view: View, labels: PathLike | Mapping[str, str], indexed: Mapping[str, int]
) -> tuple[dict[str, str], int]:
    rows: Iterable[tuple[str, object]]
    if isinstance(labels, Mapping):
        name, folder, rows = "The labels", absolute("."), labels.items()
    else:
        name = absolute(labels)
        table = read_table(name, view.store.storage_options, ("path", "label"))
        folder = folder_of(name)
        rows = zip(table["path"].to_pylist(), table["label"].to_pylist(), strict=True)
    roots = [folder, *(source.root for source in view.snapshot.sources if source.root)]
    match = _matcher(name, roots, indexed)
    by_path: dict[str, str] = {}
    unmatched = 0
    for written, label in rows:
        if label is None or (path := match(os.fsdecode(written))) is None:
            unmatched += 1
        elif by_path.setdefault(path, str(label)) != str(label):
            raise SourceError(
                f"{name}: {written} has two labels, {by_path[path]} and {label}; keep one."
            )
    if not by_path:
        raise SourceError(
            f"{name}: no row names an indexed image; give paths such as {next(iter(indexed))}, "
            "whole or relative to the source."
        )
    return by_path, unmatched


def _matcher(
    name: str, roots: list[str], indexed: Mapping[str, int]
) -> Callable[[str], str | None]:
    """A path may be whole, relative to the table or to a source, or just a file's name."""
    file_names = {posixpath.basename(path): path for path in indexed}
    uses = Counter(map(posixpath.basename, indexed))

    def match(written: str) -> str | None:
        spellings = {written, written.replace("\\", "/")}
        found = {p for root in roots for s in spellings if (p := resolve(s, root)) in indexed}
        if len(found) > 1 or (not found and uses[written] > 1):
            raise SourceError(f"{name}: {written} could be several images; give its whole path.")
        return found.pop() if found else file_names.get(written)

    return match
