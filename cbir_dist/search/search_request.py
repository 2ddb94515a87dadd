"""What a search asks for."""

from dataclasses import dataclass, field
from numbers import Real

from cbir_dist.arrays import Floats
from cbir_dist.errors import UsageError
from cbir_dist.metrics import Cosine
from cbir_dist.metrics.reach import GREATEST_RECALL
from cbir_dist.search.row_filter import RowFilter
from cbir_dist.store import View
from cbir_dist.store.view import IMAGES


@dataclass(eq=False, slots=True)
class SearchRequest:
    """A top-k search. Its answer is a table of `query`, `distance` and `columns`."""

    queries: Floats = field(repr=False)
    k: int
    max_distance: float = float("inf")
    row_filter: RowFilter = field(default_factory=RowFilter)
    #: The share of the true k nearest that it must find, on average.
    recall: float = 1.0
    #: Of `IMAGES`.
    columns: tuple[str, ...] = tuple(IMAGES.names)

    @property
    def is_approximate(self) -> bool:
        return self.recall <= GREATEST_RECALL


def checked_recall(view: View, recall: object) -> float:
    if recall is None:
        return 1.0
    if not (isinstance(recall, (float, Real)) and 0 < float(recall) <= 1):
        raise UsageError(
            f"The recall is a share above 0 and up to 1, such as 0.95, not {recall!r}."
        )
    if float(recall) < 1 and not view.is_approximate:
        if view.metric.name != Cosine.name:
            raise UsageError(f"{view.record.name} can only be searched exactly; give no recall.")
        raise UsageError(
            "The index is not set up for approximate search; "
            "run `cbir update INDEX --approximate`, or give no recall."
        )
    return float(recall)
