"""The best hit of each of the k nearest groups, exactly.

The groups that occur in the nearest n hits are the nearest groups, and their first hits are their
best. If they are fewer than k, the next search leaves those groups out. So a group of a million
images costs one more scan, and not a million hits.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from cbir_dist.metrics.top_k import ranks
from cbir_dist.search.group_column import GroupColumn
from cbir_dist.search.search_request import SearchRequest
from cbir_dist.search.searcher import Searcher

#: A search asks for so many hits for each group that is wanted. A further one asks for at least
#: `_FURTHER_HITS`, as the groups have then proved to be large.
_HITS_PER_GROUP, _FURTHER_HITS = 6, 512
_QUERIES_AT_ONCE = 1024


def best_of_groups(
    searcher: Searcher,
    request: SearchRequest,
    column: GroupColumn,
    excluded: Sequence[set[bytes]] = (),
) -> pa.Table:
    """Like `Searcher.search`, with at most one hit of each group for each query."""
    k = min(request.k, searcher.view.images)

    def search(start: int, stop: int, count: int, seen: frozenset[bytes]) -> pa.Table:
        row_filter = replace(request.row_filter, left_out=(column, seen) if seen else None)
        part = replace(request, queries=request.queries[start:stop], k=count, row_filter=row_filter)
        hits = searcher.search(part, excluded[start:stop])
        queries = pa.array(hits["query"].to_numpy() + start)
        return hits.set_column(hits.schema.get_field_index("query"), "query", queries)

    pieces = []
    for start in range(0, max(len(request.queries), 1), _QUERIES_AT_ONCE):
        hits = search(start, start + _QUERIES_AT_ONCE, _HITS_PER_GROUP * k, frozenset())
        pieces.append(best := _first_of_groups(hits, column))
        may_have_more = np.bincount(hits["query"].to_numpy()) == _HITS_PER_GROUP * k
        owners = best["query"].to_numpy()
        for query in np.flatnonzero(may_have_more & (np.bincount(owners) < k)).tolist():
            seen = frozenset(column.groups(best.filter(owners == query)).to_pylist())
            while len(seen) < k:
                count = max(_HITS_PER_GROUP * (k - len(seen)), _FURTHER_HITS)
                hits = search(query, query + 1, count, seen)
                pieces.append(_first_of_groups(hits, column))
                if len(hits) < count:
                    break
                seen |= set(column.groups(pieces[-1]).to_pylist())
    found = pa.concat_tables(pieces)
    order = np.argsort(found["query"].to_numpy(), kind="stable")
    return found.take(order[ranks(found["query"].to_numpy()[order]) < k])


def _first_of_groups(hits: pa.Table, column: GroupColumn) -> pa.Table:
    if not len(hits):
        return hits
    codes = column.groups(hits).dictionary_encode().indices.to_numpy()
    _, firsts = np.unique(hits["query"].to_numpy() * len(hits) + codes, return_index=True)
    return hits.take(np.sort(firsts))
