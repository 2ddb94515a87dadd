"""Groups of exact and near copies. See docs/duplicates.md."""

from cbir_dist.analysis.duplicates.distance import DEFAULT_THRESHOLD
from cbir_dist.analysis.duplicates.graph import find_duplicates

__all__ = ["DEFAULT_THRESHOLD", "find_duplicates"]
