"""Running pretrained models with Hugging Face's `transformers`, for `dinov2` and `siglip`."""

from cbir_dist.descriptors.huggingface.descriptor import TransformersDescriptor

__all__ = ["TransformersDescriptor"]
