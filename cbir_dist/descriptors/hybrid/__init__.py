"""`hybrid`: what a small pretrained network sees in an image, joined with `fusion`'s features."""

from cbir_dist.descriptors.hybrid.descriptor import Hybrid

__all__ = ["Hybrid"]
