"""What `dinov2` and `siglip` share. PyTorch is imported only when there is work for it."""

import re
import threading
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from cbir_dist.arrays import Array
from cbir_dist.descriptors.base import Assets, BatchExtractor, Corpus, Descriptor, Extractor
from cbir_dist.descriptors.huggingface.weights import Weights, latest_weights, recorded_weights
from cbir_dist.descriptors.model import Model
from cbir_dist.errors import CbirError, UsageError
from cbir_dist.metrics.cosine import Cosine

if TYPE_CHECKING:
    from cbir_dist.descriptors.huggingface.image_encoder import ImageEncoder
    from cbir_dist.descriptors.huggingface.text_encoder import TextEncoder

_PRECISIONS = ("auto", "float32", "bfloat16", "int8")
_SIZES = range(28, 1025)
_loading = threading.Lock()


@dataclass(frozen=True)
class TransformersDescriptor(Descriptor):
    runtime_parameters: ClassVar[tuple[str, ...]] = ("device",)

    #: A name on the Hugging Face hub, or a folder.
    model: str = ""
    #: The network sees about size x size pixels. The default depends on the model.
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
        self._require_extra()
        weights = latest_weights(self.model, self.reads_text)
        return {
            "sha256": _text_array(weights.sha256),
            "revision": _text_array(weights.revision),
            # On the CPU, so that the client takes no GPU memory from the workers.
            "width": np.array([self._image_encoder(weights, "cpu").width], np.int64),
        }

    def extractor(self, assets: Assets) -> Extractor:
        return self._image_encoder(self._weights(assets), (*self.gpus(), "cpu")[0])

    def gpus(self) -> list[str]:
        if self.device == "cpu" or self.precision == "int8":
            return []
        self._require_extra()
        from cbir_dist.descriptors.huggingface.devices import matching_gpus

        return matching_gpus(self.device)

    def gpu_extractor(self, assets: Assets, gpu: str) -> BatchExtractor:
        return self._image_encoder(self._weights(assets), gpu)

    def fit(self, corpus: Corpus, assets: Assets) -> Model:
        """Nothing is fitted, so distances compare between all indexes with the same settings.

        Text needs that too: centring or projecting on images would move it away from them.
        """
        return Model(Cosine(), np.arange(self.parts(assets)["embedding"]))

    def _weights(self, assets: Assets) -> Weights:
        self._require_extra()
        return recorded_weights(self.name, self.model, *_recorded(assets), self.reads_text)

    def _image_encoder(self, weights: Weights, device: str) -> "ImageEncoder":
        with _loading:
            return _load_image_encoder(weights, self.size, device, self.precision)

    def _text_encoder(self, assets: Assets) -> "TextEncoder":
        self._require_extra()
        with _loading:
            return _load_text_encoder(self.name, self.model, *_recorded(assets))

    def _require_extra(self) -> None:
        if not all(find_spec(package) for package in ("torch", "transformers", "huggingface_hub")):
            raise CbirError(
                f'{self.name} needs PyTorch and transformers; run `pip install ".[deep]"` in the '
                "checkout of cbir-dist, here and on every worker."
            )


@lru_cache(maxsize=2)
def _load_image_encoder(
    weights: Weights, size: int | None, device: str, precision: str
) -> "ImageEncoder":
    from cbir_dist.descriptors.huggingface.image_encoder import ImageEncoder

    return ImageEncoder(weights, size, device, precision)


@lru_cache(maxsize=2)
def _load_text_encoder(name: str, model: str, revision: str, sha256: str) -> "TextEncoder":
    from cbir_dist.descriptors.huggingface.text_encoder import TextEncoder

    return TextEncoder(recorded_weights(name, model, revision, sha256, with_tokenizer=True))


def _recorded(assets: Assets) -> tuple[str, str]:
    return assets["revision"].tobytes().decode(), assets["sha256"].tobytes().decode()


def _text_array(text: str) -> Array:
    return np.array(list(text.encode()), np.uint8)
