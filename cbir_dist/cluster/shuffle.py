"""Passing rows from every task of one stage to every task of the next.

A sender returns a list with a part for each receiver. The parts stay in the workers' memory,
from which Dask spills them to disk if the workers have a memory limit.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from cbir_dist.arrays import Array

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")
#: A named tuple of arrays, each with an entry for every row. Dask can measure a tuple's memory.
Columns = TypeVar("Columns", bound=tuple[Array, ...])
#: What a receiver is given. `received` unpacks it.
Inbox = Sequence[Sequence[T]]
#: With more pairs of a sender and a receiver, parts travel in bundles.
_MOST_DIRECT = 1024


def shuffle(
    client: Client, senders: Sequence[Future[list[T]]], receivers: int
) -> list[list[Future[list[T]]]]:
    """An inbox for each receiver, with its parts in the order of their senders.

    A task for each part would be too many for a large stage. So there, a relay collects what a
    group of senders has for a group of receivers: n senders and receivers take 2 n^1.5 tasks.
    """
    if receivers == 1:
        return [list(senders)]
    if len(senders) * receivers <= _MOST_DIRECT or len(senders) == 1:
        return _cut(client, senders, range(receivers + 1))
    width, height = math.isqrt(receivers), math.isqrt(len(senders))
    edges = [*range(0, receivers, width), receivers]
    inboxes: list[list[Future[list[T]]]] = []
    for bundles, (first, stop) in zip(_cut(client, senders, edges), pairwise(edges), strict=True):
        groups = [bundles[i : i + height] for i in range(0, len(bundles), height)]
        relays = client.map(_by_receiver, groups, pure=False)
        cuts = [
            _slices(client, relay, range(0, (stop - first + 1) * len(group), len(group)))
            for relay, group in zip(relays, groups, strict=True)
        ]
        inboxes += map(list, zip(*cuts, strict=True))
    return inboxes


def received(inbox: Inbox[T]) -> list[T]:
    return list(chain.from_iterable(inbox))


def rows_for(receivers: Array, count: int) -> list[Array]:
    """For each of `count` receivers, the rows that name it, in order."""
    order = np.argsort(receivers.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(receivers, minlength=count))[:-1])


def taken(columns: Columns, rows: Array) -> Columns:
    return _like(columns, (column.take(rows, axis=0) for column in columns))


def split(columns: Columns, receivers: Array, count: int) -> list[Columns]:
    """A part for each receiver. They are copies, so that each is freed once it is used."""
    return [taken(columns, rows) for rows in rows_for(receivers, count)]


def joined(parts: Sequence[Columns]) -> Columns:
    return _like(parts[0], map(np.concatenate, zip(*parts, strict=True)))


def _like(model: Columns, columns: Iterator[Array]) -> Columns:
    return type(model)(*columns)


def _cut(
    client: Client, senders: Sequence[Future[list[T]]], edges: Sequence[int]
) -> list[list[Future[list[T]]]]:
    return list(map(list, zip(*(_slices(client, s, edges) for s in senders), strict=True)))


def _slices(client: Client, parts: Future[list[T]], edges: Sequence[int]) -> list[Future[Any]]:
    # Dask knows tasks of this name to be instant, and does not move them to another worker. They
    # go first, since their input counts twice against the memory limit until the last has run.
    options: dict[str, Any] = {"key": "split-shuffle", "priority": 1, "pure": False}
    return list(client.map(_slice, edges[:-1], edges[1:], parts=parts, **options))


def _slice(start: int, stop: int, parts: list[T]) -> list[T]:
    return parts[start:stop]


def _by_receiver(bundles: list[list[T]]) -> list[T]:
    return received(list(zip(*bundles, strict=True)))
