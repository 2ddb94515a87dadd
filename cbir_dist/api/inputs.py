"""Query images, in any form that a caller has them, as search vectors."""

import io
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from cbir_dist.api.results import Hit, Query
from cbir_dist.arrays import Array, Floats, Pixels
from cbir_dist.descriptors import Extractor
from cbir_dist.errors import BadImageError, SourceError, UsageError
from cbir_dist.images.decode import Region, decode, decode_object
from cbir_dist.locations import absolute, redact
from cbir_dist.search import Searcher
from cbir_dist.sources.path_resolver import PathResolver
from cbir_dist.store.image_reader import ImageReader
from cbir_dist.threads import thread_pool

_BATCH = 16
#: Only the first queries keep their pixels, for a gallery.
_PREVIEWS = 50


def as_list(images: Any) -> list[Any]:
    """One image or many, as a list."""
    if hasattr(images, "columns"):  # iterating over it would yield its column names
        raise UsageError("A table is not a list of images; give its column of paths.")
    if isinstance(images, np.ndarray) and images.ndim > 1:
        return list(images) if images.ndim == 4 else [images]
    is_one = isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read")
    return list(images) if isinstance(images, Iterable) and not is_one else [images]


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
        items = as_list(images)
        if any(isinstance(item, bool) for item in items):  # it would pass for the id 0 or 1
            raise UsageError("True and False are not images; use the mask to choose ids or paths.")
        indexed = {i: item for i, item in enumerate(items) if isinstance(item, Hit | Integral)}
        if region is not None:  # a part of an indexed image has to come from its file
            items = [self._path_of(item) if i in indexed else item for i, item in enumerate(items)]
            indexed = {}
        vectors = np.empty((len(items), self._view.record.model.dimensions), np.float32)
        queries: dict[int, Query] = {}
        failed: dict[str | int, str] = {}
        if indexed:
            ids = self._ids(list(indexed.values()))
            vectors[list(indexed)] = self._searcher.vectors(ids)
            paths = map(os.fsdecode, self._searcher.rows(ids)["path"].to_pylist())
            queries.update((i, Query(path, path)) for i, path in zip(indexed, paths, strict=True))

        resolver = PathResolver(source.root for source in self._view.snapshot.sources)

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

        rest = [i for i in range(len(items)) if i not in indexed]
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

    def _ids(self, items: list[Any]) -> list[int]:
        """A hit is looked up by its path, as its id may belong to another snapshot."""
        by_path = iter(self._searcher.ids([item.path for item in items if isinstance(item, Hit)]))
        return [next(by_path) if isinstance(item, Hit) else int(item) for item in items]

    def _path_of(self, item: Any) -> str:
        return os.fsdecode(self._searcher.rows(self._ids([item]))["path"][0].as_py())


def _label(position: int, image: Any) -> str | int:
    return redact(os.fspath(image)) if isinstance(image, str | os.PathLike) else position


def _query(position: int, image: Any, pixels: Pixels, resolver: PathResolver) -> Query:
    location = resolver.file(image) if isinstance(image, str | os.PathLike) else None
    return Query(_label(position, image), location, pixels if position < _PREVIEWS else None)
