"""Relevance feedback and query expansion: moving a query's vector before it is searched for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cbir_dist.arrays import Floats
from cbir_dist.metrics import Metric
from cbir_dist.search.search_request import SearchRequest
from cbir_dist.search.searcher import Searcher

#: Both were chosen on the even-numbered classes of Corel-10K.
REPULSION = 0.7
EXPANSION_RESULTS = 4
#: Cosines between a text and the images vary a third as much as those between images do (0.029
#: against 0.089 for SigLIP 2 on Corel-1000). At this weight, words and images have an equal say.
TEXT_WEIGHT = 3
#: A stronger push than this drives a query in words towards images that have nothing to do with it.
TEXT_REPULSION = 0.45


def steer(metric: Metric, queries: Floats, liked: Floats, unliked: Floats) -> Floats:
    """Rocchio's rule: the mean of the query and the liked, pushed away from the unliked."""
    if not len(liked) and not len(unliked):
        return queries
    centres = (queries + liked.sum(axis=0)) / np.float32(1 + len(liked))
    if len(unliked):
        centres += np.float32(REPULSION) * (centres - unliked.mean(axis=0))
    return metric.canonical(centres)


def steer_texts(
    metric: Metric, texts: Floats, images: Floats, liked: Floats, unliked: Floats
) -> Floats:
    """Like `steer`, for queries in words. `images` has a row for each text, or no rows."""
    count = bool(len(images)) + len(liked)
    if not count and not len(unliked):
        return texts
    centres = ((images if len(images) else 0) + liked.sum(axis=0)) / np.float32(max(count, 1))
    if len(unliked):
        centres += np.float32(TEXT_REPULSION) * (centres - unliked.mean(axis=0))
    return metric.canonical(TEXT_WEIGHT * texts + centres)


def expand(
    searcher: Searcher,
    request: SearchRequest,
    excluded: Sequence[set[bytes]],
    is_text: bool = False,
) -> Floats:
    """The mean of each query and its first results, which together weigh as one image on a text."""
    weight = np.float32(TEXT_WEIGHT * EXPANSION_RESULTS if is_text else 1)
    first = searcher.search(replace(request, k=EXPANSION_RESULTS, columns=("id", "path")), excluded)
    owners, sums = first["query"].to_numpy(), request.queries * weight
    np.add.at(sums, owners, searcher.vectors(first["id"].to_pylist()))
    counts = weight + np.bincount(owners, minlength=len(sums)).astype(np.float32)
    return searcher.view.metric.canonical(sums / counts[:, None])
