"""The cosine distance, with a lower bound from 4-bit codes. See docs/internals/search.md."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.jit import inline, kernel
from cbir_dist.metrics.base import Metric
from cbir_dist.metrics.lanes import (
    Lanes,
    above,
    array_at,
    int64,
    load,
    pair_products,
    prefetch,
    store,
    to_float,
    zeros,
)
from cbir_dist.metrics.scan import TILE, count_bits, kernels, summed

#: Row x is near step·(code - 8), for codes from 0 to 15.
_ZERO = 8
#: A query's integer levels have at most this L1 norm, so that its products fit in int16.
_LEVELS = (2**15 - 1) // _ZERO
#: The bytes of a row's step, squared norm and error.
_HEADER_BYTES = 12
#: Errors are stored this much too large and squared norms this much too small, to cover rounding.
_MARGIN = 2.0**-18
#: Codes hardly tell apart rows this near to their mean, as SigLIP's are. So such a block codes its
#: residuals from the mean, if it has enough rows to repay coding each query again.
_TIGHT, _LEAST_CENTRED = 0.8, 2048
#: Each query's levels in pairs; its step, squared norm, error and `_ZERO` offset; and scratch
#: space for a tile's codes and for one query's levels.
Probes = tuple[Array, Floats, Array, Array]
_NO_SCRATCH = np.empty(0, np.uint8)


@inline
def squared_difference(a: Lanes, b: Lanes, _: Any) -> Lanes:
    return (a - b) * (a - b)


squared_distance = summed(squared_difference)


@inline
def distance(a: Floats, b: Floats, _: Any, cutoff: Any) -> Any:
    return squared_distance(a, b, 0, len(a), 0) * np.float32(0.5)


@inline
def _packed(data: Array, group: int) -> tuple[Lanes, Lanes]:
    """Four columns of a stored tile, with a byte for each code."""
    start = (_HEADER_BYTES // 2 + group) * TILE
    prefetch(data, len(data) + 2 * start)  # the same place in the next tile
    prefetch(data, len(data) + 2 * start + 64)
    nibbles = load(data, start, np.uint16, TILE)
    return nibbles & 0x0F0F, nibbles >> 4 & 0x0F0F


@inline
def _unpacked(scratch: Array, group: int) -> tuple[Lanes, Lanes]:
    start = 2 * group * TILE
    return load(scratch, start, np.uint16, TILE), load(scratch, start + TILE, np.uint16, TILE)


@inline
def _unpack(data: Array, scratch: Array) -> None:
    for group in range(len(scratch) // (4 * TILE)):
        low, high = _packed(data, group)
        store(scratch, 2 * group * TILE, low)
        store(scratch, (2 * group + 1) * TILE, high)


def _products_with(columns: Callable[..., Any]) -> Callable[..., Lanes]:
    def products(tile: Array, factors: Array) -> Lanes:
        # Two sums, so that an addition need not wait for the one before it.
        lows, highs = zeros(np.int16, TILE), zeros(np.int16, TILE)
        for group in range(len(factors)):
            low, high = columns(tile, group)
            lows = lows + pair_products(low, factors[group, 0])
            highs = highs + pair_products(high, factors[group, 1])
        return lows + highs

    return inline(products)


_packed_products, _unpacked_products = _products_with(_packed), _products_with(_unpacked)


@inline
def shortlist(
    probes: Any, query: int, codes: Array, tile: int, is_new: bool, rows: int, radius: float
) -> int:
    """|q - x| ≥ |q' - x'| - |q - q'| - |x - x'|, where q' and x' are the rounded vectors."""
    if count_bits(rows) <= 4:  # their floats are fewer bytes than the tile's codes
        return rows
    squares = rounded_squares(probes, query, codes[tile], is_new)
    return rows & ~beyond(probes, query, codes[tile], squares, radius)


@inline
def rounded_squares(probes: Probes, query: int, tile: Array, is_new: bool) -> Lanes:
    """|q' - x'|² for each row of a tile, or a hair less."""
    factors, header, scratch = probes[0][query], probes[1][query], probes[2]
    step, square, offset = header[0], header[1], header[3]
    if is_new:
        _unpack(tile, scratch)
    if is_new or not len(scratch):
        for line in range(0, _HEADER_BYTES * TILE, 64):
            prefetch(tile, len(tile) + line)
    sums = _unpacked_products(scratch, factors) if len(scratch) else _packed_products(tile, factors)
    steps, squares = load(tile, 0, np.float32, TILE), load(tile, TILE, np.float32, TILE)
    return squares + square - to_float(sums - np.int64(offset)) * steps * (2 * step)


@inline
def beyond(probes: Probes, query: int, tile: Array, squares: Lanes, radius: float) -> int:
    """A bit for each row of a tile whose `rounded_squares` prove it to be outside the radius."""
    radii = load(tile, 2 * TILE, np.float32, TILE) + (
        np.sqrt(2 * radius) + query_error(probes, query)
    )
    return int(above(squares, radii * radii))


@inline
def query_error(probes: Probes, query: int) -> float:
    """|q - q'|: how far rounding has moved a query."""
    return float(probes[1][query, 2])


@kernel(allocates=False, fastmath={"reassoc", "nnan", "nsz"})
def code_query(probes: Probes, query: int, vector: Floats, centre: int) -> None:
    """Round a query, less the vector at the address `centre`, to multiples of a step."""
    factors, header = probes[0][query], probes[1][query]
    # Without a centre, zero times the query stands in for one.
    origin = array_at(centre if centre else int64(vector.ctypes.data), np.float32, (len(vector),))
    weight, largest, size = 1.0 if centre else 0.0, np.int32(0), 0.0
    for i in range(len(vector)):
        value = abs(vector[i] - weight * origin[i])
        size += value
        largest = np.int32(max(largest, np.float32(value).view(np.int32)))  # bits sort as floats
    # Rounding adds at most 0.5 to a level, and at most doubles it.
    budget = max(_LEVELS - 2 * len(factors), _LEVELS // 2) - 1
    step = np.float32(max(float(np.int32(largest).view(np.float32)) / 127, size / budget, 1e-30))
    levels = probes[3]
    inverse, square, error, total = 1.0 / step, 0.0, 0.0, 0.0
    for i in range(len(vector)):
        value = vector[i] - weight * origin[i]
        level = np.rint(value * inverse)
        levels[i] = np.int32(level)
        total += level
        square += (level * step) ** 2
        error += (value - level * step) ** 2
    pairs = array_at(levels.ctypes.data, np.uint16, (len(factors), 2))
    for group in range(len(factors)):
        factors[group, 0], factors[group, 1] = pairs[group, 0] * 0x10001, pairs[group, 1] * 0x10001
    header[0], header[1] = step, square * (1 - _MARGIN)
    header[2], header[3] = np.sqrt(error) * (1 + _MARGIN), _ZERO * total


@inline
def _code_query(probes: Probes, query: int, vector: Floats, centre: int) -> None:
    code_query(probes, query, vector, centre)


@dataclass(frozen=True)
class Cosine(Metric):
    """``1 - cos``, as half the squared difference of unit vectors, so that a copy is at 0."""

    name: ClassVar[str] = "cosine"
    _kernels = kernels(distance, shortlist, _code_query)

    def canonical(self, vectors: Floats) -> Floats:
        """Unit vectors. A zero vector stays zero, and is at 0.5 from every other."""
        unit = np.array(vectors, np.float32, order="C")
        _normalise(unit)
        return unit

    def codes_shape(self, rows: int, columns: int) -> tuple[int, int]:
        return -(-rows // TILE), TILE * (_HEADER_BYTES + 2 * -(-columns // 4))

    def _centre(self, vectors: Floats) -> Floats | None:
        if len(vectors) < _LEAST_CENTRED:
            return None
        centre: Floats = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        return centre if np.square(vectors - centre).sum(axis=1).mean() < _TIGHT**2 else None

    def _encode(self, vectors: Floats) -> Array:
        """Per tile: 64 steps, squared norms and errors, then 64 words for each 4 columns."""
        vectors = _padded(vectors)
        # Clipping a few large values gives finer steps to the rest; try how much pays.
        largest = np.abs(vectors).max(axis=1).astype(np.float32)
        tries = largest / np.array([[7], [9], [11], [14]], np.float32)
        levels, header = _quantised(vectors, tries)
        tiles = len(vectors) // TILE
        header = header.reshape(3, tiles, TILE).swapaxes(0, 1)
        nibbles = (levels + _ZERO).view(np.uint8).reshape(tiles, TILE, -1, 4)
        pairs = nibbles.view(np.uint16)
        words = (pairs[..., 0] | pairs[..., 1] << 4).swapaxes(1, 2)
        parts = (np.ascontiguousarray(part).reshape(tiles, -1) for part in (header, words))
        return np.hstack([part.view(np.uint8) for part in parts])

    def _probes(self, queries: Floats) -> Probes:
        # A batch unpacks each tile once. A single query is faster on the packed codes.
        return empty_probes(len(queries), queries.shape[1], unpack=len(queries) > 1)


def empty_probes(count: int, columns: int, unpack: bool) -> Probes:
    groups = -(-columns // 4)
    factors, headers = np.empty((count, groups, 2), np.uint32), np.empty((count, 4), np.float32)
    scratch = _aligned_bytes(4 * TILE * groups) if unpack else _NO_SCRATCH
    return factors, headers, scratch, np.zeros(4 * groups, np.int8)


def _aligned_bytes(count: int) -> Array:
    """From the start of a cache line, so that no load straddles two."""
    spare = np.empty(count + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:count]


def _padded(vectors: Floats) -> Floats:
    """With zeros up to a multiple of `TILE` rows and of 4 columns."""
    count, columns = vectors.shape
    padded = np.zeros((count + -count % TILE, columns + -columns % 4), vectors.dtype)
    padded[:count, :columns] = vectors
    return padded


@kernel
def _normalise(vectors: Floats) -> None:
    for row in range(len(vectors)):
        vector, square = vectors[row], 0.0
        for value in vector:  # in one order, whatever the shape and the CPU
            square += np.float64(value) * np.float64(value)
        norm = np.sqrt(square)
        # A vector that is already unit keeps its bits, so a stored one is at 0 from itself.
        if norm != 0 and not abs(norm - 1) < 2.0**-23:
            for i in range(len(vector)):
                vector[i] = np.float64(vector[i]) / norm


@inline
def _level(value: Any, step: Any) -> Any:
    level = np.rint(value / (step if step > 0 else np.float32(1)))
    return min(max(level, np.float32(-_ZERO)), np.float32(_ZERO - 1))


@kernel(fastmath={"reassoc"})
def _quantised(vectors: Floats, tries: Floats) -> tuple[Array, Floats]:
    """Round each vector to multiples of a step, the best in its column of `tries`.

    Gives the levels, and three rows: the steps, the rounded vectors' squared norms, and the errors.
    """
    levels, header = np.empty(vectors.shape, np.int8), np.empty((3, len(vectors)), np.float32)
    for row in range(len(vectors)):
        vector, best, least = vectors[row], tries[0, row], np.inf
        for step in tries[:, row]:
            loss = np.float32(0)
            for i in range(len(vector)):
                miss = np.float32(vector[i] - _level(vector[i], step) * step)
                loss += miss * miss
            if loss < least:
                best, least = step, float(loss)
        square, error, codes = 0.0, 0.0, levels[row]
        for i in range(len(vector)):
            level = _level(vector[i], best)
            rounded = np.float64(level) * np.float64(best)
            codes[i] = np.int32(level)
            square += rounded * rounded
            error += (vector[i] - rounded) * (vector[i] - rounded)
        header[0, row], header[1, row] = best, square * (1 - _MARGIN)
        header[2, row] = np.sqrt(error) * (1 + _MARGIN)
    return levels, header
