"""SigLIP's text half in NumPy, which spares a command the seconds that PyTorch takes to import."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from cbir_dist.arrays import Floats

_PREFIX = "text_model."
_TOKENS = "embeddings.token_embedding.weight"
#: What transformers assumes where config.json is silent.
_DEFAULTS = {
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
    "max_position_embeddings": 64,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
}


class SiglipText:
    """Of the table of tokens, which is most of the file, only the rows in a text are read."""

    def __init__(self, file: Any, config: Mapping[str, Any]) -> None:
        self._config = config
        self.most_tokens: int = config["max_position_embeddings"]
        self._tokens = file.get_slice(_PREFIX + _TOKENS)
        self._weights = {
            name.removeprefix(_PREFIX): file.get_tensor(name)
            for name in file.keys()  # noqa: SIM118 (it is no dict)
            if name.startswith(_PREFIX) and name != _PREFIX + _TOKENS
        }

    @classmethod
    def open(cls, folder: Path, config: Mapping[str, Any]) -> "SiglipText | None":
        """None unless the model is SigLIP as published: one file of 32-bit floats."""
        text, path = _DEFAULTS | config.get("text_config", {}), folder / "model.safetensors"
        is_usual = (
            config["model_type"] == "siglip" and text["hidden_act"] == _DEFAULTS["hidden_act"]
        )
        if not (is_usual and path.exists()):
            return None
        file = safe_open(path, framework="numpy")
        names = [name for name in file.keys() if name.startswith(_PREFIX)]  # noqa: SIM118
        is_float32 = {file.get_slice(name).get_dtype() for name in names} == {"F32"}
        return cls(file, text) if is_float32 else None

    def __call__(self, ids: list[int]) -> Floats:
        rows = {token: self._tokens[token] for token in set(ids)}
        tokens = np.stack([rows[token] for token in ids])
        tokens += self._weights["embeddings.position_embedding.weight"]
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layers.{number}"
            tokens += self._attend(f"{layer}.self_attn", self._norm(f"{layer}.layer_norm1", tokens))
            x = self._linear(f"{layer}.mlp.fc1", self._norm(f"{layer}.layer_norm2", tokens))
            gelu = 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
            tokens += self._linear(f"{layer}.mlp.fc2", gelu)
        return self._linear("head", self._norm("final_layer_norm", tokens[-1]))

    def _attend(self, name: str, tokens: Floats) -> Floats:
        shape = len(tokens), self._config["num_attention_heads"], -1
        queries, keys, values = (
            self._linear(f"{name}.{part}_proj", tokens).reshape(shape).swapaxes(0, 1)
            for part in "qkv"
        )
        scores = queries @ keys.mT / math.sqrt(keys.shape[-1])
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = shares @ values / shares.sum(axis=-1, keepdims=True)
        return self._linear(f"{name}.out_proj", mixed.swapaxes(0, 1).reshape(tokens.shape))

    def _linear(self, name: str, x: Floats) -> Floats:
        result: Floats = x @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]
        return result

    def _norm(self, name: str, x: Floats) -> Floats:
        spread = np.sqrt(x.var(axis=-1, keepdims=True) + self._config["layer_norm_eps"])
        scaled = (x - x.mean(axis=-1, keepdims=True)) / spread
        result: Floats = scaled * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]
        return result
