"""Co-occurrence of grey levels (GLCM) and of layers (SGLCM): Eq. 12 to 26."""

import numpy as np
from numpy import uint64

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import kernel

GREY_LEVELS = 32
# Rows down and columns right at distance 2. The other four directions mirror these.
_OFFSETS = ((0, 2), (2, 2), (2, 0), (2, -2))
_SQUARED_GAPS = np.subtract.outer(range(GREY_LEVELS), range(GREY_LEVELS)).ravel() ** 2

# Roughly the mean, and the inverse square root of the covariance, of (√ASM, √CON, IDM, ENT) in
# the even classes of Corel-10K. They are fixed, so that a collection of any size can use them.
_CENTRE = np.array([0.15, 3.0, 0.55, 4.8])
_WHITENING = np.array(
    [
        [19.93, -2.89, -1.28, 14.30],
        [-0.25, 1.06, 0.30, -0.40],
        [-0.97, 2.66, 13.37, 6.30],
        [1.90, -0.61, 1.09, 3.88],
    ]
)


def glcm_statistics(grey: Array) -> Array:
    """Eq. 26 of an 8-bit image: ASM, CON, IDM and ENT, each a mean over the directions."""
    levels = grey // np.uint8(256 // GREY_LEVELS)
    counts = np.zeros((len(_OFFSETS), GREY_LEVELS, GREY_LEVELS), np.int32)
    for offset, matrix in zip(_OFFSETS, counts, strict=True):
        _count_pairs(levels, *offset, matrix)
    p = (counts + counts.transpose(0, 2, 1)).reshape(len(counts), -1)
    p = p / p.sum(axis=1, keepdims=True)
    terms = (
        p * p,  # Eq. 22
        p * _SQUARED_GAPS,  # Eq. 23
        p / (1 + _SQUARED_GAPS),  # Eq. 24
        -p * np.log(np.where(p > 0, p, 1)),  # Eq. 25
    )
    return np.array([term.sum() / len(counts) for term in terms])


def decorrelate(statistics: Array) -> Array:
    """All four statistics mostly follow roughness; this gives the rest an equal say."""
    centred = np.concatenate([np.sqrt(statistics[:2]), statistics[2:]]) - _CENTRE
    whitened: Array = (centred[:, None] * _WHITENING).sum(axis=0)
    return whitened


def layer_pairs(labels: Array, layers: int) -> Array:
    """The SGLCM of Eq. 12, added up over the eight directions."""
    counts = np.zeros((layers, layers), np.int32)
    for offset in _OFFSETS:
        _count_pairs(labels, *offset, counts)
    return counts + counts.T


@kernel
def associations(pairs: Array) -> Floats:
    """An SGLCM with each count set against how common its two layers are, at unit length.

    Plain counts mostly repeat the layers' areas, which the colour features hold already.
    """
    rarity = np.maximum(pairs.sum(axis=1), 1) ** -0.4
    weighted, squares = np.zeros(pairs.shape, np.float32), 0.0
    for a in range(len(pairs)):
        for b in range(a + 1):
            if pairs[a, b]:
                value = (pairs[a, b] * rarity[a] * rarity[b]) ** 0.7
                weighted[a, b] = weighted[b, a] = value
                squares += value * value * (1 if a == b else 2)
    return weighted * np.float32(squares**-0.5)


@kernel
def _count_pairs(labels: Array, down: int, right: int, counts: Array) -> None:
    """Add 1 to ``counts[a, b]`` for each label a that has label b at this offset."""
    height, width = labels.shape
    for y in range(height - down):
        first, second = labels[y, max(-right, 0) :], labels[y + down, max(right, 0) :]
        for x in range(uint64(width - abs(right))):
            counts[first[x], second[x]] += 1
