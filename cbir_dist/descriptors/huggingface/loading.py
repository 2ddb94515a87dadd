"""Load a model, or one half of it, from weights that are data only."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from cbir_dist.descriptors.huggingface import internals
from cbir_dist.descriptors.huggingface.weights import Weights


def load_model(weights: Weights, dtype: torch.dtype, without: str) -> tuple[Any, bool]:
    """The model less the part `without`, and whether the checkpoint has its pooler.

    Weights that already have this type stay mapped from their file, and are read only when used.
    """
    with _quiet_transformers():
        config = transformers.AutoConfig.from_pretrained(
            weights.folder, trust_remote_code=False, local_files_only=True
        )
        kind: Any = transformers.AutoModel
        whole = transformers.MODEL_MAPPING.get(type(config), None)
        if hasattr(whole, "get_text_features"):
            kind = internals.without(whole, without)
        elif weights.with_tokenizer:
            raise ValueError("it is not a model of both images and text")
        model, loading = kind.from_pretrained(
            weights.folder,
            dtype=dtype,
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
            output_loading_info=True,
        )
    # What a checkpoint lacks is filled at random, differently in every process. Classifiers
    # such as ViT's lack the pooler, which can be passed by.
    if missing := sorted(k for k in loading["missing_keys"] if not k.startswith("pooler.")):
        raise ValueError(f"its checkpoint lacks {missing[0]}")
    return model.eval().requires_grad_(False), not loading["missing_keys"]


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """No progress bar, and no report of the weights that go unused."""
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
