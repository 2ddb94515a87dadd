"""Run a Hugging Face vision model on decoded images."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import transformers

from cbir_dist.arrays import Floats, Pixels
from cbir_dist.descriptors.dinov2.shortcuts import (
    quantise_linear_layers,
    transpose_linear_layers,
    trim_dinov2,
)
from cbir_dist.descriptors.dinov2.weights import Weights, one_line
from cbir_dist.errors import UsageError
from cbir_dist.images.resize import resize

_DINOV2_TYPES = ("dinov2", "dinov2_with_registers")
_DINOV2_SIZE = 112
#: Longer images are squeezed, so that a strip is still a few patches across.
_MAX_ASPECT = 4
_GPU_BATCH = 16
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Network:
    """An extractor. Threads may share it, and it leaves their number to OMP_NUM_THREADS."""

    def __init__(self, weights: Weights, size: int | None, device: str, precision: str) -> None:
        self._device = _choose_device("cpu" if precision == "int8" else device)
        self._dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
        # Matrix products round differently as the batch's size changes, so it never does. A CPU
        # gains little from batches, and would pay in full for padding.
        self.batch_size = 1 if self._device.type == "cpu" else _GPU_BATCH
        try:
            self._load(weights, size, precision)
            self.width = self._embed([np.zeros((*self._shape(1, 1), 3), np.uint8)]).shape[1]
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # transformers raises many types for an unsuitable model
            raise UsageError(
                f"Cannot describe images with {weights.model}: {one_line(error)}; choose a vision "
                "model that transformers ships the code for, and a size and precision it accepts."
            ) from error

    def __call__(self, images: Sequence[Pixels]) -> Floats:
        rows_by_shape = defaultdict(list)
        for row, pixels in enumerate(images):
            rows_by_shape[self._shape(*pixels.shape[:2])].append(row)
        features = np.empty((len(images), self.width), np.float32)
        for shape, rows in rows_by_shape.items():
            for start in range(0, len(rows), self.batch_size):
                batch = rows[start : start + self.batch_size]
                features[batch] = self._embed([resize(images[row], *shape) for row in batch])
        return features

    def _load(self, weights: Weights, size: int | None, precision: str) -> None:
        with _quiet_transformers():
            model, loading = transformers.AutoModel.from_pretrained(
                weights.folder,
                dtype=self._dtype,
                use_safetensors=True,
                trust_remote_code=False,
                local_files_only=True,
                output_loading_info=True,
            )
        # What a checkpoint lacks is filled at random, differently in every process. Classifiers
        # such as ViT's lack the pooler, which can be passed by.
        if missing := sorted(k for k in loading["missing_keys"] if not k.startswith("pooler.")):
            raise ValueError(f"its checkpoint lacks {missing[0]}")
        self._pooler_is_trained = not loading["missing_keys"]
        self._model = model.eval().requires_grad_(False).to(self._device)

        file = weights.folder / "preprocessor_config.json"
        settings = json.loads(file.read_bytes()) if file.exists() else {}
        mean, std = settings.get("image_mean"), settings.get("image_std")
        if not settings.get("do_normalize", True):
            mean, std = [0.0], [1.0]
        self._mean = 255 * torch.tensor(mean or _IMAGENET_MEAN, device=self._device)
        self._std = 255 * torch.tensor(std or _IMAGENET_STD, device=self._device)

        self._patch: int | None = None
        if model.config.model_type in _DINOV2_TYPES:
            self._patch, self._size = model.config.patch_size, size or _DINOV2_SIZE
            trim_dinov2(model)
        else:
            self._size = size or _native_size(settings, model.config)
        if precision == "int8":
            quantise_linear_layers(model)
        elif precision == "float32" and self._device.type == "cpu":
            transpose_linear_layers(model)

    def _shape(self, height: int, width: int) -> tuple[int, int]:
        """DINOv2 takes any grid of patches and ranks far better when the aspect is kept."""
        if self._patch is None:
            return self._size, self._size
        side = self._size / self._patch
        aspect = min(max(height, width) / min(height, width), _MAX_ASPECT)
        across = max(round(side / math.sqrt(aspect)), 1)
        along = max(int(side * side / across), across)
        short, long = across * self._patch, along * self._patch
        return (long, short) if height > width else (short, long)

    def _embed(self, images: list[Pixels]) -> Floats:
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


def _choose_device(wish: str) -> torch.device:
    """An index built on a GPU must still answer on a laptop."""
    if wish == "cpu":
        return torch.device("cpu")
    present = torch.accelerator.current_accelerator(check_available=True)
    if wish == "auto":
        return present or torch.device("cpu")
    device = torch.device(wish)
    same_kind = present is not None and present.type == device.type
    if same_kind and (device.index or 0) < torch.accelerator.device_count():
        return device
    logging.getLogger(__name__).warning("There is no device %s here; using the CPU.", wish)
    return torch.device("cpu")


def _native_size(settings: dict[str, Any], config: Any) -> int:
    trained_at = getattr(getattr(config, "vision_config", config), "image_size", None)
    size = trained_at or settings.get("crop_size") or settings.get("size") or 224
    if isinstance(size, dict):
        size = size.get("height") or size["shortest_edge"]
    return int(np.min(size))


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """No progress bar, and no report of the classifier head that goes unused."""
    settings = transformers.logging
    verbosity, had_bars = settings.get_verbosity(), settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    settings.disable_progress_bar()
    try:
        yield
    finally:
        settings.set_verbosity(verbosity)
        if had_bars:
            settings.enable_progress_bar()
