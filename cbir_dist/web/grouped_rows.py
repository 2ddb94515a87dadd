"""The rows of duplicates, clusters or an audit: a page of them, or a selection as CSV."""

from collections.abc import Iterator
from typing import TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.api.image_table import ImageTable
from cbir_dist.arrays import Array, Mask
from cbir_dist.display.csv_text import csv_chunks
from cbir_dist.display.gallery import copy_badge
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
        self.snapshot, self._name, self._table = snapshot, name, found.to_arrow()
        self._by = _COLUMNS[name][0]
        self._facts = {fact: getattr(found, fact) for fact in _FACTS.get(name, ())}
        groups = self._table[self._by].combine_chunks().dictionary_encode()
        #: Each group's number, each row's group by that number, and each group's rows.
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
        shown = (
            self._table.select(["id", "path", *_COLUMNS[self._name]]).take(positions).to_pylist()
        )
        hits = self.snapshot.index.find([row.pop("id") for row in shown])
        files = []
        for owner in np.unique(self._owners[positions]):
            own = np.flatnonzero(self._owners[positions] == owner).tolist()
            size, are_copies = int(self._sizes[owner]), self._name == "duplicates"
            # A copy's folder must be told from those of all its group, on any page.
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
        lasts = self._by != "cluster"
        numbers = {name: self._numbers.get(str(name)) for name in selection.groups if lasts}
        return {
            "run": self.snapshot.version["run"],
            "groups": [(name, int(self._sizes[n])) for name, n in numbers.items() if n is not None],
            "add": list(self._rows_at(self._find(selection.add))),
            "remove": list(self._rows_at(self._find(selection.remove if lasts else []))),
        }

    def csv(self, selection: Selection) -> Iterator[bytes]:
        """The selected rows, as the command's --csv prints them."""
        chosen = self._in_groups(selection.groups)
        chosen[self._find(selection.add)] = True
        chosen[self._find(selection.remove)] = False
        return csv_chunks(self._records(chosen), self._table.column_names)

    def _records(self, chosen: Mask) -> Iterator[Record]:
        for batch in self._table.filter(chosen).to_batches(4096):
            for record in batch.to_pylist():
                if "\\x" in record["path"]:  # perhaps a byte that the table had to spell out
                    record["path"] = self.snapshot.index.find(record["id"]).paths[0]
                yield record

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
