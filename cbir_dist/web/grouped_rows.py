"""The rows of duplicates, clusters or an audit: a page of them, or a selection as CSV."""

from collections.abc import Iterator
from typing import TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.api.image_table import ImageTable, batches_of
from cbir_dist.arrays import Array, Mask
from cbir_dist.display.gallery import copy_badge
from cbir_dist.display.row_text import csv_chunks
from cbir_dist.web.service import OpenSnapshot, Record

#: For each method of `Index`, the columns that a page shows. The first names a row's group.
_COLUMNS = {
    "duplicates": ("group", "keep", "kind", "distance", "reason", "copy_of"),
    "clusters": ("cluster", "distance"),
    "audit": ("issue", "score", "suggested"),
}
#: The attributes of a method's result that each page repeats.
_FACTS = {"audit": ("images", "unmeasured")}
Group: TypeAlias = int | str
#: A group and a path. Unlike a position, it can be found again in a later snapshot.
Row: TypeAlias = tuple[Group, str]


class Selection(msgspec.Struct, forbid_unknown_fields=True):
    """Whole groups, with some rows added and some removed. A group need not have been loaded."""

    #: Of the snapshot that the selection was made in.
    run: str
    groups: list[Group] = []
    add: list[Row] = []
    remove: list[Row] = []


class GroupedRows:
    def __init__(self, snapshot: OpenSnapshot, name: str, found: ImageTable) -> None:
        """The rows of a group are adjacent in `found`."""
        self.snapshot, self._name, self._found = snapshot, name, found
        self._table = found.to_arrow().select(["id", "path", *_COLUMNS[name]])
        self._by = _COLUMNS[name][0]
        self._facts = {fact: getattr(found, fact) for fact in _FACTS.get(name, ())}
        groups = self._table[self._by].combine_chunks().dictionary_encode()
        # Groups are numbered in order. `_owners` has that number for each row.
        self._numbers = {str(name): n for n, name in enumerate(groups.dictionary.to_pylist())}
        self._owners = groups.indices.to_numpy()
        self._sizes = np.bincount(self._owners)
        self._starts = np.cumsum(self._sizes) - self._sizes

    def page(self, offset: int, limit: int, group: str | None, per_group: int) -> Record:
        """Some of the first `per_group` rows of each group, or of one."""
        listed = np.arange(len(self._table)) - self._starts[self._owners] < per_group
        if group is not None:
            listed &= self._in_groups([group])
        positions = np.flatnonzero(listed)[offset:][:limit]
        shown = self._table.take(positions).to_pylist()
        hits = self.snapshot.index.find([row.pop("id") for row in shown])
        files = []
        for owner in np.unique(self._owners[positions]):
            own = np.flatnonzero(self._owners[positions] == owner).tolist()
            size, are_copies = int(self._sizes[owner]), self._name == "duplicates"
            # A copy's short folder must differ from those of its whole group, across pages.
            among = self._table["path"].slice(self._starts[owner], size * are_copies).to_pylist()
            records = self.snapshot.records([hits[i] for i in own], among)
            for row, record in zip((shown[i] for i in own), records, strict=True):
                name = row[self._by]
                extra = {"badge": copy_badge(row)} if are_copies else {"row": (name, row["path"])}
                files.append(row | record | extra | {"group": name, "group_size": size})
        counts = {"total": int(listed.sum()), "rows": len(self._table), "groups": len(self._sizes)}
        return self.snapshot.version | self._facts | counts | {"files": files}

    def carried_over(self, selection: Selection) -> Record:
        """What is left here of another snapshot's selection, with each group's size.

        Clusters are numbered anew in each snapshot, so only images that were added carry over.
        """
        same_names = self._by != "cluster"
        groups, removed = (selection.groups, selection.remove) if same_names else ([], [])
        numbers = {name: self._numbers.get(str(name)) for name in groups}
        return {
            "run": self.snapshot.version["run"],
            "groups": [(name, int(self._sizes[n])) for name, n in numbers.items() if n is not None],
            "add": list(self._rows_at(self._find(selection.add))),
            "remove": list(self._rows_at(self._find(removed))),
        }

    def csv(self, selection: Selection) -> Iterator[bytes]:
        """The selected rows, as the command's --csv prints them."""
        chosen = self._in_groups(selection.groups)
        chosen[self._find(selection.add)] = True
        chosen[self._find(selection.remove)] = False
        return csv_chunks(self._found.column_names, batches_of(self._found, chosen))

    def _in_groups(self, names: list[Group]) -> Mask:
        return np.isin(self._owners, [self._numbers.get(str(name), -1) for name in names])

    def _find(self, rows: list[Row]) -> Array:
        """An image has one cluster, whatever its number, but may have several issues."""
        paths = pa.array([path for _, path in rows], self._table["path"].type)
        positions = np.flatnonzero(pc.is_in(self._table["path"], paths))
        if self._by == "cluster":
            return positions
        wanted = set(rows)
        return positions[np.array([row in wanted for row in self._rows_at(positions)], np.bool_)]

    def _rows_at(self, positions: Array) -> Iterator[Row]:
        columns = self._table.select([self._by, "path"]).take(positions).columns
        return zip(*(column.to_pylist() for column in columns), strict=True)
