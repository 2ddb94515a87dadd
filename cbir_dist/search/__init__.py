"""Top-k search: cached partitions, one call to each worker, and a merge of the replies."""

from cbir_dist.search.row_filter import RowFilter
from cbir_dist.search.search_request import SearchRequest
from cbir_dist.search.searcher import Searcher

__all__ = ["RowFilter", "SearchRequest", "Searcher"]
