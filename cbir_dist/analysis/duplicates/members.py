"""The rows that may be in a group, brought together by connected component.

Only `connect` sees the whole collection, and of it only the rows that have a copy.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbir_dist.analysis.duplicates.collection import Collection
from cbir_dist.analysis.duplicates.contents import Families
from cbir_dist.analysis.duplicates.grouping import MIXED, components, splits_by_label
from cbir_dist.analysis.duplicates.table import groups_among
from cbir_dist.arrays import Array
from cbir_dist.cluster.shuffle import Inbox, received, rows_for, split, taken


class Members(NamedTuple):
    """In ascending order of row."""

    rows: Array
    #: For each, the first row that has the same SHA-256.
    contents: Array
    #: The label of each one's family of plain images, or -1.
    families: Array
    #: Which task groups it. A bundle is a run of whole components.
    bundles: Array


class Sent(NamedTuple):
    images: pa.Table
    #: Only of the rows that are the first with their SHA-256.
    signatures: Array
    pairs: Array


def connect(
    blocks: int,
    bundles: int,
    collection: Collection,
    verified: list[Array],
    exact_copies: list[Array],
    families: Families,
) -> list[tuple[Members, Array]]:
    """For each block, its members and the verified pairs whose first row it has."""
    pairs, copies = np.concatenate(verified), np.concatenate(exact_copies)
    _, firsts, family = np.unique(families.labels, return_index=True, return_inverse=True)
    relatives = np.column_stack([families.rows[firsts][family], families.rows])
    links = np.concatenate([pairs, copies, relatives])
    rows, ends = np.unique(links, return_inverse=True)
    component = components(len(rows), ends.reshape(-1, 2))
    sizes = np.bincount(component)
    wanted = sizes > 1
    if collection.boundary is not None:
        wanted = splits_by_label(component, collection.sides(rows)) == MIXED
    # With the components laid end to end, equal ranges of rows are equal amounts of work.
    stops = np.cumsum(sizes * wanted)
    bundle = (stops - 1) * bundles // stops.max(initial=1)

    content, labels = rows.copy(), np.full(len(rows), -1)
    content[rows.searchsorted(copies[:, 1])] = copies[:, 0]
    labels[rows.searchsorted(families.rows)] = families.labels
    members = Members(rows, content, labels[rows.searchsorted(content)], bundle[component])
    members = taken(members, np.flatnonzero(wanted[component]))
    pairs = pairs[wanted[component[rows.searchsorted(pairs[:, 0])]]]
    own_members = split(members, collection.block_of(members.rows, blocks), blocks)
    own_pairs = [pairs[part] for part in rows_for(collection.block_of(pairs[:, 0], blocks), blocks)]
    return list(zip(own_members, own_pairs, strict=True))


def read(
    inbox: Inbox[tuple[Members, Array]], receivers: range, count: int, collection: Collection
) -> list[Sent]:
    """What one block has for each of `receivers`, which are some of `count` bundles."""
    [(members, pairs)] = received(inbox)
    of_pair = members.bundles[members.rows.searchsorted(pairs[:, 0])]
    members = taken(members, np.flatnonzero(np.isin(members.bundles, receivers)))
    images, stands = collection.table(members.rows), members.rows == members.contents
    columns = {
        "row": members.rows.astype(np.int64),
        "content": members.contents,
        "family": members.families,
        "side": collection.sides(members.rows),
        "split": collection.splits(members.rows, images),
    }
    for name, values in columns.items():
        images = images if values is None else images.append_column(name, pa.array(values))
    signatures = collection.signatures(members.rows[stands])
    parts = rows_for(members.bundles, count), rows_for(members.bundles[stands], count)
    return [
        Sent(images.take(parts[0][bundle]), signatures[parts[1][bundle]], pairs[of_pair == bundle])
        for bundle in receivers
    ]


def group_bundle(inbox: Inbox[Sent], threshold: float, prefer: Sequence[str]) -> pa.Table:
    tables, signatures, pairs = zip(*received(inbox), strict=True)
    if not len(images := pa.concat_tables(tables)):
        return pa.table({})
    return groups_among(
        images, np.concatenate(signatures), np.concatenate(pairs), threshold, prefer
    )
