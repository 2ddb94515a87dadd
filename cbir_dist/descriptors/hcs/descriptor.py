"""The paper's four models, `hcs-1` to `hcs-4`."""

import math
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np

from cbir_dist.arrays import Array, Floats, Pixels
from cbir_dist.descriptors.base import Assets, Corpus, Descriptor, Extractor, one_at_a_time
from cbir_dist.descriptors.cdh.colour import grey_values
from cbir_dist.descriptors.hcs.layers import layer_labels, sample_planes
from cbir_dist.descriptors.hcs.sensing import gaussian_matrices, layer_norms, measure
from cbir_dist.descriptors.hcs.texture import (
    associations,
    decorrelate,
    glcm_statistics,
    layer_pairs,
)
from cbir_dist.descriptors.model import Model
from cbir_dist.descriptors.projection import Part, Settings, check_dimensions, projected_model
from cbir_dist.errors import UsageError
from cbir_dist.metrics.parts import WeightedParts

# Section 5.1: M for each number of layers, which is also N.
_MEASUREMENTS = {72: 36, 256: 64}
# Co-occurrence matrices do not grow with the image, so every model takes them at the larger N.
_TEXTURE_SIZE = 256
# A power below 1 lets small layers count for a little more.
_NORM_POWER = 0.8
# Each part's distance in Eq. 27, and the factor that suits its columns to 1 / (1 + distance).
_DISTANCES = {"colour": ("l1", 0.05), "glcm": ("l1", 0.125), "sglcm": ("sqeuclidean", 1.25)}
# For `dimensions`: the spread of each part as a whole over photographs, and the factor on its λ.
_PROJECTED = {"colour": (1.05, 1.0), "glcm": (1.9, 4.0), "sglcm": (0.78, 3.75)}
# The length of all columns' weights together, which `fit_projection` expects to be about this.
_TOTAL_WEIGHT = 32
# 4,356 columns of as many images take 140 MB in the fit.
_SAMPLE_SIZE = 4096


@dataclass(frozen=True)
class Hcs(Descriptor):
    """The norm of each HSV layer's measurement, and texture. The weights are the λ of Eq. 28."""

    dtype = np.float16
    layers: ClassVar[int]
    settings: ClassVar[Settings] = Settings(noise_floor=1.0, emphasis=0.2)

    colour_weight: float = 0.8
    glcm_weight: float = 0.2
    #: Compare by cosine, after a fitted projection to so many, in place of the paper's similarity.
    dimensions: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        weights = {key: value for key, value in asdict(self).items() if key != "dimensions"}
        if not (any(weights.values()) and all(0 <= weight <= 1 for weight in weights.values())):
            raise UsageError(
                f"Parameters {', '.join(weights)} must be from 0 to 1 and not all 0, "
                f"not {', '.join(map(str, weights.values()))}."
            )
        if self.dimensions is not None:
            check_dimensions(self.dimensions)

    def spec(self) -> dict[str, Any]:
        """An unset `dimensions` is left out, as it is in indexes that predate the parameter."""
        spec = super().spec()
        if self.dimensions is None:
            del spec["parameters"]["dimensions"]
        return spec

    @property
    def model_parameters(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.spec()["parameters"])

    @property
    def sample_size(self) -> int:  # type: ignore[override]
        return _SAMPLE_SIZE if self.dimensions else 0

    @property
    def working_pixels(self) -> int:
        return _TEXTURE_SIZE**2

    @property
    def may_be_cosine(self) -> bool:
        return bool(self.dimensions)

    def parts(self, assets: Assets) -> dict[str, int]:
        return {"colour": self.layers, "glcm": 4}

    def create_assets(self) -> dict[str, Array]:
        return {"phi": gaussian_matrices(self.layers, _MEASUREMENTS[self.layers])}

    def extractor(self, assets: Assets) -> Extractor:
        phi, parts = np.array(assets["phi"], np.float32, order="C"), self.parts(assets)
        describe = partial(self._describe, phi=phi, with_sglcm="sglcm" in parts)
        return one_at_a_time(describe, sum(parts.values()), self.dtype)

    def fit(self, corpus: Corpus, assets: Assets) -> Model:
        parts = self.parts(assets)
        weights = {part: weight for part in parts if (weight := getattr(self, f"{part}_weight"))}
        columns = np.flatnonzero(np.repeat([p in weights for p in parts], list(parts.values())))
        if self.dimensions:
            layout = _projected_parts(parts, weights)
            return projected_model(corpus.sample, layout, columns, self.dimensions, self.settings)
        widths = tuple(parts[part] for part in weights)
        norms, scales = zip(*(_DISTANCES[part] for part in weights), strict=True)
        return Model(
            WeightedParts(widths, tuple(weights.values()), norms),
            columns,
            projection=np.repeat(np.array(scales, np.float32), widths),
        )

    def _describe(self, pixels: Pixels, phi: Floats, with_sglcm: bool) -> Array:
        layers, rgb = self.layers, sample_planes(pixels, _TEXTURE_SIZE)
        same_size = layers == _TEXTURE_SIZE
        labels = layer_labels(rgb if same_size else sample_planes(pixels, layers), layers)
        parts = [
            (layer_norms(labels, layers, phi) / layers) ** _NORM_POWER,
            decorrelate(glcm_statistics(grey_values(rgb).reshape(_TEXTURE_SIZE, -1))),
        ]
        if with_sglcm:
            pairs = layer_pairs(labels if same_size else layer_labels(rgb, layers), layers)
            parts.append(measure(associations(pairs), phi).ravel())
        return np.concatenate(parts)


def _projected_parts(widths: dict[str, int], lambdas: dict[str, float]) -> list[Part]:
    """A part's columns share its spread and its weight, so that its width does not count."""
    weights = {part: lambdas.get(part, 0) * _PROJECTED[part][1] for part in widths}
    scale = _TOTAL_WEIGHT / math.hypot(*weights.values())
    return [
        Part(width, _PROJECTED[part][0] / width**0.5, scale * weights[part] / width**0.5)
        for part, width in widths.items()
    ]


@dataclass(frozen=True)
class _HcsWithSglcm(Hcs):
    settings = Settings(noise_floor=0.03, emphasis=0.15)

    colour_weight: float = 0.5
    glcm_weight: float = 0.0
    sglcm_weight: float = 0.4

    def parts(self, assets: Assets) -> dict[str, int]:
        return {**super().parts(assets), "sglcm": assets["phi"].shape[2] ** 2}


class Hcs1(Hcs):
    """72 layers and GLCM."""

    name, layers = "hcs-1", 72


class Hcs2(Hcs):
    """256 layers and GLCM."""

    name, layers = "hcs-2", 256


class Hcs3(_HcsWithSglcm):
    """72 layers and SGLCM."""

    name, layers = "hcs-3", 72


class Hcs4(_HcsWithSglcm):
    """256 layers and SGLCM."""

    name, layers = "hcs-4", 256
