"""Groups of copies, as `Index.duplicates` returns them."""

from collections.abc import Sequence

import pyarrow as pa

from cbir_dist.api.image_table import ImageTable
from cbir_dist.cluster import Cluster, Runner
from cbir_dist.locations import PathLike
from cbir_dist.search.group_column import GroupColumn
from cbir_dist.search.subset import subset
from cbir_dist.store import View
from cbir_dist.store.user_columns import metadata_types


class Duplicates(ImageTable):
    """An `ImageTable` with a row for each file that has a copy. Each group starts with the best.

    Its columns are group, path, keep, kind, distance, id, sizes, index, reason and copy_of.

    Examples
    --------
    >>> [row["path"] for row in index.duplicates() if not row["keep"]]
    []
    """

    def __init__(
        self, copies: pa.Table, view: View, against: View | None, options: dict[str, object]
    ) -> None:
        self._view, self._options = view, options
        views = {"this": view} | ({"against": against} if against else {})
        self._readers = {side: view.reader for side, view in views.items()}
        types = metadata_types(s for view in views.values() for s in view.snapshot.sources)
        super().__init__(copies, types, "Duplicates", self._draw)

    def __repr__(self) -> str:
        return f"<Duplicates: {len(self):,} files in {self.groups:,} groups>"

    @property
    def groups(self) -> int:
        """The number of groups. They are numbered from 1."""
        return int(self._table["group"][-1].as_py()) if len(self) else 0

    def _draw(self, copies: pa.Table, limit: int, title: str | None) -> str:
        from cbir_dist.display.gallery import duplicates_gallery
        from cbir_dist.display.rendering import page_facts

        about = page_facts(self._view, self._options)
        return duplicates_gallery(copies, self._readers, limit, title, about)


def find_copies(
    cluster: Cluster,
    runner: Runner,
    view: View,
    against: View | None,
    across: str | None,
    where: str | None,
    threshold: float | None,
    prefer: PathLike | Sequence[PathLike],
    spare: str,
) -> Duplicates:
    column = None if across is None else GroupColumn.of(view, across)
    with cluster.starting() as connect:
        # Imported here, while the local workers start.
        from cbir_dist.analysis.duplicates import DEFAULT_THRESHOLD, find_duplicates

        chosen = DEFAULT_THRESHOLD if threshold is None else threshold
        passing = subset(runner, view, where)
        copies = find_duplicates(connect(), passing, against, chosen, prefer, spare, column)
    options: dict[str, object] = {
        "against": against and against.store.location,
        "across": across,
        "where": where,
        "threshold": chosen,
        "prefer": prefer or None,
        "spare": spare,
    }
    return Duplicates(copies, view, against, options)
