"""Which images a query may return: those under a folder, and those that pass a SQL filter."""

import os
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.arrays import Mask
from cbir_dist.locations import PathLike, absolute, join
from cbir_dist.search.folders import check_folder
from cbir_dist.search.group_column import GroupColumn
from cbir_dist.search.partition_cache import CacheSession
from cbir_dist.search.sql import filter_for, parse_filter
from cbir_dist.sources.metadata import metadata_table
from cbir_dist.store import Partition, Segment, View
from cbir_dist.store.user_columns import metadata_types

#: A filter that may use the clock or random numbers is run again for each query, not cached.
_VOLATILE = re.compile(r"now|today|current_|_timestamp|local|age\s*\(|ago|random|uuid", re.I)
_QUOTED = re.compile("'[^']*'|\"[^\"]*\"")


@dataclass(frozen=True)
class RowFilter:
    #: A prefix of paths, which ends with a slash.
    under: bytes | None = None
    where: str | None = None
    #: The name and type of each metadata column.
    types: tuple[tuple[str, str], ...] = ()
    #: A column, and those of its groups that a grouped search has found already.
    left_out: tuple[GroupColumn, frozenset[bytes]] | None = None
    #: In place of all the above, a choice that is already made: the segments of a `subset`.
    chosen: Mapping[str, Segment] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, view: View, under: PathLike | None, where: str | None) -> "RowFilter":
        """Checked here, so that a mistake is reported before any scan."""
        if under is None and where is None:
            return _ALL
        prefix = None
        if under is not None:
            prefix = os.fsencode(join(absolute(under), ""))
            check_folder(view, prefix)
        if where is None:
            return cls(prefix)
        types = tuple(metadata_types(view.snapshot.sources).items())
        return cls(prefix, filter_for(view, where, types).text, types)

    @property
    def allows_all(self) -> bool:
        return not (self.under or self.where or self.left_out or self.chosen)

    def plan_key(self, kind: str, view: View, share: Sequence[int]) -> Hashable | None:
        """Names what a search works out from the filter; None if that is of no use to the next."""
        if self.chosen is not None or self.left_out is not None or self._is_volatile:
            return None
        return kind, view.key, share, self.under, self.where

    @property
    def _is_volatile(self) -> bool:
        return bool(self.where and _VOLATILE.search(_QUOTED.sub("", self.where)))

    def allowed(self, partition: Partition, session: CacheSession) -> Mask | None:
        """Which of the partition's rows a query may return; None for all."""
        segment = partition.segment
        if self.chosen is not None:
            return self.chosen[segment.folder].live()[: segment.images]
        if self.left_out is not None:
            allowed = replace(self, left_out=None).allowed(partition, session)
            outside = _outside(*self.left_out, partition, session)
            return outside if allowed is None else allowed & outside
        if self.under is None and self.where is None:
            if not segment.deleted_images:
                return None
            # Plans keep their masks, so the cache must count them.
            return session.cached((segment.folder, segment.deleted), lambda: partition.live, len)

        def choose() -> Mask:
            return self._choose(partition, session)

        if self._is_volatile:
            return choose()
        state = segment.folder, segment.deleted, partition.has_quality
        return session.cached((self, state, partition.source.root, partition.first_id), choose, len)

    def _choose(self, partition: Partition, session: CacheSession) -> Mask:
        rows, chosen = session.table(partition), np.array(partition.live)
        if self.under is not None:
            chosen &= pc.starts_with(rows["path"], self.under).to_numpy()
        if self.where is not None and chosen.any():
            condition = parse_filter(self.where, self.types)
            metadata = session.cached(  # the next filter often differs only in its values
                (partition.segment.folder, "metadata", *condition.types_used.items()),
                partial(metadata_table, rows["metadata"], condition.types_used),
                pa.Table.get_total_buffer_size,
            )
            if condition.measures:
                rows = condition.with_measures(rows, partition.quality())
            if not chosen.all():  # a deleted row's value might make the filter fail
                rows, metadata = rows.filter(chosen), metadata.filter(chosen)
            chosen[chosen.copy()] = condition.passes(rows, metadata)
        return chosen


_ALL = RowFilter()


def _outside(
    column: GroupColumn, left_out: frozenset[bytes], partition: Partition, session: CacheSession
) -> Mask:
    groups = session.cached(
        (column, partition.segment.folder, partition.source.root, partition.first_id),
        lambda: column.groups(session.table(partition)).dictionary_encode(),
        lambda groups: groups.nbytes,
    )
    is_left_out = pc.is_in(groups.dictionary, pa.array(list(left_out), pa.binary()))
    outside: Mask = ~np.asarray(is_left_out)[groups.indices.to_numpy()]
    return outside
