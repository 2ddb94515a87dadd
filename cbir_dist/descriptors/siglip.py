"""Images and words in one space, from SigLIP 2 (Tschannen et al., 2025) or a similar model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from cbir_dist.arrays import Floats
from cbir_dist.descriptors.base import Assets
from cbir_dist.descriptors.huggingface import TransformersDescriptor


@dataclass(frozen=True)
class Siglip(TransformersDescriptor):
    name: ClassVar[str] = "siglip"

    model: str = "google/siglip2-base-patch16-224"
    precision: str = "auto"

    @property
    def seconds_per_image(self) -> float:
        return 0.12 * ((self.size or 160) / 160) ** 2

    def embed_text(self, texts: Sequence[str], assets: Assets) -> Floats:
        return self._text_encoder(assets)(texts)
