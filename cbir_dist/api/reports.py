"""The tables that `Index.diff` and its like return."""

from collections import Counter
from functools import partial

import pyarrow as pa

from cbir_dist.api.image_table import ImageTable
from cbir_dist.search.subset import Runner
from cbir_dist.store import View
from cbir_dist.store.user_columns import metadata_types


class Diff(ImageTable):
    """An `ImageTable` of the images that differ between two snapshots.

    Attributes
    ----------
    old, new : int
        The numbers of the snapshots.
    """

    def __init__(self, table: pa.Table, types: dict[str, str], old: int, new: View) -> None:
        self.old, self.new = old, new.snapshot.number
        title = f"Changes from snapshot {self.old} to {self.new}"
        super().__init__(table, types, title, partial(_gallery, new, "change"))

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows with each `change` that occurs."""
        return dict(Counter(self._table["change"].to_pylist()))


def diff(runner: Runner, view: View, old: int | None, new: int | None, where: str | None) -> Diff:
    from cbir_dist.analysis.snapshot_diff import differences, snapshots_to_compare

    before, after = snapshots_to_compare(view, old, new)
    types = metadata_types([*after.snapshot.sources, *before.snapshot.sources])
    table = differences(runner, before, after, where, types)
    return Diff(table, types, before.snapshot.number, after)


def _gallery(view: View, by: str | None, rows: pa.Table, limit: int, title: str | None) -> str:
    from cbir_dist.display.row_gallery import rows_gallery

    return rows_gallery(rows, by, view.reader, limit, title)
