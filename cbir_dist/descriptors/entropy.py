"""Shannon entropy of each feature column over a collection, and the columns worth keeping.

This is Eq. 15 of AlyanNezhadi et al. (2020). The bins are fixed in advance, so the counts of
partitions add up exactly, in one pass and in any order.
"""

import math

import numpy as np

from cbir_dist.arrays import Array
from cbir_dist.jit import kernel

# A float32's exponent and first two mantissa bits name one of four bins in its octave. Magnitudes
# outside 2^-20 to 2^12 fall in the first or last bin.
_SHIFT = 21
_FIRST = (127 - 20) * 4
_PER_SIGN = 32 * 4
#: Negative values, zero, then positive values, in ascending order.
BINS = 2 * _PER_SIGN + 1

#: The part of the total entropy that the selected columns hold.
SHARE = 0.95
# If no column tells this many images apart, the collection is too small or too uniform to show
# which columns a query will need.
_LEAST_VARIETY = 21


def column_counts(features: Array) -> Array:
    """A histogram of each column of (n, d) features, as int32 of shape (d, BINS)."""
    counts = np.zeros((features.shape[1], BINS), np.int32)
    _count(np.require(features, np.float32, ["C", "W"]).view(np.int32), counts)
    return counts


def entropies(counts: Array) -> Array:
    """The entropy in bits of each row of (d, BINS) counts; 0 for a row with none."""
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True, dtype=np.int64), 1)
    bits: Array = (shares * np.log2(1 / np.where(shares > 0, shares, 1))).sum(axis=1)
    return bits


def select_columns(entropies: Array, keep: int | None = None, share: float = SHARE) -> Array:
    """Sorted indices of the `keep` columns of highest entropy; ties go to the earlier column.

    Without `keep`, the fewest that hold `share` of the total, or all of them if the collection
    is too small or too uniform to judge by.
    """
    order = np.argsort(-entropies, kind="stable")
    if keep is None and share < 1 and entropies.max() >= math.log2(_LEAST_VARIETY):
        held = np.cumsum(entropies[order])
        keep = int(np.searchsorted(held, share * held[-1])) + 1
    return np.sort(order[:keep])


@kernel
def _count(bits: Array, counts: Array) -> None:
    rows, width = bits.shape
    # A band of columns at a time, so that its counters stay in the cache.
    for start in range(0, width, 64):
        for row in range(rows):
            for column in range(np.uint64(start), np.uint64(min(start + 64, width))):
                value = bits[row, column]
                magnitude = value & 0x7FFFFFFF
                step = min(max((magnitude >> _SHIFT) - _FIRST, 0), _PER_SIGN - 1) + 1
                sign = (magnitude != 0) * (1 | value >> 31)
                counts[column, np.uint64(_PER_SIGN + sign * step)] += 1
