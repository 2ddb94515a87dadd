"""Run a Hugging Face vision model, or the image half of a model, on decoded images."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from cbir_dist.arrays import Floats, Pixels
from cbir_dist.descriptors.huggingface import internals
from cbir_dist.descriptors.huggingface.devices import fastest_precision
from cbir_dist.descriptors.huggingface.input_shape import InputShape
from cbir_dist.descriptors.huggingface.loading import load_model
from cbir_dist.descriptors.huggingface.weights import Weights, refusing_unsuitable
from cbir_dist.images.resize import resize

_DINOV2_TYPES = ("dinov2", "dinov2_with_registers")
_DINOV2_SIZE = 112
#: For SigLIP trained at 224 pixels in patches of 16. It halves the time; 128 would lose far more.
_SIGLIP_SIZE = 160
_GPU_BATCH, _GPU_BATCH_PIXELS = 32, 4_000_000
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ImageEncoder:
    """An extractor. Threads may share it, and it leaves their number to OMP_NUM_THREADS."""

    def __init__(self, weights: Weights, size: int | None, device: str, precision: str) -> None:
        self._device = torch.device(device)
        precision = fastest_precision(self._device) if precision == "auto" else precision
        self._dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
        with refusing_unsuitable(weights, "images"):
            self._load(weights, size, precision)
            # Matrix products round differently as the batch's size changes, so it never does. A
            # CPU gains little from batches, and would pay in full for padding.
            fitting = min(_GPU_BATCH_PIXELS // self.input_shape.size**2, _GPU_BATCH)
            self.batch_size = 1 if self._device.type == "cpu" else max(fitting, 1)
            self.width = self.embed([np.zeros((*self.input_shape(1, 1), 3), np.uint8)]).shape[1]

    def __call__(self, images: Sequence[Pixels]) -> Floats:
        rows_by_shape = defaultdict(list)
        for row, pixels in enumerate(images):
            rows_by_shape[self.input_shape(*pixels.shape[:2])].append(row)
        features = np.empty((len(images), self.width), np.float32)
        for shape, rows in rows_by_shape.items():
            for start in range(0, len(rows), self.batch_size):
                batch = rows[start : start + self.batch_size]
                features[batch] = self.embed([resize(images[row], *shape) for row in batch])
        return features

    def _load(self, weights: Weights, size: int | None, precision: str) -> None:
        model, self._pooler_is_trained = load_model(weights, self._dtype, without="text_model")
        file = weights.folder / "preprocessor_config.json"
        settings = json.loads(file.read_bytes()) if file.exists() else {}
        mean, std = settings.get("image_mean"), settings.get("image_std")
        if not settings.get("do_normalize", True):
            mean, std = [0.0], [1.0]
        self._mean = 255 * torch.tensor(mean or _IMAGENET_MEAN, device=self._device)
        self._std = 255 * torch.tensor(std or _IMAGENET_STD, device=self._device)

        if model.config.model_type in _DINOV2_TYPES:
            self.input_shape = InputShape(size or _DINOV2_SIZE, model.config.patch_size)
            internals.trim_dinov2(model)
        elif model.config.model_type == "siglip":
            vision = model.config.vision_config
            trained_at = vision.image_size, vision.patch_size
            is_tuned = weights.with_tokenizer and trained_at == (224, 16)
            self.input_shape = InputShape(size or (_SIGLIP_SIZE if is_tuned else vision.image_size))
            internals.resize_siglip(model, self.input_shape.size)
        else:
            self.input_shape = InputShape(size or _native_size(settings, model.config))
        self._model = model.to(self._device)
        if precision == "int8" and model.config.model_type == "siglip" and weights.with_tokenizer:
            internals.quantise_siglip(model)  # not for `dinov2`, whose stored bits it would change
        elif precision == "int8":
            internals.quantise_linear_layers(model)
        elif precision == "float32" and self._device.type == "cpu":
            internals.transpose_linear_layers(model)

    def embed(self, images: list[Pixels]) -> Floats:
        padded = np.stack(images + images[:1] * (self.batch_size - len(images)))
        with torch.inference_mode():
            values = (torch.from_numpy(padded).to(self._device) - self._mean) / self._std
            values = values.permute(0, 3, 1, 2).to(self._dtype)
            # Models of text and images, such as CLIP, have a method for their image half.
            output = getattr(self._model, "get_image_features", self._model)(pixel_values=values)
            features: Floats = self._pooled(output).flatten(1).float().cpu().numpy()
        return features[: len(images)]

    def _pooled(self, output: Any) -> Any:
        if self._pooler_is_trained and output.get("pooler_output") is not None:
            return output.pooler_output
        states = output.last_hidden_state
        if states.ndim == 4:
            return states.mean((2, 3))
        has_class_token = hasattr(getattr(self._model, "embeddings", None), "cls_token")
        return states[:, 0] if has_class_token else states.mean(1)


def _native_size(settings: dict[str, Any], config: Any) -> int:
    trained_at = getattr(getattr(config, "vision_config", config), "image_size", None)
    size = trained_at or settings.get("crop_size") or settings.get("size") or 224
    if isinstance(size, dict):
        size = size.get("height") or size["shortest_edge"]
    return int(np.min(size))
