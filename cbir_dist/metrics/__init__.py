"""Distances, and the scans that find the nearest rows under them."""

from collections.abc import Mapping
from typing import Any

from cbir_dist.errors import NotAnIndexError
from cbir_dist.metrics.base import Block, Candidates, Metric
from cbir_dist.metrics.canberra import Canberra
from cbir_dist.metrics.cosine import Cosine
from cbir_dist.metrics.parts import WeightedParts

__all__ = [
    "Block",
    "Canberra",
    "Candidates",
    "Cosine",
    "Metric",
    "WeightedParts",
    "metric_from_spec",
]

_METRICS: dict[str, type[Metric]] = {kind.name: kind for kind in (Canberra, Cosine, WeightedParts)}


def metric_from_spec(spec: Mapping[str, Any]) -> Metric:
    """The inverse of `Metric.spec`, also after a trip through JSON."""
    fields = {key: tuple(v) if isinstance(v, list) else v for key, v in spec.items()}
    name = fields.pop("name")
    if name not in _METRICS:
        raise NotAnIndexError(f"the index uses the unknown metric {name!r}; upgrade cbir-dist")
    return _METRICS[name](**fields)
