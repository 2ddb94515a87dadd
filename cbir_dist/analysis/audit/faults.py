"""Faults that an image's size and quality measures show."""

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.attributes.quality import MEASURES

#: An image is tiny below both this side and this share of the collection's median side, and always
#: below the last. A side is that of a square of the same area.
_TINY_SIDE, _TINY_SHARE, _LEAST_SIDE = 128, 0.5, 16
#: A shape is odd beyond both this ratio of its sides and this multiple of the median ratio.
_ODD_RATIO, _ODD_MULTIPLE = 2.8, 1.5


def pixel_faults(quality: Floats) -> dict[str, Array]:
    """Each image's score for each fault: above 0 if it has it, and at most 1."""
    of = dict(zip(MEASURES, quality.T, strict=True))
    return {
        "blank": 1 - of["contrast"] / 0.03,
        "dark": 1 - of["highlights"] / 0.35,
        "overexposed": 1 - (1 - of["shadows"]) / 0.4,
        "blurry": 1 - of["sharpness"] / 0.3,
    }


def size_faults(sizes: Array, usual: Array) -> dict[str, Array]:
    """Like `pixel_faults`, for rows of width and height. `usual` are some of the collection's."""
    side = max(min(_TINY_SHARE * np.median(_sides(usual)), _TINY_SIDE), _LEAST_SIDE)
    ratio = max(_ODD_MULTIPLE * np.median(_ratios(usual)), _ODD_RATIO)
    return {"tiny": 1 - _sides(sizes) / side, "odd-shape": 1 - ratio / _ratios(sizes)}


def _sides(sizes: Array) -> Array:
    return np.asarray(np.sqrt(sizes.prod(axis=1, dtype=np.float64)))


def _ratios(sizes: Array) -> Array:
    return np.asarray(sizes.max(axis=1) / sizes.min(axis=1))
