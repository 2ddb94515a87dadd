"""Exact top-k: resident partitions, one call to each worker, and the merge of their replies."""

from cbir_dist.search.scan import Scan
from cbir_dist.search.searcher import Searcher
from cbir_dist.search.selection import Selection

__all__ = ["Scan", "Searcher", "Selection"]
