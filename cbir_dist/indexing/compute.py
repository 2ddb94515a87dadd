"""Computing a row's columns from its file's bytes. One decode serves all that the row lacks."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from datetime import datetime
from functools import lru_cache, partial
from typing import NamedTuple

from cbir_dist.arrays import Array, Pixels
from cbir_dist.attributes import thumbnail
from cbir_dist.attributes.quality import quality
from cbir_dist.attributes.signature import signature
from cbir_dist.descriptors import Descriptor, Extractor
from cbir_dist.errors import BadImageError
from cbir_dist.images.decode import DecodedImage, decode_sizes
from cbir_dist.indexing.batching import Batches
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.specs import FeatureSpec
from cbir_dist.store import Store
from cbir_dist.store.records import QUALITY, SIGNATURE, THUMBNAIL, Stored

_loading = threading.Lock()
_ATTRIBUTES: dict[str, Callable[[Pixels], Array | bytes]] = {
    SIGNATURE: signature,
    QUALITY: quality,
    THUMBNAIL: thumbnail.jpeg_of_pixels,
}


class Wanted(NamedTuple):
    data: bytes
    columns: frozenset[str]


class Described(NamedTuple):
    width: int
    height: int
    taken: datetime | None
    columns: dict[str, Array | bytes]


class Postponed(NamedTuple):
    """The file may be sound, so it gets no row and the next run tries again."""

    reason: str
    #: False for a file that waits in cold storage, which is no fault of the run.
    is_failure: bool = True


class Describer:
    """Describes the files of one task. Features that wait for a GPU's batch arrive by `flush`."""

    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self._areas = {spec.column: spec.descriptor.working_pixels for spec in context.specs}
        self._areas[SIGNATURE] = self._areas[QUALITY] = self._areas[context.specs[0].column]
        self._areas[THUMBNAIL] = thumbnail.working_pixels()
        #: By column; None for a descriptor that runs on the CPU.
        self._batches: dict[str, Batches | None] = {}
        self._connections = ExitStack()

    def __call__(self, files: Sequence[Wanted]) -> list[Described | str]:
        """For each file, its description or the reason to skip it.

        Each descriptor sees the pixels that it would see alone. The signature and the quality
        measures use those of the default descriptor.
        """
        areas = self._areas
        outcomes: list[Described | str] = []
        decoded: list[tuple[Described, dict[str, DecodedImage]]] = []
        for data, columns in files:
            try:
                sizes = decode_sizes(data, {areas[name] for name in columns})
            except BadImageError as error:
                outcomes.append(str(error))
                continue
            image = next(iter(sizes.values()))
            outcomes.append(described := Described(image.width, image.height, image.taken, {}))
            decoded.append((described, {name: sizes[areas[name]] for name in columns}))
            for name in columns & _ATTRIBUTES.keys():
                described.columns[name] = _ATTRIBUTES[name](sizes[areas[name]].pixels)
        for spec in self._context.specs:
            name = spec.column
            if due := [(row, images[name].pixels) for row, images in decoded if name in images]:
                self.extract(spec, due)
        return outcomes

    def extract(self, spec: FeatureSpec, due: Sequence[tuple[Described, Pixels]]) -> None:
        """Add one descriptor's features to each description."""
        if spec.column not in self._batches:
            self._batches[spec.column] = self._gpu_batches(spec)
        if batches := self._batches[spec.column]:
            for described, pixels in due:
                batches.add(pixels, partial(_keep, spec, described))
            return
        with _loading:
            extractor = _load_extractor(self._context.store, spec.descriptor, spec.assets)
        for (described, _), row in zip(due, extractor([pixels for _, pixels in due]), strict=True):
            _keep(spec, described, row)

    def flush(self) -> None:
        for batches in filter(None, self._batches.values()):
            batches.flush()

    def close(self) -> None:
        self._connections.close()

    def _gpu_batches(self, spec: FeatureSpec) -> Batches | None:
        store, descriptor = self._context.store, spec.descriptor
        if not (gpus := descriptor.gpus()):
            return None
        assert spec.assets is not None
        if os.name != "posix":  # no sockets and locks to share a model with
            gpu = gpus[hash(str(os.getpid())) % len(gpus)]
            return Batches(descriptor.gpu_extractor(store.read_bundle(spec.assets), gpu))
        from cbir_dist.indexing.gpu_server import SharedGpu

        shared = SharedGpu(store, descriptor, spec.assets, spec.fingerprint, gpus)
        return Batches(self._connections.enter_context(closing(shared)))


def _keep(spec: FeatureSpec, described: Described, row: Array) -> None:
    described.columns[spec.column] = row.astype(spec.descriptor.dtype, copy=False)


@lru_cache(maxsize=8)
def _load_extractor(store: Store, descriptor: Descriptor, assets: Stored) -> Extractor:
    return descriptor.extractor(store.read_bundle(assets))
