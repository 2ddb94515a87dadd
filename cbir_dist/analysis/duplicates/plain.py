"""Plain images: flags, night skies, nearly empty pages. Their signatures say too little.

So they are only sorted into families by their mean colours. Reading the files then shows which
of a family are the same picture, and only those are grouped.
"""

import numpy as np

from cbir_dist.analysis.duplicates.distance import detail_of, distances
from cbir_dist.analysis.duplicates.signature_keys import ALIKE
from cbir_dist.arrays import Array, Floats, Mask
from cbir_dist.attributes.signature import CHROMA_BYTES, LUMA_BYTES, LUMA_SIDE
from cbir_dist.jit import kernel

_BLOCKS = 3
#: Means of the same pixels differ by up to a level, as each format is reduced in its own way.
_GAP = 1.25
#: Scales the aspect ratio, so that a difference of 2.5% separates two families.
_ASPECT_SCALE = 50


def plainness(signatures: Array, keys: Array) -> tuple[Mask, Mask]:
    """Which images are plain, and which are faint: so nearly plain that a copy might be."""
    unmatchable = detail_of(signatures) < 1  # far quicker than the distance, and rarely true
    themselves = np.flatnonzero(unmatchable).repeat(2).reshape(-1, 2)
    # Such an image has all its detail at the rim, or in a pattern too fine for a key.
    unmatchable[themselves[:, 0]] = np.isinf(distances(signatures, keys, themselves))
    unmatchable |= np.square(keys, dtype=np.int32).sum(axis=1) < 0.9 * ALIKE
    return unmatchable | _lack_corners(signatures, 4), unmatchable | _lack_corners(signatures, 7)


def levels(signatures: Array, aspects: Array) -> Floats:
    """For each image: its aspect, the mean luma of nine blocks, and its two mean chromas."""
    count, side = len(signatures), LUMA_SIDE // _BLOCKS
    luma = signatures[:, :LUMA_BYTES].reshape(count, _BLOCKS, side, _BLOCKS, side).mean(axis=(2, 4))
    chroma = signatures[:, LUMA_BYTES:].reshape(count, 2, CHROMA_BYTES).mean(axis=2)
    columns = [_ASPECT_SCALE * np.log(aspects), luma.reshape(count, _BLOCKS**2), chroma]
    return np.column_stack(columns).astype(np.float32)


def families(levels: Floats, plain: Mask) -> Array:
    """A label for each faint image; -1 if its family has no plain image.

    Families are cut only at a gap in some column of `levels`, so equal pictures never part.
    """
    labels = np.zeros(len(levels), np.int64)
    for values in levels.T:
        order = np.lexsort((values, labels))
        cuts = (np.diff(labels[order]) != 0) | (np.diff(values[order]) > _GAP)
        labels[order] = np.append(0, np.cumsum(cuts))[: len(order)]
    return np.where(np.isin(labels, labels[plain]), labels, -1)


@kernel
def _lack_corners(signatures: Array, strength: int) -> Mask:
    """Which images are flat, striped or shaded.

    A corner's strength is the mixed second difference of 2x2 cells. Rounding alone gives up to 2.
    """
    result = np.empty(len(signatures), np.bool_)
    for row in range(len(signatures)):
        luma, corners = signatures[row], 0
        for y in range(LUMA_SIDE - 1):
            upper, lower = luma[y * LUMA_SIDE :], luma[(y + 1) * LUMA_SIDE :]
            for x in range(LUMA_SIDE - 1):
                twist = np.int32(upper[x]) - upper[x + 1] - lower[x] + lower[x + 1]
                corners += abs(twist) >= strength
        result[row] = corners < 4
    return result
