"""The search for candidates over shards, so that no worker needs the keys of all images.

One shard is searched whole, and tasks share out the rounds. Several are searched in passes. Each
pass cuts the order of its first round into equal ranges, moves every content to the task for its
range, and runs a few rounds within each. Contents take their candidates along.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cbir_dist.analysis.duplicates.candidates import ROUNDS, Keyed, merge, places, search
from cbir_dist.arrays import Array
from cbir_dist.cluster import submit, tree_reduce
from cbir_dist.cluster.shuffle import Inbox, joined, received, shuffle, split, taken

if TYPE_CHECKING:
    from distributed import Client, Future

#: Fewer would find a few more candidates, and send the keys over the network more often.
_ROUNDS_PER_PASS = 4
_MAX_TASKS_FOR_ONE_SHARD = 16
#: Ranges then differ in size by about 3%.
_SAMPLES_PER_SHARD = 1024


def search_shards(client: Client, shards: list[Future[Keyed]], threads: int) -> list[Future[Keyed]]:
    """The same contents after all rounds, in as many shards, but not the same ones."""
    if len(shards) == 1:
        count = min(3 * threads, _MAX_TASKS_FOR_ONE_SHARD)
        rounds = [range(first, ROUNDS, count) for first in range(count)]
        tables = client.map(_search_whole, rounds, contents=shards[0], pure=False)
        table = tree_reduce(client, merge, tables)
        return [submit(client, _with_table, contents=shards[0], table=table)]
    bounds = submit(client, _bounds, samples=client.map(_sample, shards, pure=False))
    sent = client.map(_send, shards, round_=0, bounds=bounds, pure=False)
    *earlier, last = range(0, ROUNDS, _ROUNDS_PER_PASS)
    for first in earlier:
        inboxes = shuffle(client, sent, len(shards))
        sent = client.map(_search_and_send, inboxes, first=first, bounds=bounds, pure=False)
    return list(client.map(_search, shuffle(client, sent, len(shards)), first=last, pure=False))


def _search_whole(rounds: range, contents: Keyed) -> Array:
    return search(contents, rounds)


def _with_table(contents: Keyed, table: Array) -> Keyed:
    return contents._replace(table=table)


def _sample(contents: Keyed) -> Keyed:
    """A shard is in the order of SHA-256, so any of its rows are a random sample."""
    count = len(contents.rows)
    return taken(contents, np.arange(0, count, max(count // _SAMPLES_PER_SHARD, 1)))


def _bounds(samples: list[Keyed]) -> Array:
    """For each pass, the places at which a new range starts."""
    sample, shards = joined(samples), len(samples)
    if not len(sample.rows):
        return np.zeros((ROUNDS // _ROUNDS_PER_PASS, shards - 1), np.uint64)
    ranks = np.arange(1, shards) * len(sample.rows) // shards
    return np.stack([np.sort(places(sample, r))[ranks] for r in range(0, ROUNDS, _ROUNDS_PER_PASS)])


def _send(contents: Keyed, round_: int, bounds: Array) -> list[Keyed]:
    starts = bounds[round_ // _ROUNDS_PER_PASS]
    return split(contents, starts.searchsorted(places(contents, round_), "right"), len(starts) + 1)


def _search(inbox: Inbox[Keyed], first: int) -> Keyed:
    contents = joined(received(inbox))
    return _with_table(contents, search(contents, range(first, first + _ROUNDS_PER_PASS)))


def _search_and_send(inbox: Inbox[Keyed], first: int, bounds: Array) -> list[Keyed]:
    return _send(_search(inbox, first), first + _ROUNDS_PER_PASS, bounds)
