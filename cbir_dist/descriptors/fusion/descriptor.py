"""The `fusion` descriptor: the steps from pixels to features, and the parts' weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cbir_dist.arrays import Floats, Pixels
from cbir_dist.descriptors.base import Assets, Corpus, Descriptor, Extractor, one_at_a_time
from cbir_dist.descriptors.cdh import Cdh
from cbir_dist.descriptors.entropy import column_counts, select_columns
from cbir_dist.descriptors.fusion.border import trim_border
from cbir_dist.descriptors.fusion.channels import CELL, CHANNELS, cell_channels
from cbir_dist.descriptors.fusion.covariance import statistics
from cbir_dist.descriptors.model import Model
from cbir_dist.descriptors.projection import (
    MOST_DIMENSIONS,
    Part,
    Settings,
    check_dimensions,
    projected_model,
)
from cbir_dist.images.resize import resize, shape_with_area
from cbir_dist.jit import warm_up
from cbir_dist.metrics.cosine import Cosine

_CELLS = 768
#: A strip is stretched to this many cells across.
_LEAST_CELLS = 8
_CDH = Cdh(colour_levels="12x3x3")

_PARTS = {
    "means": Part(CHANNELS, 0.9, 1.0),
    "deviations": Part(CHANNELS, 0.3, 2.0),
    "covariance": Part(CHANNELS * (CHANNELS + 1) // 2, 0.03, 1.0),
    "cdh colour": Part(_CDH.widths[0], 0.05, 1.0),
    "cdh texture": Part(sum(_CDH.widths[1:]), 0.03, 1.0),
}


@dataclass(frozen=True)
class Fusion(Descriptor):
    """The covariance of texture, colour and position, joined with CDH-TxEo and projected."""

    name = "fusion"
    dtype = np.float16
    sample_size = 8192
    model_parameters: ClassVar[tuple[str, ...]] = ("dimensions",)
    layout: ClassVar[dict[str, Part]] = _PARTS
    settings: ClassVar[Settings] = Settings()

    #: The greatest length of a search vector.
    dimensions: int = 128

    def __post_init__(self) -> None:
        check_dimensions(self.dimensions)

    @property
    def working_pixels(self) -> int:
        return _CELLS * CELL**2

    def parts(self, assets: Assets) -> dict[str, int]:
        return {name: part.width for name, part in self.layout.items()}

    def extractor(self, assets: Assets) -> Extractor:
        describe, width = self._describer(assets), sum(self.parts(assets).values())
        return one_at_a_time(lambda pixels: describe(trim_border(pixels)), width, self.dtype)

    def fit(self, corpus: Corpus, assets: Assets) -> Model:
        columns = select_columns(corpus.entropies)
        if len(columns) < MOST_DIMENSIONS:  # however few of them vary
            columns = select_columns(corpus.entropies, keep=MOST_DIMENSIONS)
        parts = self.layout.values()
        return projected_model(corpus.sample, parts, columns, self.dimensions, self.settings)

    def _describer(self, assets: Assets) -> Callable[[Pixels], Floats]:
        """From an image with no border to its features."""
        return _describe


def _describe(content: Pixels) -> Floats:
    rows, columns = (
        min(max(side, _LEAST_CELLS), _CELLS // _LEAST_CELLS)
        for side in shape_with_area(content.shape[0], content.shape[1], _CELLS)
    )
    full = resize(content, CELL * rows, CELL * columns)
    half = resize(full, CELL // 2 * rows, CELL // 2 * columns)
    histograms = _CDH.histograms(resize(half, rows, columns))
    return np.concatenate([statistics(cell_channels(full, half)), np.sqrt(histograms)])


def _black(side: int) -> Pixels:
    return np.zeros((side, side, 3), np.uint8)


def _fit_and_search() -> None:
    features, metric = np.eye(4, dtype=Fusion.dtype), Cosine()
    column_counts(features)
    vectors = Model(metric, np.arange(4), None, np.eye(4, dtype=np.float32)).transform(features)
    metric.nearest(vectors[:1], [(metric.layout(vectors), None)], 1)


# The slowest to compile come first, so that the processes finish together.
warm_up(_fit_and_search)
warm_up(lambda: _CDH.histograms(_black(16)))
warm_up(lambda: cell_channels(_black(4 * CELL), _black(2 * CELL)))
warm_up(lambda: statistics(np.zeros((CHANNELS, 4), np.float32)))
warm_up(lambda: trim_border(_black(16)))
