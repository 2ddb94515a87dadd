"""Each image's nearest others, as tasks that each search for some of the images."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from cbir_dist.arrays import Array, Floats
from cbir_dist.cluster.shuffle import rows_for
from cbir_dist.metrics import Candidates
from cbir_dist.metrics.list_scan import list_contents
from cbir_dist.metrics.reach import GREATEST_RECALL
from cbir_dist.metrics.top_k import ranks
from cbir_dist.search import Searcher, SearchRequest
from cbir_dist.search.hits import Hits
from cbir_dist.search.partition_cache import PARTITION_CACHE
from cbir_dist.store import View
from cbir_dist.store.layer_files import Directory
from cbir_dist.store.records import Layer
from cbir_dist.store.user_columns import path_text

NEIGHBOURS = pa.schema(
    [
        ("query", pa.string()),
        ("rank", pa.int64()),
        ("path", pa.string()),
        ("distance", pa.float32()),
    ]
)
#: Some images: their partitions' places in `View.partitions`, their rows there, and their vectors.
_Images = tuple[Array, Array, Floats]


def neighbour_tasks(view: View, k: int, recall: float) -> Iterator[Callable[[], pa.Table]]:
    """With a recall, a task takes one file of lists, whose neighbours are in few other files."""
    task = partial(_neighbours, View(view.store, view.snapshot, view.using), k, recall)
    layers = view.layers if recall <= GREATEST_RECALL else {None: range(len(view.partitions))}
    for layer, positions in layers.items():
        if layer is None:
            yield from (partial(task, partial(_in_partition, position)) for position in positions)
        else:
            yield from (partial(task, partial(_in_file, layer, n)) for n in range(len(layer.files)))


def _neighbours(view: View, k: int, recall: float, read: Callable[[View], _Images]) -> pa.Table:
    from distributed import get_worker

    with suppress(ValueError):  # it is not on a worker
        PARTITION_CACHE.fit_worker(get_worker())
    with view.reading():
        positions, rows, vectors = read(view)
    held = PARTITION_CACHE.session().rows_at(view, set(positions.tolist()))
    images = Candidates(rows, positions, rows, np.zeros(len(rows), np.float32))
    paths = Hits(images, held, ("path",)).table()["path"]
    request = SearchRequest(vectors, k, recall=recall, columns=("path",))
    hits = Searcher(view).search(request, [{path} for path in paths.to_pylist()])
    queries = hits["query"].to_numpy()
    columns = [path_text(paths).take(queries), ranks(queries) + 1, path_text(hits["path"])]
    return pa.table([*columns, hits["distance"]], schema=NEIGHBOURS)


def _in_partition(position: int, view: View) -> _Images:
    rows = np.flatnonzero((partition := view.partitions[position]).live)
    return np.full(len(rows), position), rows, view.metric.vectors(partition.block(), rows)


def _in_file(layer: Layer, file: int, view: View) -> _Images:
    pieces, data = Directory.read(view.store, layer).pieces, view.store.read(layer.files[file])
    lists = [
        list_contents(data[piece["start"] :], int(piece["rows"]), view.record.model.dimensions)
        for piece in pieces[pieces["file"] == file]
    ]
    places, vectors = map(np.concatenate, zip(*lists, strict=True))
    members, rows = places.T
    positions, by_member = np.full(len(rows), -1), rows_for(members, layer.members)
    for position, member in view.layers[layer].items():
        own = by_member[member]
        positions[own[view.partitions[position].live[rows[own]]]] = position
    return positions[positions >= 0], rows[positions >= 0], vectors[positions >= 0]
