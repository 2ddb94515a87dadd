"""The `fusion` descriptor: the steps from pixels to features, and the parts' weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cbir_dist.arrays import Array, Floats, Pixels
from cbir_dist.descriptors.base import Assets, Corpus, Descriptor, Extractor
from cbir_dist.descriptors.cdh import Cdh
from cbir_dist.descriptors.entropy import select_columns
from cbir_dist.descriptors.fusion.border import trim_border
from cbir_dist.descriptors.fusion.channels import CELL, CHANNELS, cell_channels
from cbir_dist.descriptors.fusion.covariance import statistics
from cbir_dist.descriptors.model import Model
from cbir_dist.descriptors.projection import fit_projection
from cbir_dist.errors import UsageError
from cbir_dist.images.resize import resize, shape_with_area
from cbir_dist.metrics.cosine import Cosine

_CELLS = 768
#: A strip is stretched to this many cells across.
_LEAST_CELLS = 8
_CDH = Cdh(colour_levels="12x3x3")
#: Also the fewest columns that are selected, however few of them vary.
_MOST_DIMENSIONS = 512
_IMAGES_PER_DIMENSION, _ENOUGH_DIMENSIONS = 6, 64


class _Part(NamedTuple):
    width: int
    #: The standard deviation of a column over a varied collection of photographs.
    spread: float
    weight: float


_PARTS = {
    "means": _Part(CHANNELS, 0.9, 1.0),
    "deviations": _Part(CHANNELS, 0.3, 2.0),
    "covariance": _Part(CHANNELS * (CHANNELS + 1) // 2, 0.03, 1.0),
    "cdh colour": _Part(_CDH.widths[0], 0.05, 1.0),
    "cdh texture": _Part(sum(_CDH.widths[1:]), 0.03, 1.0),
}
_WIDTHS, _SPREADS, _WEIGHTS = zip(*_PARTS.values(), strict=True)


@dataclass(frozen=True)
class Fusion(Descriptor):
    """The covariance of texture, colour and position, joined with CDH-TxEo and projected."""

    name = "fusion"
    dtype = np.float16
    sample_size = 8192
    model_parameters = ("dimensions",)

    #: The greatest length of a search vector.
    dimensions: int = 128

    def __post_init__(self) -> None:
        if not 2 <= self.dimensions <= _MOST_DIMENSIONS:
            raise UsageError(
                f"Parameter dimensions must be from 2 to {_MOST_DIMENSIONS}, not {self.dimensions}."
            )

    @property
    def working_pixels(self) -> int:
        return _CELLS * CELL**2

    def parts(self, assets: Assets) -> dict[str, int]:
        return {name: part.width for name, part in _PARTS.items()}

    def extractor(self, assets: Assets) -> Extractor:
        def extract(images: Sequence[Pixels]) -> Array:
            features = np.empty((len(images), sum(_WIDTHS)), self.dtype)
            for row, pixels in zip(features, images, strict=True):
                row[:] = _describe(pixels)
            return features

        return extract

    def fit(self, corpus: Corpus, assets: Assets) -> Model:
        columns = select_columns(corpus.entropies)
        if len(columns) < _MOST_DIMENSIONS:
            columns = select_columns(corpus.entropies, keep=_MOST_DIMENSIONS)
        centre, projection = fit_projection(
            np.take(corpus.sample, columns, axis=1),
            np.repeat(_SPREADS, _WIDTHS)[columns],
            np.repeat(_WEIGHTS, _WIDTHS)[columns],
            self._length(len(corpus.sample)),
        )
        return Model(Cosine(), columns, centre, projection)

    def _length(self, images: int) -> int:
        if images <= self.dimensions:  # they fit with no loss
            return self.dimensions
        # For a few hundred images more would be noise, and the projection most of the index.
        return min(self.dimensions, max(images // _IMAGES_PER_DIMENSION, _ENOUGH_DIMENSIONS))


def _describe(pixels: Pixels) -> Floats:
    content = trim_border(pixels)
    rows, columns = (
        min(max(side, _LEAST_CELLS), _CELLS // _LEAST_CELLS)
        for side in shape_with_area(content.shape[0], content.shape[1], _CELLS)
    )
    full = resize(content, CELL * rows, CELL * columns)
    half = resize(full, CELL // 2 * rows, CELL // 2 * columns)
    histograms = _CDH.histograms(resize(half, rows, columns))
    return np.concatenate([statistics(cell_channels(full, half)), np.sqrt(histograms)])
