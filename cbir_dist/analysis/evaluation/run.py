"""Querying an index with its own labelled images."""

import logging
import os
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from cbir_dist.analysis.evaluation.labels import load_labels, some
from cbir_dist.analysis.evaluation.scores import Evaluation, curves, score
from cbir_dist.arrays import Array
from cbir_dist.cluster.progress import Progress
from cbir_dist.errors import UsageError
from cbir_dist.search import RowFilter, Searcher, SearchRequest, feedback
from cbir_dist.store import View

#: mAP and the curves look at this many results, or at k if that is more.
DEPTH = 100
_QUERIES_AT_ONCE = 1024


def evaluate(
    searcher: Searcher,
    view: View,
    given_labels: Any,
    k: int,
    count_query: bool,
    expand: bool,
    max_queries: int,
    show_progress: bool,
) -> Evaluation:
    """`view` is the searcher's, or a subset of it to which queries and results are limited."""
    labels = load_labels(searcher.view, view, given_labels)
    segments = {segment.folder: segment for segment in view.snapshot.segments}
    only = RowFilter(chosen=None if view is searcher.view else segments)
    if len(labels.names) < 2 and len(labels.ids) == view.images:
        raise UsageError(
            f"Every image is in the class {labels.names[0]}, so any ranking is perfect; "
            "put each class in its own folder, or give a table of path and label."
        )
    relevant = np.bincount(labels.classes)[labels.classes] - (not count_query)
    chosen = np.flatnonzero(relevant)
    if not len(chosen):
        raise UsageError("No class has two images, so there is nothing to find; check the labels.")
    if alone := [repr(labels.names[c]) for c in labels.classes[relevant == 0]]:
        logging.getLogger("cbir_dist").warning(
            "A class of one image has nothing to find, and is not scored: %s.", some(alone)
        )
    if len(chosen) > max_queries:
        chosen = chosen[np.arange(max_queries) * len(chosen) // max_queries]
    ids, classes, relevant = labels.ids[chosen], labels.classes[chosen], relevant[chosen]

    depth = min(max(k, DEPTH), view.images - (not count_query))
    k = min(k, depth)
    class_of = np.full(_id_limit(view), -1)
    class_of[labels.ids] = labels.classes
    correct = np.empty((len(ids), depth), np.bool_)
    with Progress("Evaluating", len(ids), "queries", show_progress) as progress:
        for start in range(0, len(ids), _QUERIES_AT_ONCE):
            batch = slice(start, start + _QUERIES_AT_ONCE)
            paths = [labels.paths[position] for position in chosen[batch]]
            ranked = _ranked(searcher, only, ids[batch], paths, depth, count_query, expand)
            correct[batch] = class_of[ranked] == classes[batch, None]
            progress.advance(len(ranked))

    order = np.argsort(classes, kind="stable")
    present, starts = np.unique(classes[order], return_index=True)
    members = zip(present, np.split(order, starts[1:]), strict=True)
    precisions, recalls = curves(correct, relevant)
    return Evaluation(
        **asdict(score(correct, relevant, k)),
        k=k,
        depth=depth,
        count_query=count_query,
        unlabelled=view.images - len(labels.ids),
        unmatched=labels.unmatched,
        classes={labels.names[c]: score(correct[rows], relevant[rows], k) for c, rows in members},
        precision_curve=precisions.mean(axis=0).tolist(),
        recall_curve=recalls.mean(axis=0).tolist(),
    )


def _ranked(
    searcher: Searcher,
    only: RowFilter,
    ids: Array,
    paths: list[str],
    depth: int,
    count_query: bool,
    expand: bool,
) -> Array:
    """The ids of each query's results, shape (queries, depth)."""
    vectors, k = searcher.vectors(ids.tolist()), depth + (not count_query)
    request = SearchRequest(vectors, k, row_filter=only, columns=("id", "path"))
    if expand:
        left_out = [] if count_query else [{os.fsencode(path)} for path in paths]
        request = replace(request, queries=feedback.expand(searcher, request, left_out))
    ranked: Array = searcher.search(request)["id"].to_numpy().reshape(len(ids), request.k)
    if count_query:
        return ranked
    others_first = np.argsort(ranked == ids[:, None], axis=1, kind="stable")
    return np.take_along_axis(ranked, others_first[:, :depth], axis=1)


def _id_limit(view: View) -> int:
    last = view.partitions[-1]
    return last.first_id + last.segment.images
