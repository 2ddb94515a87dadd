"""`fusion`: how colour, texture and position vary together."""

from cbir_dist.descriptors.fusion.descriptor import Fusion

__all__ = ["Fusion"]
