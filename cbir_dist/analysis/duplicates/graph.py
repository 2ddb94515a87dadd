"""The Dask graph: summarise, find candidates, verify them, group, and confirm on the files.

Only groups reach the client.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from cbir_dist.analysis.duplicates import candidates
from cbir_dist.analysis.duplicates.collection import Collection, Contents, Summary
from cbir_dist.analysis.duplicates.confirmation import verdicts
from cbir_dist.analysis.duplicates.distance import DEFAULT_THRESHOLD, distances
from cbir_dist.analysis.duplicates.grouping import FIRST, MIXED, SECOND, components, splits_by_label
from cbir_dist.analysis.duplicates.keeping import under
from cbir_dist.analysis.duplicates.signature_keys import keys_of
from cbir_dist.analysis.duplicates.table import finished, groups_among, numbered
from cbir_dist.arrays import Array
from cbir_dist.cluster import gather, submit, tree_reduce
from cbir_dist.errors import UsageError
from cbir_dist.locations import PathLike, absolute, redact
from cbir_dist.search.group_column import GroupColumn
from cbir_dist.store import View
from cbir_dist.store.image_reader import ImageReader

if TYPE_CHECKING:
    from distributed import Client, Future

#: About the most signatures that one task holds: 90 MB.
ROWS_PER_TASK = 2**17
_MAX_SEARCH_TASKS = 16
#: About the most files that one task reads, unless one group has more.
_FILES_PER_TASK = 512


@dataclass(frozen=True)
class _Share:
    """One of `count` equal parts of work whose size only a worker knows."""

    number: int
    count: int

    def of(self, size: int) -> tuple[int, int]:
        return size * self.number // self.count, size * (self.number + 1) // self.count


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
    threads = max(sum(client.nthreads().values()), 1)
    blocks = math.ceil(len(collection) / ROWS_PER_TASK)
    shared = submit(client, Collection.of, view, against, across)

    def spread(function: Callable[..., Any], count: int, **inputs: Any) -> list[Future[Any]]:
        # Submitted together, the tasks are spread over all workers, not put beside their inputs.
        shares = [_Share(number, count) for number in range(count)]
        return list(client.map(function, shares, pure=False, **inputs))

    readers = min(8 * blocks, len(collection))
    if prefixes:
        matches = gather(client, spread(_matched, readers, collection=shared, prefixes=prefixes))
        _refuse_unmatched(prefixes, set().union(*matches))
    summaries = spread(_summarise, readers, collection=shared)
    contents = submit(client, Contents.of, summaries=summaries)
    tables = spread(_search, min(3 * threads, _MAX_SEARCH_TASKS), contents=contents)
    merged = tree_reduce(client, candidates.merge, tables)
    pairs = submit(client, _pairs_by_tile, contents=contents, table=merged)
    common = {"collection": shared, "contents": contents, "threshold": threshold}
    verified = spread(_verify, 2 * candidates.SLOTS * blocks, pairs=pairs, **common)
    clusters = submit(client, _connect, collection=shared, contents=contents, verified=verified)
    # Each of these tasks may read every partition, so there are few of them.
    bundles = max(blocks, min(threads, 4 * blocks))
    parts = spread(_group, bundles, clusters=clusters, prefixes=prefixes, **common)
    del (
        summaries,
        tables,
        merged,
        pairs,
        verified,
    )  # so that workers drop each as soon as it has been used
    readers = [index.reader for index in (view, against) if index is not None]
    confirmed = []
    for part, size in zip(parts, gather(client, client.map(len, parts, pure=False)), strict=True):
        to_fill_threads = min(math.ceil(4 * threads / bundles), size // 2)
        count = max(math.ceil(size / _FILES_PER_TASK), to_fill_threads)
        confirmed += spread(_confirm, count, members=part, readers=readers, spare=spare)
    return numbered([part for part in gather(client, confirmed) if part], against is not None)


def _matched(share: _Share, collection: Collection, prefixes: list[str]) -> set[str]:
    paths = collection.table(np.arange(*share.of(len(collection))), ["path"])["path"]
    return {prefix for prefix in prefixes if under(paths, prefix).any()}


def _refuse_unmatched(prefixes: list[str], matched: set[str]) -> None:
    """A mistyped prefix would otherwise mark for deletion what it was meant to protect."""
    for prefix in prefixes:
        if prefix not in matched:
            raise UsageError(
                f"No indexed image is under {redact(prefix)}; "
                "prefer a folder or file, spelled as in the index's paths."
            )


def _summarise(share: _Share, collection: Collection) -> Summary:
    return Summary.of(collection, np.arange(*share.of(len(collection))))


def _search(share: _Share, contents: Contents) -> Array:
    return candidates.search(contents.keys, range(*share.of(candidates.ROUNDS)))


def _pairs_by_tile(contents: Contents, table: Array) -> Array:
    """Candidate pairs, sorted so that consecutive ones read the same few partitions."""
    pairs = candidates.pairs_in(table)
    rows = np.sort(contents.first_row[pairs], axis=1)
    return pairs[np.argsort(rows[:, 0] // ROWS_PER_TASK << 32 | rows[:, 1])]


def _verify(
    share: _Share, collection: Collection, contents: Contents, pairs: Array, threshold: float
) -> Array:
    pairs = pairs[slice(*share.of(len(pairs)))]
    numbers, local = np.unique(pairs, return_inverse=True)
    signatures = collection.signatures(contents.first_row[numbers])
    lengths = distances(signatures, keys_of(signatures), local.reshape(-1, 2))
    return np.asarray(pairs[lengths <= threshold])


def _connect(
    collection: Collection, contents: Contents, verified: list[Array]
) -> tuple[Array, Array]:
    """The verified pairs, and for each content the position of its connected component.

    With the components' rows laid end to end, that is the position of its last row, so equal
    ranges of positions are equal amounts of work. It is -1 if the component can yield no group.
    """
    pairs = np.concatenate(verified)
    cluster = components(len(contents.first_row), pairs)
    cluster[len(contents.keys) :] = len(cluster) + contents.families
    sizes = np.bincount(cluster[contents.of_row])
    if collection.splits is None:
        wanted = sizes > 1
    else:
        wanted = splits_by_label(cluster[contents.of_row], collection.splits) == MIXED
    return pairs, np.where(wanted, np.cumsum(sizes * wanted) - 1, -1)[cluster]


def _group(
    share: _Share,
    collection: Collection,
    contents: Contents,
    clusters: tuple[Array, Array],
    threshold: float,
    prefixes: list[str],
) -> pa.Table:
    pairs, places = clusters
    start, stop = share.of(places.max() + 1)
    mine = (start <= places) & (places < stop)
    if not mine.any():
        return pa.table({})
    rows = np.flatnonzero(mine[contents.of_row])
    return groups_among(collection, contents, rows, pairs[mine[pairs[:, 0]]], threshold, prefixes)


def _confirm(
    share: _Share, members: pa.Table, readers: list[ImageReader], spare: str
) -> pa.Table | None:
    """The finished rows of the groups that end in this share."""
    labels = members["group"].to_numpy()
    edges = np.append(labels, labels[-1] + 1)[list(share.of(len(labels)))]
    start, stop = np.searchsorted(labels, edges)
    if start == stop:
        return None
    members = members[start:stop]
    by_side = dict(zip((FIRST, SECOND), readers, strict=False))
    return finished(members, verdicts(members, by_side, spare == "all"))
