"""Hierarchical two-dimensional compressive sensing of HSV layers and their co-occurrence.

Y. Zhou, F.-Z. Zeng, H. Zhao, P. Murray and J. Ren (2016), "Hierarchical Visual Perception and
Two-dimensional Compressive Sensing for Effective Content-based Color Image Retrieval". Equation
numbers in this package are that paper's.
"""

from cbir_dist.descriptors.hcs.descriptor import Hcs1, Hcs2, Hcs3, Hcs4

__all__ = ["Hcs1", "Hcs2", "Hcs3", "Hcs4"]
