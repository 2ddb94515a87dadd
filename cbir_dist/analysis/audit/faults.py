"""Faults that an image's size and quality measures show.

The limits were chosen on the even-numbered classes of Corel-10K; see benchmarks/audit.py.
"""

from collections.abc import Mapping

import numpy as np

from cbir_dist.arrays import Array, Floats, Mask
from cbir_dist.attributes.quality import MEASURES

#: Sharpness below the first is blurry, and at the second the score reaches 1.
_BLURRY, _SOFTEST = 0.48, 0.2
#: Highlights below the first are dark. Contrast below the second is blank.
_DARK, _BLANK, _ONE_COLOUR = 0.4, 10 / 255, 4 / 255
#: An image is tiny below both this side and this share of the collection's median side, and always
#: below the last. A side is that of a square of the same area.
_TINY_SIDE, _TINY_SHARE, _LEAST_SIDE = 128, 0.5, 16
#: A shape is odd beyond both this ratio of its sides and this multiple of the median ratio.
_ODD_RATIO, _ODD_MULTIPLE = 2.8, 1.5


def pixel_faults(quality: Floats) -> dict[str, Array]:
    """Each image's score for each fault: above 0 if it has it, and at most 1."""
    of = dict(zip(MEASURES, quality.T, strict=True))
    # A blank image has no focus, and one of a single colour has no exposure either.
    has_edges, has_content = of["contrast"] >= _BLANK, of["contrast"] >= _ONE_COLOUR
    return {
        "blurry": has_edges * (_BLURRY - of["sharpness"]) / (_BLURRY - _SOFTEST),
        "dark": has_content * (1 - of["highlights"] / _DARK),
        "overexposed": has_content * (_is_washed_out(of) | _is_burnt_out(of)) * of["brightness"],
        "blank": 1 - of["contrast"] / _BLANK,
    }


def _is_washed_out(of: Mapping[str, Floats]) -> Mask:
    """Nothing is dark, and it is neither a flat drawing or page nor a pale object on white."""
    is_pale = (of["shadows"] > 0.3) & (of["brightness"] > 0.65)
    return is_pale & (of["flatness"] < 0.6) & (of["backdrop"] < 0.6)


def _is_burnt_out(of: Mapping[str, Floats]) -> Mask:
    """Much is clipped, and that is not a backdrop or the flat colour of a drawing."""
    clipped, backdrop = of["clipped"], of["backdrop"]
    # The more white surrounds a subject, the more of its detail must be lost.
    in_colour = (of["burnt"] > 0.03 + 0.2 * np.maximum(backdrop - 0.4, 0)) & (backdrop < 0.99)
    # Grey detail turns plain white. Then that is all that is flat, and it is not on every side.
    in_grey = (of["flatness"] < clipped + 0.05) & (backdrop < 0.5) & (of["brightness"] > 0.65)
    return np.asarray((clipped > 0.22) & in_colour | (clipped > 0.3) & in_grey)


def size_faults(sizes: Array, usual: Array) -> dict[str, Array]:
    """Like `pixel_faults`, for rows of width and height. `usual` are some of the collection's."""
    side = max(min(_TINY_SHARE * np.median(_sides(usual)), _TINY_SIDE), _LEAST_SIDE)
    ratio = max(_ODD_MULTIPLE * np.median(_ratios(usual)), _ODD_RATIO)
    return {"tiny": 1 - _sides(sizes) / side, "odd-shape": 1 - ratio / _ratios(sizes)}


def _sides(sizes: Array) -> Array:
    return np.asarray(np.sqrt(sizes.prod(axis=1, dtype=np.float64)))


def _ratios(sizes: Array) -> Array:
    return np.asarray(sizes.max(axis=1) / sizes.min(axis=1))
