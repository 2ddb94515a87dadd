"""The `hybrid` descriptor: which layers it reads, at what size, and the parts' weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from cbir_dist.arrays import Array, Floats, Pixels
from cbir_dist.descriptors.base import Assets
from cbir_dist.descriptors.fusion import Fusion
from cbir_dist.descriptors.hybrid.network import Network
from cbir_dist.descriptors.hybrid.quantisation import quantised
from cbir_dist.descriptors.hybrid.weights import read_tensors
from cbir_dist.descriptors.projection import Part, Settings
from cbir_dist.images.resize import resize

#: The network sees about this many pixels, with sides that are multiples of `_STEP`.
_AREA, _STEP = 20_000, 16
#: A longer image is squeezed to this shape.
_LONGEST = 2
#: The layer behind each of the network's parts.
_LAYERS = {"network middle": "blocks.3.0.dw_mid", "network end": "blocks.4.0"}
_FUSION_WEIGHT = 0.7
_PARTS = {
    **{n: part._replace(weight=_FUSION_WEIGHT * part.weight) for n, part in Fusion.layout.items()},
    "network middle": Part(576, 0.0075, 1.0),
    "network end": Part(960, 0.023, 1.0),
}


@dataclass(frozen=True)
class Hybrid(Fusion):
    """`fusion`'s features, and the mean responses of two layers of MobileNetV4."""

    name = "hybrid"
    model_parameters = ("dimensions", "weights")
    runtime_parameters: ClassVar[tuple[str, ...]] = ("weights",)
    layout = _PARTS
    settings = Settings(components=3, noise_floor=0.04, rounds=2)

    dimensions: int = 192
    #: A folder that holds the network's weights, in place of the Hugging Face hub.
    weights: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights:  # a repair reads them again, and may start in another folder
            object.__setattr__(self, "weights", str(Path(self.weights).expanduser().absolute()))

    @property
    def working_pixels(self) -> int:
        return _AREA

    def create_assets(self) -> dict[str, Array]:
        return quantised(read_tensors(self.weights))

    def _describer(self, assets: Assets) -> Callable[[Pixels], Floats]:
        appearance, network = super()._describer(assets), Network(assets, list(_LAYERS.values()))

        def describe(content: Pixels) -> Floats:
            layers = network.means(resize(content, *_input_shape(*content.shape[:2])))
            # Square roots at unit length, so that a few strong channels do not decide alone.
            roots = [np.sqrt(means / max(means.sum(), 1e-12)) for means in layers]
            return np.concatenate([appearance(content), *roots])

        return describe


def _input_shape(height: int, width: int) -> tuple[int, int]:
    aspect = min(max(height / width, 1 / _LONGEST), _LONGEST)
    rows, columns = math.sqrt(_AREA * aspect), math.sqrt(_AREA / aspect)
    return round(rows / _STEP) * _STEP, round(columns / _STEP) * _STEP
