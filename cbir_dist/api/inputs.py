"""What a caller gives as a query, in any form, checked and turned into search vectors."""

import io
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from cbir_dist.api.results import Hit, Query
from cbir_dist.arrays import Array, Floats, Pixels
from cbir_dist.descriptors import Extractor
from cbir_dist.descriptors.continuity import with_length
from cbir_dist.errors import BadImageError, SourceError, UsageError
from cbir_dist.images.decode import Region, decode, decode_object
from cbir_dist.locations import absolute, redact
from cbir_dist.search import Searcher
from cbir_dist.sources.path_resolver import PathResolver
from cbir_dist.store import View
from cbir_dist.store.image_reader import ImageReader
from cbir_dist.threads import thread_pool

_BATCH = 16
#: Only the first queries keep their pixels, for a gallery.
_PREVIEWS = 50
#: Forms that name an indexed image. Booleans are here so that `ids_of` refuses them.
_INDEXED = Hit, Integral, np.bool_


def as_list(images: Any) -> list[Any]:
    """One image or many, as a list."""
    if hasattr(images, "columns"):  # iterating over it would yield its column names
        raise UsageError("A table is not a list of images; give its column of paths.")
    if isinstance(images, np.ndarray) and images.ndim > 1:
        return list(images) if images.ndim == 4 else [images]
    is_one = isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read")
    return list(images) if isinstance(images, Iterable) and not is_one else [images]


def check_count(name: str, value: object) -> None:
    if not isinstance(value, (int, Integral)) or value < 1:
        raise UsageError(f"{name} must be a whole number of at least 1, not {value!r}.")


def as_vectors(view: View, vectors: Any, model: str | None) -> Floats:
    """The arguments of `Index.search`, as vectors that the view's metric can compare."""
    record = view.record.model
    if model is not None and model != record.id:
        raise UsageError(
            f"The vectors come from model {model}, and snapshot {view.snapshot.number} has model "
            f"{record.id}; make them again with embed(), or open the snapshot that they came from."
        )
    try:
        queries = np.array(vectors, np.float32, ndmin=2, order="C")
    except (TypeError, ValueError):
        raise UsageError("Search vectors are numbers; use query() for an image.") from None
    if queries.ndim == 2 and queries.shape[1] in record.earlier_dimensions:
        queries = with_length(queries, record.dimensions)
    if queries.shape[1:] != (record.dimensions,):
        raise UsageError(
            f"Search vectors must have shape (n, {record.dimensions}), not {queries.shape}; "
            "embed() makes them, and using= names their descriptor."
        )
    if np.count_nonzero(np.isfinite(queries)) < queries.size:
        raise UsageError("A search vector holds NaN or infinity; give finite numbers.")
    return view.metric.canonical(queries)


def path_resolver(view: View) -> PathResolver:
    return PathResolver(source.root for source in view.snapshot.sources)


def ids_of(searcher: Searcher, images: Sequence[Any], resolver: PathResolver) -> list[int]:
    """The ids of indexed images, each given as a path, an id or a `Hit`."""
    paths = []
    for image in images:
        if isinstance(image, Hit):  # by its path, as its id may belong to another snapshot
            paths.append(image.path)
        elif isinstance(image, str | os.PathLike):
            paths.append(resolver.file(image))
        elif isinstance(image, bool | np.bool_):  # it would pass for the id 0 or 1
            raise UsageError("True and False are not images; use the mask to choose ids or paths.")
        elif not isinstance(image, Integral):
            kind = type(image).__name__
            raise UsageError(f"A {kind} names no indexed image; give a path, an id or a Hit.")
    by_path = iter(searcher.ids(paths))
    return [int(image) if isinstance(image, Integral) else next(by_path) for image in images]


def indexed_queries(rows: pa.Table) -> list[Query]:
    return [Query(path, path) for path in map(os.fsdecode, rows["path"].to_pylist())]


def load_pixels(
    images: Sequence[Any],
    position: int,
    working_pixels: int,
    region: Region | None,
    reader: ImageReader,
) -> Pixels:
    """One of the images, through the decoder that indexing uses. An error says which."""
    image = images[position]
    try:
        return _decoded(image, working_pixels, region, reader)
    except BadImageError as error:
        label = _label(position, image)
        if not isinstance(label, str) and len(images) == 1:
            raise
        name = label if isinstance(label, str) else f"the image at position {label}"
        raise BadImageError(f"Cannot use {name}: {error}; give another image.") from error


def _decoded(image: Any, working_pixels: int, region: Region | None, reader: ImageReader) -> Pixels:
    if isinstance(image, str | os.PathLike):
        data = reader.read(absolute(image))
        return decode(data, working_pixels, region).pixels
    if isinstance(image, io.TextIOBase):
        raise UsageError('The image is open as text; open it with mode "rb".')
    if hasattr(image, "read"):
        image = image.read()
    if isinstance(image, bytes | bytearray | memoryview):
        return decode(bytes(image), working_pixels, region).pixels
    pillow = sys.modules.get("PIL.Image")
    if isinstance(image, np.ndarray) or (pillow and isinstance(image, pillow.Image)):
        return decode_object(image, working_pixels, region).pixels
    raise UsageError(
        f"A {type(image).__name__} is not an image; give a path, URL, bytes, array or PIL image."
    )


@dataclass(frozen=True)
class Embedded:
    queries: list[Query]
    vectors: Floats
    #: The reason for each image that could not be used, by its label.
    failed: dict[str | int, str]


class Embedder:
    """Turns the queries of one snapshot and descriptor into search vectors."""

    def __init__(self, searcher: Searcher, threads: int) -> None:
        self._searcher, self._view, self._threads = searcher, searcher.view, threads
        self._extractor: Extractor | None = None

    def __call__(
        self, images: Any, region: Region | None = None, skip_bad: bool = False
    ) -> Embedded:
        """Hits and ids are indexed images: their vectors are looked up, and nothing is read."""
        items, resolver = as_list(images), path_resolver(self._view)
        vectors = np.empty((len(items), self._view.record.model.dimensions), np.float32)
        queries: dict[int, Query] = {}
        failed: dict[str | int, str] = {}
        if indexed := [i for i, item in enumerate(items) if isinstance(item, _INDEXED)]:
            ids = ids_of(self._searcher, [items[i] for i in indexed], resolver)
            found = zip(indexed, indexed_queries(self._searcher.rows(ids)), strict=True)
            if region is None:
                vectors[indexed] = self._searcher.vectors(ids)
                queries.update(found)
            else:  # a part of an indexed image has to come from its file
                for i, query in found:
                    items[i] = query.location

        def describe(positions: list[int]) -> None:
            loaded = {}
            for i in positions:
                try:
                    loaded[i] = self._pixels(items, i, region)
                except (BadImageError, SourceError) as error:
                    if not skip_bad:
                        raise
                    failed[_label(i, items[i])] = str(error)
            if loaded:
                vectors[list(loaded)] = self._view.model.transform(self._features(loaded.values()))
            queries.update(
                (i, _query(i, items[i], pixels, resolver)) for i, pixels in loaded.items()
            )

        rest = [i for i in range(len(items)) if i not in queries]
        batches = [rest[start : start + _BATCH] for start in range(0, len(rest), _BATCH)]
        if batches:
            describe(batches[0])  # alone, so that the model and kernels load only once
            list(thread_pool(self._threads).map(describe, batches[1:]))
        usable = sorted(queries)
        return Embedded([queries[i] for i in usable], vectors[usable], failed)

    def _pixels(self, images: list[Any], position: int, region: Region | None) -> Pixels:
        area, reader = self._view.descriptor.working_pixels, self._view.reader
        return load_pixels(images, position, area, region, reader)

    def _features(self, images: Iterable[Pixels]) -> Array:
        if self._extractor is None:
            self._extractor = self._view.descriptor.extractor(self._view.assets)
        return self._extractor(list(images))


def _label(position: int, image: Any) -> str | int:
    return redact(os.fspath(image)) if isinstance(image, str | os.PathLike) else position


def _query(position: int, image: Any, pixels: Pixels, resolver: PathResolver) -> Query:
    location = resolver.file(image) if isinstance(image, str | os.PathLike) else None
    return Query(_label(position, image), location, pixels if position < _PREVIEWS else None)
