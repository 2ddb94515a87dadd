"""The evaluation page. Positions are worked out here, as fractions, and drawn by a template."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cbir_dist.arrays import Array
from cbir_dist.display.rendering import render
from cbir_dist.store import View

#: With more classes than this, the bars show the best and the worst.
MOST_CLASSES = 300


@dataclass(frozen=True)
class Axis:
    """From 0 to a round number."""

    label: str
    top: float
    #: The position and text of each tick.
    ticks: list[tuple[float, str]]

    @classmethod
    def up_to(cls, label: str, most: float, style: str = "{:g}", least_step: float = 0) -> "Axis":
        most = most or 1
        power = 10 ** math.floor(math.log10(most / 5))
        step = max(next(m * power for m in (1, 2, 5, 10) if most <= 6 * m * power), least_step)
        steps = math.ceil(round(most / step, 6))
        ticks = [(i / steps, style.format(i * step)) for i in range(steps + 1)]
        return cls(label, steps * step, ticks)


@dataclass(frozen=True)
class Part:
    name: str
    start: int
    entropies: list[float]
    selected: list[bool]


def evaluation_page(evaluation: Mapping[str, Any], view: View) -> str:
    """`evaluation` is `Evaluation.to_dict()`, measured on `view`."""
    precision, recall = evaluation["precision_curve"], evaluation["recall_curve"]
    classes = sorted(evaluation["classes"].items(), key=lambda item: -item[1]["precision"])
    left_out = max(len(classes) - MOST_CLASSES, 0)
    del classes[MOST_CLASSES // 2 : MOST_CLASSES // 2 + left_out]
    ranks = range(1, len(precision) + 1)
    share = Axis.up_to("Precision", 1, "{:.0%}")
    recall_axis = Axis.up_to("Recall", max(recall), "{:.0%}", least_step=0.01)
    rank_axis = Axis.up_to("Results", len(precision), least_step=1)
    return render(
        "evaluation.html",
        "Evaluation",
        result=evaluation,
        location=view.store.location,
        snapshot=view.snapshot,
        descriptor=view.record.name,
        share=share,
        recall_axis=recall_axis,
        rank_axis=rank_axis,
        precision_by_recall=_points(recall, recall_axis, precision),
        precision_by_rank=_points(ranks, rank_axis, precision),
        recall_by_rank=_points(ranks, rank_axis, recall),
        classes=classes,
        classes_left_out=left_out,
        parts=_parts(view.descriptor.parts(view.assets), view.entropies, view.model.columns),
        bits=Axis.up_to("Bits", float(view.entropies.max())),
        columns=len(view.entropies),
        selected=len(view.model.columns),
    )


def _points(xs: Sequence[float], axis: Axis, shares: Sequence[float]) -> list[tuple[float, float]]:
    return [(x / axis.top, y) for x, y in zip(xs, shares, strict=True)]


def _parts(widths: Mapping[str, int], entropies: Array, columns: Array) -> list[Part]:
    selected = np.isin(np.arange(len(entropies)), columns)
    parts, start = [], 0
    for name, width in widths.items():
        run = slice(start, start + width)
        parts.append(Part(name, start, entropies[run].tolist(), selected[run].tolist()))
        start += width
    return parts
