"""A column that sorts images into groups, such as a product's number or a data set's split."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.errors import UsageError
from cbir_dist.sources.metadata import metadata_table
from cbir_dist.store import View
from cbir_dist.store.user_columns import metadata_types

_BUILT_IN = ("folder", "path", "sha256")


@dataclass(frozen=True)
class GroupColumn:
    name: str
    #: The type of a metadata column; None for one of `_BUILT_IN`.
    kind: str | None

    @classmethod
    def of(cls, view: View, name: object) -> "GroupColumn":
        """A name matches in any letter case, and `id` finds the catalogue's `meta_id`."""
        types = metadata_types(view.snapshot.sources)
        if isinstance(name, str):
            spellings = (name.lower(), f"meta_{name.lower()}")
            found = [name] if name in types else [c for c in types if c.lower() in spellings]
            if len(found) > 1:
                raise UsageError(f"{name!r} could be {' or '.join(found)}; write one of those.")
            if found and types[found[0]].startswith("list"):
                raise UsageError(f"{found[0]} holds lists; give a column with one value a row.")
            if found:
                return cls(found[0], types[found[0]])
            if name.lower() in _BUILT_IN:
                return cls(name.lower(), None)
        names = ", ".join(dict.fromkeys([*types, *_BUILT_IN]))
        raise UsageError(f"The index has no column {name!r}; use one of {names}.")

    def values(self, rows: pa.Table) -> pa.Array:
        """The values, as bytes, of rows in the schema `IMAGES`. An empty one is null."""
        if self.kind is not None:
            values = metadata_table(rows["metadata"], {self.name: self.kind})[0].cast(pa.string())
        elif self.name == "folder":
            values = pc.list_element(
                pc.split_pattern(rows["path"], "/", max_splits=1, reverse=True), 0
            )
        else:
            values = rows[self.name]
        values = values.cast(pa.binary()).combine_chunks()
        return pc.if_else(pc.equal(values, b""), None, values)

    def groups(self, rows: pa.Table) -> pa.Array:
        """Like `values`, but a row that has none is a group of its own."""
        ids = rows["id"].combine_chunks().cast(pa.string()).cast(pa.binary())
        return pc.coalesce(self.values(rows), pc.binary_replace_slice(ids, 0, 0, b"\xff\0"))
