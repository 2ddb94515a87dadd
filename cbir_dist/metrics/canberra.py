"""The modified Canberra distance of AlyanNezhadi et al. (2020), Eq. 12.

Its lower bound uses a logarithmic 8-bit quantisation. See docs/internals/search.md.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import first_bit, inline
from cbir_dist.metrics.base import Metric
from cbir_dist.metrics.lanes import (
    Lanes,
    load,
    magnitude,
    pair_products,
    prefetch,
    to_float,
    total,
    zeros,
)
from cbir_dist.metrics.scan import TILE, kernels, summed

#: Sums of values up to this cannot overflow.
_LARGEST = 1e30
#: A value x has the code `_RESOLUTION` · ln(1 + 2x/μ) / 2, where μ is about twice its row's mean.
_RESOLUTION = 128
#: μ is 2 ** (scale / `_SCALES_AN_OCTAVE`), so a query needs only a few sets of codes.
_SCALES_AN_OCTAVE = 3
#: A query is coded for this many scales above and below its own. Other rows get no bound.
_SCALES_AROUND = 12
#: tanh(t / `_RESOLUTION`) ≥ `_SLOPE` · (min(t, `_KNEE`) + min(t, `_CAP`)), with 0.05% to spare.
_KNEE, _CAP, _SLOPE = 77, 166, 0.447 / _RESOLUTION
#: A row's codes are padded to whole runs of this many, after a header of three float32.
_RUN, _HEADER_BYTES = 32, 12
_PAIRS = _RUN // 2


@inline
def _both(a: Lanes, b: Lanes, _: Any) -> Lanes:
    return a + b


@inline
def _term(a: Lanes, b: Lanes, means: Any) -> Lanes:
    return magnitude(a - b) / (a + b + means)


_sum_of_both, _sum_of_terms = summed(_both), summed(_term)


@inline
def _distance(a: Floats, b: Floats, _: Any, cutoff: Any) -> Any:
    means = _sum_of_both(a, b, 0, len(a), 0) / np.float32(len(a))
    return _sum_of_terms(a, b, 0, len(a), max(means, np.float32(1e-45)))  # 0/0 = 0


@inline
def _header(codes: Array) -> tuple[Any, Any, Any]:
    scale, error = total(load(codes, 0, np.float32, 1)), total(load(codes, 1, np.float32, 1))
    return scale, error, total(load(codes, 2, np.float32, 1))


@inline
def _shortlist(
    probes: Array, query: int, codes: Array, tile: int, is_new: bool, rows: int, radius: float
) -> int:
    """With μ for the sum of the means, a term is the tanh of the difference of two codes."""
    lowest_scale, unseen = _header(probes[query, 0])[0], rows
    while unseen:
        lane = first_bit(unseen)
        unseen &= unseen - 1
        theirs = codes[tile * TILE + lane]
        scale, their_error, their_mean = _header(theirs)
        if not 0 <= scale - lowest_scale <= 2 * _SCALES_AROUND:
            continue
        ours = probes[query, np.uint64(scale - lowest_scale)]
        _, our_error, our_mean = _header(ours)
        sums = zeros(np.int16, _PAIRS)  # an overflow would only lower the bound
        for start in range(_HEADER_BYTES, len(theirs), _RUN):
            a, b = load(ours, start, np.uint8, _RUN), load(theirs, start, np.uint8, _RUN)
            prefetch(theirs, start + 8 * len(theirs))  # eight rows on
            apart = max(a, b) - min(a, b)
            sums = sums + pair_products(min(apart, _KNEE) + min(apart, _CAP), 0x01010101)
        bound = _SLOPE * (total(to_float(sums)) - 2 * (our_error + their_error))
        rows ^= (bound > radius * max(1, our_mean + their_mean)) << lane
    return rows


@dataclass(frozen=True)
class Canberra(Metric):
    """``Σ |a - b| / (a + mean(a) + b + mean(b))`` of non-negative vectors, with 0/0 = 0."""

    name: ClassVar[str] = "canberra"
    _kernels = kernels(_distance, _shortlist)

    def canonical(self, vectors: Floats) -> Floats:
        return np.ascontiguousarray(vectors, np.float32).clip(0, _LARGEST)

    def codes_shape(self, rows: int, columns: int) -> tuple[int, int]:
        return rows, _HEADER_BYTES + columns + -columns % _RUN

    def _encode(self, vectors: Floats) -> Array:
        return self._codes(vectors, _scales(vectors))

    def _probes(self, queries: Floats) -> Array:
        around = np.arange(-_SCALES_AROUND, _SCALES_AROUND + 1)
        shape = self.codes_shape(len(around), queries.shape[1])
        probes = np.empty((len(queries), *shape), np.uint8)
        for probe, query, scale in zip(probes, queries, _scales(queries), strict=True):
            probe[:] = self._codes(query, scale + around)
        return probes

    def _codes(self, vectors: Floats, scales: Array) -> Array:
        """A row for each scale: a header (scale, total rounding error, mean / μ), then codes."""
        ratios = vectors * (2 / 2 ** (scales / _SCALES_AN_OCTAVE)).astype(np.float32)[:, None]
        columns = ratios.shape[1]
        exact = np.minimum(np.log1p(ratios) * (_RESOLUTION / 2), 255)
        rounded = np.rint(exact)
        # A thousandth of a level a column covers the rounding of `exact` itself.
        errors = np.abs(exact - rounded).sum(axis=1, dtype=np.float64) + columns / 1000
        header = np.column_stack([scales, errors, ratios.mean(axis=1, dtype=np.float64) / 2])
        codes = np.zeros(self.codes_shape(len(scales), columns), np.uint8)
        codes[:, :_HEADER_BYTES] = header.astype(np.float32).view(np.uint8)
        codes[:, _HEADER_BYTES : _HEADER_BYTES + columns] = rounded
        return codes


def _scales(vectors: Floats) -> Array:
    """For each vector, the scale whose μ is nearest twice its mean and does not underflow."""
    means = np.maximum(vectors.mean(axis=1, dtype=np.float64), 1 / _LARGEST)
    return np.asarray(np.rint(_SCALES_AN_OCTAVE * np.log2(2 * means)))
