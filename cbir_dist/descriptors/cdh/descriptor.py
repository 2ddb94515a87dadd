"""The `cdh` descriptor: its parameters, and the steps from pixels to features."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cbir_dist.arrays import Floats, Pixels
from cbir_dist.descriptors.base import Assets, Corpus, Descriptor, Extractor, one_at_a_time
from cbir_dist.descriptors.cdh.colour import (
    grey_values,
    hsv_points,
    lab_points,
    padded_planes,
    wrap_hue,
)
from cbir_dist.descriptors.cdh.histograms import (
    UNIT,
    colour_differences,
    mark_margins,
    sum_differences,
)
from cbir_dist.descriptors.cdh.structure import local_binary_patterns, orientations, textures
from cbir_dist.descriptors.entropy import select_columns
from cbir_dist.descriptors.model import Model
from cbir_dist.errors import UsageError
from cbir_dist.images.resize import resize_to_area
from cbir_dist.metrics.canberra import Canberra

_SPACES = {"hsv": hsv_points, "lab": lab_points}
_MOST_COLOURS = 4096
_LIMITS = {
    "texture_levels": (1, 256),
    "edge_texture_levels": (1, 256),
    "orientation_levels": (1, 256),
    "distance": (1, 8),
    "floor": (0, 1),
    "area": (64, 1_000_000),
}


@dataclass(frozen=True)
class Cdh(Descriptor):
    """Colour differences between neighbours, summed by colour, texture and edge orientation."""

    name = "cdh"
    model_parameters = ("keep",)

    #: "hsv" or "lab".
    space: str = "hsv"
    #: Levels of H, S and V, or of L*, a* and b*.
    colour_levels: str = "15x5x5"
    #: Levels of the local binary pattern in Eq. 7 and 8.
    texture_levels: int = 32
    #: Levels of the local binary pattern in Eq. 9 and 10.
    edge_texture_levels: int = 36
    orientation_levels: int = 16
    #: How far away a pixel's eight neighbours are.
    distance: int = 1
    #: Take differences on the HSV cylinder. False subtracts hues as Eq. 7 is written.
    wrap_hue: bool = True
    #: What each pixel adds to its colour's bin. At 0, all flat images have the same features.
    floor: float = 0.1
    #: Images are resampled to about this many pixels, so that a thumbnail finds its original.
    area: int = 15_000
    #: How many columns to search. None chooses by the share of entropy that they hold.
    keep: int | None = None

    def __post_init__(self) -> None:
        if self.space not in _SPACES:
            raise UsageError(f"Parameter space must be hsv or lab, not {self.space!r}.")
        for key, (low, high) in {**_LIMITS, "keep": (1, sum(self.widths))}.items():
            value = getattr(self, key)
            if value is not None and not low <= value <= high:
                raise UsageError(f"Parameter {key} must be from {low} to {high}, not {value}.")

    @cached_property
    def channel_levels(self) -> tuple[int, int, int]:
        if match := re.fullmatch(r"(\d{1,3})x(\d{1,3})x(\d{1,3})", self.colour_levels):
            first, second, third = levels = [int(text) for text in match.groups()]
            if max(levels) <= 256 and 0 < math.prod(levels) <= _MOST_COLOURS:
                return first, second, third
        raise UsageError(
            "Parameter colour_levels must be three numbers from 1 to 256 with a product of at "
            f"most {_MOST_COLOURS}, such as 15x5x5, not {self.colour_levels!r}."
        )

    @cached_property
    def widths(self) -> tuple[int, int, int, int]:
        """The lengths of the four histograms."""
        colours = math.prod(self.channel_levels)
        return colours, self.texture_levels, self.edge_texture_levels, self.orientation_levels

    @property
    def working_pixels(self) -> int:
        return self.area

    @property
    def may_be_cosine(self) -> bool:
        return False

    def parts(self, assets: Assets) -> dict[str, int]:
        names = ("colour", "texture", "edge texture", "orientation")
        return dict(zip(names, self.widths, strict=True))

    def extractor(self, assets: Assets) -> Extractor:
        def describe(pixels: Pixels) -> Floats:
            return self.histograms(resize_to_area(pixels, self.area))

        return one_at_a_time(describe, sum(self.widths), self.dtype)

    def fit(self, corpus: Corpus, assets: Assets) -> Model:
        return Model(Canberra(), select_columns(corpus.entropies, self.keep))

    def histograms(self, pixels: Pixels) -> Floats:
        """Eq. 11 for an image at the size given, divided by its number of pixels."""
        height, width, _ = pixels.shape
        distance, spare = self.distance, max(self.widths)
        stride = width + 2 * distance
        rgb = padded_planes(np.require(pixels, requirements=["C", "W"]), distance)

        points = np.empty(rgb.shape, np.float32)
        labels, differences = np.empty((2, 4, rgb.shape[1]), np.uint16)
        _SPACES[self.space](rgb, self.channel_levels, points, labels[0])
        if self.space == "hsv" and self.wrap_hue:
            wrap_hue(points)
        patterns, centres = local_binary_patterns(grey_values(rgb), stride), labels[:, stride + 1 :]
        textures(patterns, self.texture_levels, centres[1])
        textures(patterns, self.edge_texture_levels, centres[2])
        orientations(points, stride, self.orientation_levels, centres[3])
        mark_margins(labels, stride, distance, spare)

        down = distance * stride
        steps = (distance, down - distance, down, down + distance)
        for step, row in zip(steps, differences, strict=True):
            colour_differences(points, step, row)
        totals = np.zeros((4, spare + 1), np.int64)
        sum_differences(differences, labels, steps, round(self.floor * UNIT), totals)
        joined = np.concatenate([totals[part, :n] for part, n in enumerate(self.widths)])
        return np.asarray(joined / (UNIT * height * width), np.float32)
