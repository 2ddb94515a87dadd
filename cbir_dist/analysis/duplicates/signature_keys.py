"""Keys: 64 bytes of a signature's coarsest structure, which copies share. They find candidates.

A key holds windowed cosine coefficients, so turning or mirroring the image only reorders and
negates them. They are sums of small integers, exact in float32 whatever BLAS does.
"""

from itertools import product

import numpy as np

from cbir_dist.analysis.duplicates.alignment import ORIENTATIONS
from cbir_dist.arrays import Array, Floats
from cbir_dist.attributes.signature import (
    CHROMA_BYTES,
    CHROMA_SIDE,
    LUMA_BYTES,
    LUMA_SIDE,
    SIGNATURE_BYTES,
)
from cbir_dist.jit import kernel

KEY_BYTES = 64
_LENGTH = 127
#: The similarity (dot product) of equal keys.
ALIKE = _LENGTH**2
#: So few that temporary arrays stay in the cache, and in the allocator's heap.
_ROWS_AT_ONCE = 128

#: (plane, vertical frequency, horizontal frequency) of each coefficient; plane 0 is luma.
_TERMS = [(0, u, v) for u, v in product(range(7), repeat=2) if 0 < u + v <= 10] + [
    (plane, u, v) for plane in (1, 2) for u, v in product(range(3), repeat=2)
]


def _basis() -> Floats:
    basis = np.zeros((KEY_BYTES, SIGNATURE_BYTES))
    for row, (plane, u, v) in zip(basis, _TERMS, strict=False):
        side = CHROMA_SIDE if plane else LUMA_SIDE
        angle = (np.arange(side) + 0.5) * np.pi / side
        # The taper favours the middle, which a crop moves least.
        taper = np.outer(np.sin(angle), np.sin(angle)).ravel()
        wave = np.outer(np.cos(u * angle), np.cos(v * angle)).ravel() * taper
        if u or v:
            wave -= taper * wave.sum() / taper.sum()
        # Photographs lose power with frequency; this evens it out in part.
        weight = max(np.hypot(u, v), 0.2) ** 0.7 * (2.5 if plane else 1)
        start = LUMA_BYTES + (plane - 1) * CHROMA_BYTES if plane else 0
        row[start : start + side**2] = wave / np.linalg.norm(wave) / side * weight
    return np.asarray(np.round(basis.T * 2000), np.float32)


def _symmetries() -> tuple[Array, Array]:
    """For each orientation, where each coefficient comes from and its sign."""
    origins = np.tile(np.arange(KEY_BYTES, dtype=np.uint8), (ORIENTATIONS, 1))
    signs = np.ones((ORIENTATIONS, KEY_BYTES), np.int8)
    for orientation, (i, (plane, u, v)) in product(range(ORIENTATIONS), enumerate(_TERMS)):
        if orientation & 4:
            u, v = v, u
        origins[orientation, i] = _TERMS.index((plane, u, v))
        signs[orientation, i] = (-1) ** (v * (orientation & 1) + u * (orientation >> 1 & 1))
    return origins, signs


_BASIS = _basis()
ORIGINS, SIGNS = _symmetries()


def keys_of(signatures: Array) -> Array:
    """Keys as int8, of shape (n, KEY_BYTES), all of about the same length."""
    keys = np.empty((len(signatures), KEY_BYTES), np.int8)
    buffer = np.empty((_ROWS_AT_ONCE, SIGNATURE_BYTES), np.float32)
    for start in range(0, len(signatures), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        cells = np.subtract(signatures[rows], np.float32(128), out=buffer[: len(keys) - start])
        # The rounded basis is not quite blind to the level, so that is taken out first.
        cells[:, :LUMA_BYTES] -= np.round(cells[:, :LUMA_BYTES].mean(axis=1, keepdims=True))
        terms = (cells @ _BASIS).astype(np.float64)
        keys[rows] = np.round(terms * _LENGTH / (np.linalg.norm(terms, axis=1, keepdims=True) + 1))
    return keys


@kernel
def similarities(first: Array, second: Array) -> Array:
    """The similarity of two keys for each orientation of the second image."""
    result = np.empty(ORIENTATIONS, np.int64)
    for orientation in range(ORIENTATIONS):
        total = 0
        for i in range(KEY_BYTES):
            total += first[i] * SIGNS[orientation, i] * second[ORIGINS[orientation, i]]
        result[orientation] = total
    return result
