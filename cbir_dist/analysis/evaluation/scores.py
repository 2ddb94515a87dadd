"""Precision, recall, F and mean average precision from ranked results."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from cbir_dist.arrays import Array, Mask


@dataclass(frozen=True)
class Scores:
    """Means over queries, as fractions. `f` is the harmonic mean of `precision` and `recall`."""

    precision: float
    recall: float
    f: float
    map: float
    queries: int


@dataclass(frozen=True)
class Evaluation(Scores):
    k: int
    #: How many results `map` and the curves look at.
    depth: int
    count_query: bool
    #: Indexed images with no label, which count as wrong results; and labels with no image.
    unlabelled: int
    unmatched: int
    classes: dict[str, Scores] = field(repr=False)
    #: Mean precision and recall at 1, 2, ... `depth` results.
    precision_curve: list[float] = field(repr=False)
    recall_curve: list[float] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def curves(correct: Mask, relevant: Array) -> tuple[Array, Array]:
    """Precision and recall of each query at each rank.

    `correct` has shape (queries, ranks). `relevant` is how many right answers each query has.
    """
    found = correct.cumsum(axis=1)
    return found / np.arange(1, correct.shape[1] + 1), found / relevant[:, None]


def score(correct: Mask, relevant: Array, k: int) -> Scores:
    precisions, recalls = curves(correct, relevant)
    precision, recall = float(precisions[:, k - 1].mean()), float(recalls[:, k - 1].mean())
    averages = (precisions * correct).sum(axis=1) / np.minimum(relevant, correct.shape[1])
    f = 2 * precision * recall / (precision + recall) if precision else 0.0
    return Scores(precision, recall, f, float(averages.mean()), len(correct))
