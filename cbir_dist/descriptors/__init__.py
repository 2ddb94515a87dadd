"""Pixels to features, and features to search vectors."""

from cbir_dist.descriptors.base import Assets, Corpus, Descriptor, Extractor
from cbir_dist.descriptors.model import Model
from cbir_dist.descriptors.registry import descriptor_from_spec, descriptor_names, get_descriptor

__all__ = [
    "Assets",
    "Corpus",
    "Descriptor",
    "Extractor",
    "Model",
    "descriptor_from_spec",
    "descriptor_names",
    "get_descriptor",
]
