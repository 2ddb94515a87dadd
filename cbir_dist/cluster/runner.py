"""Running a task for each of some items, on a cluster if there is one and on threads if not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from cbir_dist.cluster.connect import Cluster
from cbir_dist.cluster.tasks import gather, map_reduce, submit
from cbir_dist.threads import map_on, thread_pool

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")


@dataclass(frozen=True)
class Runner:
    """Runs tasks on a client's workers, or else on threads of this process."""

    client: Client | None
    threads: int = 1

    def map(self, task: Callable[..., T], items: Sequence[Any], **shared: Any) -> list[T]:
        """`task(item, **shared)` for each item, in order.

        `shared` is for large arguments: they go to the cluster once, and not in each task.
        """
        if self.client is None:
            return map_on(thread_pool(self.threads), partial(task, **shared), items)
        with Cluster(self.client).connect() as client:
            held = {name: submit(client, _as_it_is, value) for name, value in shared.items()}
            return gather(client, [submit(client, task, item, **held) for item in items])

    def reduce(
        self, task: Callable[[Any], T], merge: Callable[[list[T]], T], items: Sequence[Any]
    ) -> T:
        """`merge` of the results of `map`. On a cluster, only that comes to this process."""
        if self.client is None:
            return merge(self.map(task, items))
        with Cluster(self.client).connect() as client:
            return gather(client, [map_reduce(client, task, merge, items)])[0]


def _as_it_is(value: T) -> T:
    return value
