"""The `dinov2` descriptor. PyTorch is imported only when an image is to be described."""

import re
import threading
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from cbir_dist.arrays import Array
from cbir_dist.descriptors.base import Assets, Corpus, Descriptor, Extractor
from cbir_dist.descriptors.dinov2.weights import Weights, latest_weights, recorded_weights
from cbir_dist.descriptors.model import Model
from cbir_dist.errors import CbirError, UsageError
from cbir_dist.metrics.cosine import Cosine

if TYPE_CHECKING:
    from cbir_dist.descriptors.dinov2.network import Network

_PRECISIONS = ("float32", "bfloat16", "int8")
_SIZES = range(28, 1025)
_loading = threading.Lock()


@dataclass(frozen=True)
class Dinov2(Descriptor):
    name: ClassVar[str] = "dinov2"
    runtime_parameters: ClassVar[tuple[str, ...]] = ("device",)

    #: A name on the Hugging Face hub, or a folder.
    model: str = "facebook/dinov2-small"
    #: The network sees about size x size pixels. By default 112 for DINOv2, else the model's own.
    size: int | None = None
    device: str = "auto"
    precision: str = "float32"

    def __post_init__(self) -> None:
        if self.size is not None and self.size not in _SIZES:
            raise UsageError(f"Parameter size must be {_SIZES[0]} to {_SIZES[-1]} pixels.")
        if self.precision not in _PRECISIONS:
            raise UsageError(f"Parameter precision must be one of {', '.join(_PRECISIONS)}.")
        if not re.fullmatch(r"auto|cpu|(cuda|mps|xpu)(:(0|[1-9]\d?))?", self.device):
            raise UsageError("Parameter device must be auto, cpu, or a GPU such as cuda or cuda:1.")
        if not self.model:
            raise UsageError("Parameter model must be a Hugging Face model's name, or a folder.")
        if (folder := Path(self.model).expanduser()).is_dir():  # later runs start elsewhere
            object.__setattr__(self, "model", str(folder.absolute()))

    @property
    def working_pixels(self) -> int:
        return (self.size or 256) ** 2

    def parts(self, assets: Assets) -> dict[str, int]:
        return {"embedding": int(assets["width"][0])}

    def create_assets(self) -> dict[str, Array]:
        _require_extra()
        weights = latest_weights(self.model)
        return {
            "sha256": _text_array(weights.sha256),
            "revision": _text_array(weights.revision),
            "width": np.array([self._network(weights).width], np.int64),
        }

    def extractor(self, assets: Assets) -> Extractor:
        _require_extra()
        sha256, revision = (assets[key].tobytes().decode() for key in ("sha256", "revision"))
        return self._network(recorded_weights(self.model, revision, sha256))

    def fit(self, corpus: Corpus, assets: Assets) -> Model:
        """Nothing is fitted, so distances compare between all indexes with the same settings."""
        return Model(Cosine(), np.arange(self.parts(assets)["embedding"]))

    def _network(self, weights: Weights) -> "Network":
        with _loading:
            return _cached_network(weights, self.size, self.device, self.precision)


@lru_cache(maxsize=2)
def _cached_network(weights: Weights, size: int | None, device: str, precision: str) -> "Network":
    from cbir_dist.descriptors.dinov2.network import Network

    return Network(weights, size, device, precision)


def _require_extra() -> None:
    if not all(find_spec(package) for package in ("torch", "transformers", "huggingface_hub")):
        raise CbirError(
            'dinov2 needs PyTorch and transformers; run `pip install ".[deep]"` in the checkout '
            "of cbir-dist, here and on every worker."
        )


def _text_array(text: str) -> Array:
    return np.array(list(text.encode()), np.uint8)
