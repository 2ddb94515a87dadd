"""The name under which `duplicates.picture` imports `loaders.identify`."""

from cbir_dist.images.loaders import identify

__all__ = ["identify"]
