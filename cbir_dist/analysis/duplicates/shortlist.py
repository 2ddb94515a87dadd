"""The few kept files of a group that are worth comparing with a picture in full."""

from typing import Generic, TypeVar

import numpy as np

from cbir_dist.analysis.duplicates.picture import THUMBNAIL_BYTES, Picture
from cbir_dist.arrays import Array
from cbir_dist.jit import kernel

T = TypeVar("T")
_OF_BEST_STYLE, _OTHER_STYLES = 4, 2
#: Past the nearest, only files within this multiple of its squared distance, plus rounding.
_RIVAL = 1.5
#: The most files that are searched: 100 MB of thumbnails. Later ones are not added.
_MAX_FILES = 2**14
_PROPERTIES = np.dtype([("style", np.int64), ("frames", np.int64), ("aspect", np.float64)])


class Shortlist(Generic[T]):
    def __init__(self, capacity: int) -> None:
        self._files: list[T] = []
        self._thumbnails = np.empty((min(capacity, _MAX_FILES), THUMBNAIL_BYTES), np.uint8)
        self._properties = np.empty(len(self._thumbnails), _PROPERTIES)

    def add(self, file: T, picture: Picture) -> None:
        """Files are added best first."""
        if (count := len(self._files)) < len(self._properties):
            self._thumbnails[count] = picture.thumbnail
            self._properties[count] = picture.style, picture.frame_count, picture.aspect
            self._files.append(file)

    def nearest(self, picture: Picture) -> list[T]:
        """The nearest files saved like the best-ranked one, then those of a few other styles.

        Blur and compression move a thumbnail more than one digit does. So of many similar
        pages, the nearest would all be those saved like this one, and not its original.
        """
        properties = self._properties[: len(self._files)]
        alike = np.isclose(properties["aspect"], picture.aspect, rtol=0.05)
        alike &= properties["frames"] == picture.frame_count
        if not alike.any():
            return self._files[:1]
        lengths = _squared_distances(self._thumbnails[: len(properties)], picture.thumbnail)
        order = np.flatnonzero(alike)[np.argsort(lengths[alike], kind="stable")]
        as_best = properties["style"][order] == properties["style"][alike.argmax()]
        first, others = order[as_best][:_OF_BEST_STYLE], order[~as_best]
        first = first[lengths[first] <= _RIVAL * lengths[first[0]] + THUMBNAIL_BYTES // 8]
        others = others[np.sort(np.unique(properties["style"][others], return_index=True)[1])]
        return [self._files[i] for i in [*first, *others[:_OTHER_STYLES]]]


@kernel
def _squared_distances(thumbnails: Array, thumbnail: Array) -> Array:
    """Differences are taken modulo 256."""
    result = np.empty(len(thumbnails), np.int64)
    for row in range(len(thumbnails)):
        total = np.int32(0)
        for i in range(len(thumbnail)):
            step = np.int32(np.int8(thumbnails[row, i] - thumbnail[i]))
            total = np.int32(total + step * step)
        result[row] = total
    return result
