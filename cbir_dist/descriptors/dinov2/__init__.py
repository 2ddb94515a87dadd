"""Learned features from DINOv2 (Oquab et al., 2023) or another Hugging Face vision model."""

from cbir_dist.descriptors.dinov2.descriptor import Dinov2

__all__ = ["Dinov2"]
