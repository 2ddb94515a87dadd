"""Relevance feedback and query expansion: moving a query's vector before it is searched for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cbir_dist.arrays import Floats
from cbir_dist.metrics import Metric
from cbir_dist.search.nearest import SearchRequest
from cbir_dist.search.searcher import Searcher

#: Both were chosen on the even-numbered classes of Corel-10K.
REPULSION = 0.7
EXPANSION_RESULTS = 4


def steer(metric: Metric, queries: Floats, liked: Floats, unliked: Floats) -> Floats:
    """Rocchio's rule: the mean of the query and the liked, pushed away from the unliked."""
    if not len(liked) and not len(unliked):
        return queries
    centres = (queries + liked.sum(axis=0)) / np.float32(1 + len(liked))
    if len(unliked):
        centres += np.float32(REPULSION) * (centres - unliked.mean(axis=0))
    return metric.canonical(centres)


def expand(searcher: Searcher, request: SearchRequest, excluded: Sequence[set[bytes]]) -> Floats:
    """The mean of each query and its first results."""
    first = searcher.search(replace(request, k=EXPANSION_RESULTS, columns=("id", "path")), excluded)
    owners, sums = first["query"].to_numpy(), request.queries.copy()
    np.add.at(sums, owners, searcher.vectors(first["id"].to_pylist()))
    counts = 1 + np.bincount(owners, minlength=len(sums)).astype(np.float32)
    return searcher.view.metric.canonical(sums / counts[:, None])
