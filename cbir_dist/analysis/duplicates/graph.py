"""The Dask graph: summarise, find candidates, verify them, group, and confirm on the files.

Tasks that read the index take a block of its rows. Tasks that search take a shard of its keys.
Only groups reach the client.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from cbir_dist.analysis.duplicates import contents, members, verification
from cbir_dist.analysis.duplicates.collection import FIRST, SECOND, Collection
from cbir_dist.analysis.duplicates.confirmation import verdicts
from cbir_dist.analysis.duplicates.distance import DEFAULT_THRESHOLD
from cbir_dist.analysis.duplicates.keeping import under
from cbir_dist.analysis.duplicates.passes import search_shards
from cbir_dist.analysis.duplicates.table import finished, numbered
from cbir_dist.cluster import gather, submit
from cbir_dist.cluster.shuffle import shuffle
from cbir_dist.cluster.tasks import wait
from cbir_dist.errors import UsageError
from cbir_dist.locations import PathLike, absolute, redact
from cbir_dist.search.group_column import GroupColumn
from cbir_dist.store import View
from cbir_dist.store.image_reader import ImageReader

if TYPE_CHECKING:
    from distributed import Client, Future

    Futures = list[Future[Any]]

#: Their keys and candidates take 60 MB. The search is approximate, so this affects its result.
ROWS_PER_SHARD = 2**19
#: The rows whose signatures, 46 MB, go to one task or in one wave.
ROWS_PER_TASK = 2**16
#: A wave moves one signature for so many rows at most, and so about as many bytes as their keys.
_ROWS_PER_SIGNATURE = 8
#: The least and the most tasks that read a collection with few shards.
_READERS = 8, 32
#: About the most files that one task reads, unless one group has more.
_FILES_PER_TASK = 512


def find_duplicates(
    client: Client,
    view: View,
    against: View | None = None,
    threshold: float = DEFAULT_THRESHOLD,
    prefer: PathLike | Sequence[PathLike] = (),
    spare: str = "copies",
    across: GroupColumn | None = None,
) -> pa.Table:
    """One row for each image that has a copy; with `against`, a copy in the other index.

    With `across`, a copy with another value in that column. Every row is within `threshold` of
    its group's first row.
    """
    if against and across:
        raise UsageError("Give either another index or a column to look across, not both.")
    if spare not in ("copies", "all"):
        raise UsageError(f"Cannot spare {spare!r}; give 'copies' or 'all'.")
    if not isinstance(threshold, Real) or not 0 <= threshold <= 1:
        raise UsageError(f"The threshold is {threshold!r}; give a number from 0 to 1.")
    prefixes = list(map(absolute, [prefer] if isinstance(prefer, str | os.PathLike) else prefer))
    collection, threshold = Collection.of(view, against), float(threshold)
    if not len(collection):
        return numbered([], against is not None)
    shared = submit(client, Collection.of, view, against, across)
    graph = _Graph(client, shared, len(collection), max(sum(client.nthreads().values()), 1))
    if prefixes:
        _refuse_unmatched(prefixes, graph.matched(prefixes))
    groups = graph.groups(threshold, prefixes)
    readers = [index.reader for index in (view, against) if index is not None]
    return numbered(graph.confirmed(groups, readers, spare), against is not None)


@dataclass(frozen=True)
class _Graph:
    """Workers drop a result once no future names it, so each method keeps few of them."""

    client: Client
    collection: Future[Collection]
    rows: int
    threads: int

    @property
    def shards(self) -> int:
        """The number of shards of keys, and also of the blocks of rows that send signatures."""
        return math.ceil(self.rows / ROWS_PER_SHARD)

    @property
    def readers(self) -> int:
        few = np.clip(4 * self.rows // ROWS_PER_TASK, *_READERS)
        return min(max(self.shards, int(few)), self.rows)

    def map(self, task: Callable[..., Any], *items: Sequence[Any], **inputs: Any) -> Futures:
        # Submitted together, the tasks are spread over all workers, not put beside their inputs.
        return list(self.client.map(task, *items, pure=False, **inputs))

    def matched(self, prefixes: list[str]) -> set[str]:
        inputs = {"blocks": self.readers, "collection": self.collection, "prefixes": prefixes}
        return set().union(*gather(self.client, self.map(_matched, range(self.readers), **inputs)))

    def groups(self, threshold: float, prefer: list[str]) -> Futures:
        """Tables of whole groups, found from the index alone, before any file is read."""
        pairs, exact_copies, families = self.candidates()
        inputs = {"collection": self.collection, "threshold": threshold}
        is_small = self.rows <= ROWS_PER_TASK  # and so not worth waiting for the count
        count = self.rows if is_small else sum(gather(self.client, self.map(len, pairs)))
        verified = self.in_waves(count, pairs, verification.send, verification.verify, **inputs)
        del pairs
        links = {"verified": verified, "exact_copies": exact_copies, "families": families}
        sizes = self.shards, math.prod(self.waves(self.rows))
        found = submit(self.client, members.connect, *sizes, collection=self.collection, **links)
        blocks = shuffle(self.client, [found], self.shards)
        return self.in_waves(
            self.rows,
            blocks,
            members.read,
            members.group_bundle,
            threshold=threshold,
            prefer=prefer,
        )

    def candidates(self) -> tuple[Futures, Futures, Future[contents.Families]]:
        """Candidate pairs for each block; pairs of exact copies; and families of plain images."""
        client, count, collection = self.client, self.shards, self.collection
        sizes = {"blocks": self.readers, "shards": count}
        sent = self.map(contents.summarise, range(self.readers), collection=collection, **sizes)
        shards = self.map(contents.distinct, shuffle(client, sent, count))
        rows, faint, exact_copies = (
            self.map(attrgetter(name), shards, key=name)
            for name in ("rows", "faint", "exact_copies")
        )
        families = submit(client, contents.families_of, shards=faint)
        shards = self.map(contents.keyed, range(count), shards, shards=count, families=families)
        shards = search_shards(client, shards, self.threads)
        sent = self.map(verification.candidates_by_shard, shards, shards=count)
        inboxes = shuffle(client, sent, count)
        sent = self.map(
            verification.pairs_by_block, inboxes, rows, blocks=count, collection=collection
        )
        pairs = self.map(verification.distinct_pairs, shuffle(client, sent, count))
        return pairs, exact_copies, families

    def waves(self, signatures: int) -> tuple[int, int]:
        """The number of waves that move so many signatures, and of receiving tasks in each."""
        tasks = math.ceil(max(signatures, self.rows) / ROWS_PER_TASK)
        waves = min(tasks, max(math.ceil(signatures * _ROWS_PER_SIGNATURE / self.rows), 1))
        return waves, max(math.ceil(tasks / waves), min(self.threads, 8))

    def in_waves(
        self,
        signatures: int,
        blocks: Sequence[Any],
        send: Callable[..., list[Any]],
        receive: Callable[..., Any],
        **inputs: Any,
    ) -> Futures:
        """Shuffle signatures, to a few receivers at a time: all would not fit in memory."""
        (waves, width), results = self.waves(signatures), list["Future[Any]"]()
        for first in range(0, waves * width, width):
            wait(self.client, results[-width:])
            wave = {"receivers": range(first, first + width), "count": waves * width}
            sent = self.map(send, blocks, collection=self.collection, **wave)
            results += self.map(receive, shuffle(self.client, sent, width), **inputs)
            del sent
        return results

    def confirmed(self, groups: Futures, readers: list[ImageReader], spare: str) -> list[pa.Table]:
        tasks = []
        for part, size in zip(groups, gather(self.client, self.map(len, groups)), strict=True):
            to_fill_threads = min(math.ceil(4 * self.threads / len(groups)), size // 2)
            count = max(math.ceil(size / _FILES_PER_TASK), to_fill_threads)
            inputs = {"count": count, "images": part, "readers": readers, "spare": spare}
            tasks += self.map(_confirm, range(count), **inputs)
        return [part for part in gather(self.client, tasks) if part]


def _matched(block: int, blocks: int, collection: Collection, prefixes: list[str]) -> set[str]:
    paths = collection.table(collection.block(block, blocks))["path"]
    return {prefix for prefix in prefixes if under(paths, prefix).any()}


def _refuse_unmatched(prefixes: list[str], matched: set[str]) -> None:
    """A mistyped prefix would otherwise mark for deletion what it was meant to protect."""
    for prefix in prefixes:
        if prefix not in matched:
            raise UsageError(
                f"No indexed image is under {redact(prefix)}; "
                "prefer a folder or file, spelled as in the index's paths."
            )


def _confirm(
    share: int, count: int, images: pa.Table, readers: list[ImageReader], spare: str
) -> pa.Table | None:
    """The finished rows of the groups that end in one of `count` equal shares of the images."""
    labels = images["group"].to_numpy()
    edges = np.append(labels, labels[-1] + 1)[len(labels) * np.array([share, share + 1]) // count]
    start, stop = np.searchsorted(labels, edges)
    if start == stop:
        return None
    images = images[start:stop]
    by_side = dict(zip((FIRST, SECOND), readers, strict=False))
    return finished(images, verdicts(images, by_side, spare == "all"))
