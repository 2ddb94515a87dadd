"""Learned features from DINOv2 (Oquab et al., 2023) or another Hugging Face vision model."""

from dataclasses import dataclass
from typing import ClassVar

from cbir_dist.descriptors.huggingface import TransformersDescriptor


@dataclass(frozen=True)
class Dinov2(TransformersDescriptor):
    name: ClassVar[str] = "dinov2"

    model: str = "facebook/dinov2-small"

    @property
    def seconds_per_image(self) -> float:
        return 0.04 * ((self.size or 112) / 112) ** 2
