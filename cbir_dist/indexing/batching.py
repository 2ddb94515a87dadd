"""Gathering images across files into full batches of one shape, as a GPU needs them."""

from collections.abc import Callable

from cbir_dist.arrays import Array, Pixels
from cbir_dist.descriptors.base import BatchExtractor
from cbir_dist.images.resize import resize

#: Beyond this, the fullest batch runs although it is not full.
MAX_WAITING_BYTES = 64_000_000


class Batches:
    def __init__(self, extractor: BatchExtractor) -> None:
        self._extractor = extractor
        self._waiting: dict[tuple[int, int], list[tuple[Pixels, Callable[[Array], None]]]] = {}
        self._bytes = 0

    def add(self, pixels: Pixels, deliver: Callable[[Array], None]) -> None:
        """`deliver` gets the image's features once its batch has run."""
        shape = self._extractor.input_shape(*pixels.shape[:2])
        resized = resize(pixels, *shape)
        self._waiting.setdefault(shape, []).append((resized, deliver))
        self._bytes += resized.nbytes
        if len(self._waiting[shape]) == self._extractor.batch_size:
            self._run(shape)
        while self._bytes > MAX_WAITING_BYTES:
            self._run(max(self._waiting, key=lambda shape: len(self._waiting[shape])))

    def flush(self) -> None:
        for shape in list(self._waiting):
            self._run(shape)

    def _run(self, shape: tuple[int, int]) -> None:
        images, receivers = zip(*self._waiting.pop(shape), strict=True)
        self._bytes -= sum(image.nbytes for image in images)
        for deliver, row in zip(receivers, self._extractor.embed(list(images)), strict=True):
            deliver(row)
