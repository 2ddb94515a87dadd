"""The options that `Index.query` and `Index.search` share, checked and handed to a `Searcher`."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from cbir_dist.api.inputs import check_count, path_resolver
from cbir_dist.arrays import Floats
from cbir_dist.errors import UsageError
from cbir_dist.locations import PathLike
from cbir_dist.search import RowFilter, Searcher, SearchRequest
from cbir_dist.search.group_by import best_of_groups
from cbir_dist.search.group_column import GroupColumn
from cbir_dist.search.hits import Hits
from cbir_dist.search.search_request import checked_recall
from cbir_dist.store import View


class SearchOptions(NamedTuple):
    k: int
    under: PathLike | None
    where: str | None
    max_distance: float | None
    recall: float | None
    group_by: str | None

    def request(self, view: View, vectors: Floats) -> SearchRequest:
        check_count("k", self.k)
        limit = float("inf") if self.max_distance is None else self.max_distance
        if not limit >= 0:
            raise UsageError(f"The greatest distance must be 0 or more, not {limit}.")
        folder = None if self.under is None else path_resolver(view).folder(self.under)
        row_filter = RowFilter.of(view, folder, self.where)
        recall = checked_recall(view, self.recall)
        return SearchRequest(vectors, int(self.k), float(limit), row_filter, recall)

    def hits(
        self, searcher: Searcher, request: SearchRequest, excluded: Sequence[set[bytes]] = ()
    ) -> Hits | pa.Table:
        """`excluded` has the paths to leave out for each query."""
        if self.group_by is None:
            return searcher.hits(request, excluded)
        column = GroupColumn.of(searcher.view, self.group_by)
        return best_of_groups(searcher, request, column, excluded)
