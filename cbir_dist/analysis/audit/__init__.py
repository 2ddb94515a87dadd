"""Finding faulty images, outliers and wrong labels, from what the index stores."""

from cbir_dist.analysis.audit.graph import ISSUES, find_issues

__all__ = ["ISSUES", "find_issues"]
