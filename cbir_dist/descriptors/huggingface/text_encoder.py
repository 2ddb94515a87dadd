"""Run the text half of a model of images and text."""

import json
import unicodedata
from collections.abc import Sequence

import numpy as np
from tokenizers import Tokenizer

from cbir_dist.arrays import Floats
from cbir_dist.descriptors.huggingface.siglip_text import SiglipText
from cbir_dist.descriptors.huggingface.weights import Weights, refusing_unsuitable
from cbir_dist.errors import UsageError


class _AnyTextHalf:
    def __init__(self, weights: Weights) -> None:
        import torch

        from cbir_dist.descriptors.huggingface.loading import load_model

        self._model, _ = load_model(weights, torch.float32, without="vision_model")
        self.most_tokens: int = self._model.config.text_config.max_position_embeddings

    def __call__(self, ids: list[int]) -> Floats:
        import torch

        output = self._model.get_text_features(torch.tensor([ids]))
        vector: Floats = output.pooler_output[0].numpy()
        return vector


class TextEncoder:
    """Takes one text at a time, on the CPU, so that a vector does not depend on the other texts."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self._name = weights, weights.model
        with refusing_unsuitable(weights, "text"):
            config = json.loads((weights.folder / "config.json").read_bytes())
            self._model = SiglipText.open(weights.folder, config) or _AnyTextHalf(weights)
            self._most_tokens = self._model.most_tokens
            # transformers' own tokenizer class takes several times as long to load.
            self._tokenizer = Tokenizer.from_file(str(weights.folder / "tokenizer.json"))
            self._tokenizer.no_truncation()
            self._tokenizer.no_padding()
            self._tokenizer.encode_special_tokens = True  # a typed "<eos>" is plain text
            settings = json.loads((weights.folder / "tokenizer_config.json").read_bytes())
            self._unknown = self._token_id(settings.get("unk_token"))
            # SigLIP was trained on lower case, padded to the full length with no attention mask.
            self._is_siglip = config["model_type"] == "siglip"
            if self._is_siglip:
                padding = self._token_id(settings["pad_token"])
                self._tokenizer.enable_padding(pad_id=padding, length=self._most_tokens)

    def __call__(self, texts: Sequence[str]) -> Floats:
        tokens = [self._tokens(text) for text in texts]
        with refusing_unsuitable(self._weights, "text"):
            return np.stack([self._model(ids) for ids in tokens])

    def _tokens(self, text: str) -> list[int]:
        plain = " ".join(unicodedata.normalize("NFC", text).split())
        encoded = self._tokenizer.encode(plain.lower() if self._is_siglip else plain)
        if len(encoded) > self._most_tokens:
            raise UsageError(
                f"The text that starts {plain[:30]!r} is {len(encoded)} tokens long, and "
                f"{self._name} reads at most {self._most_tokens}; use fewer words."
            )
        typed = [i for i, is_added in enumerate(encoded.special_tokens_mask) if not is_added]
        # A script that the vocabulary lacks is spelled byte by byte, as in <0xE4>.
        spelled = sum(encoded.tokens[i].startswith("<0x") for i in typed)
        if 2 * spelled >= len(typed) or any(encoded.ids[i] == self._unknown for i in typed):
            raise UsageError(
                f"{self._name} cannot read {plain!r}; use other words, "
                "or a model that knows the language."
            )
        ids: list[int] = encoded.ids
        return ids

    def _token_id(self, token: str | dict[str, str] | None) -> int | None:
        text = token["content"] if isinstance(token, dict) else token
        return self._tokenizer.token_to_id(text) if text else None
