"""The nearest images in some partitions: a worker's share, or all of them in one process."""

from collections.abc import Sequence

import pyarrow as pa

from cbir_dist.search.approximate import probe_lists
from cbir_dist.search.exact import scan_partitions
from cbir_dist.search.hits import Hits
from cbir_dist.search.partition_cache import PARTITION_CACHE
from cbir_dist.search.search_request import SearchRequest
from cbir_dist.store import View


def search_partitions(
    view: View, share: Sequence[int], request: SearchRequest, threads: int = 1
) -> Hits | pa.Table:
    """Each query's k nearest images in a share: a range or tuple of places in `view.partitions`."""
    session = PARTITION_CACHE.session()
    find = probe_lists if request.is_approximate else scan_partitions
    found = find(view, share, request, threads, session)
    hits = Hits.first_k(view, found, request.k, request.columns, session)
    # Hits would keep the rows of whole partitions in memory, for which there is then no room.
    return hits.table() if session.is_crowded else hits
