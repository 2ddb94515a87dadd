"""File bytes to the columns of a row. One decode serves all the columns that the row lacks."""

import threading
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from cbir_dist.arrays import Array
from cbir_dist.attributes.signature import signature
from cbir_dist.descriptors import Descriptor, Extractor
from cbir_dist.errors import BadImageError
from cbir_dist.images.decode import DecodedImage, decode_sizes
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.specs import FeatureSpec
from cbir_dist.store import Store
from cbir_dist.store.records import SIGNATURE, Stored

_loading = threading.Lock()


class Wanted(NamedTuple):
    data: bytes
    columns: frozenset[str]


class Described(NamedTuple):
    width: int
    height: int
    taken: datetime | None
    columns: dict[str, Array]


class Postponed(NamedTuple):
    """The file may be sound, so it gets no row and the next run tries again."""

    reason: str
    #: False for a file that waits in cold storage, which is no fault of the run.
    is_failure: bool = True


def describe_files(context: TaskContext, files: Sequence[Wanted]) -> list[Described | str]:
    """For each file, its description or the reason to skip it.

    Each descriptor sees the pixels that it would see alone, and the signature the default's.
    """
    areas = {spec.column: spec.descriptor.working_pixels for spec in context.specs}
    areas[SIGNATURE] = areas[context.specs[0].column]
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
        if SIGNATURE in columns:
            described.columns[SIGNATURE] = signature(sizes[areas[SIGNATURE]].pixels)
    for spec in context.specs:
        name = spec.column
        if due := [(described, images[name]) for described, images in decoded if name in images]:
            features = extractor(context, spec)([image.pixels for _, image in due])
            for (described, _), row in zip(due, features, strict=True):
                described.columns[name] = row.astype(spec.descriptor.dtype, copy=False)
    return outcomes


def extractor(context: TaskContext, spec: FeatureSpec) -> Extractor:
    with _loading:
        return _load_extractor(context.store, spec.descriptor, spec.assets)


@lru_cache(maxsize=8)
def _load_extractor(store: Store, descriptor: Descriptor, assets: Stored) -> Extractor:
    return descriptor.extractor(store.read_bundle(assets))
