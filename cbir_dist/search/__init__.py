"""Exact top-k: resident partitions, one call to each worker, and the merge of their replies."""

from cbir_dist.search.nearest import SearchRequest
from cbir_dist.search.row_filter import RowFilter
from cbir_dist.search.searcher import Searcher

__all__ = ["RowFilter", "SearchRequest", "Searcher"]
