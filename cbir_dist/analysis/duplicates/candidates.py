"""Candidate copies of each image, by locality-sensitive hashing with fixed work per image.

Each round turns every key to a standard orientation, hashes it with random hyperplanes (Charikar,
2002), sorts the hashes and compares each key with its neighbours in that order. A crowd of equal
images lengthens no comparison, as it would in a hash bucket.

Results are a table with a row per key and `SLOTS` columns. The last holds the lowest-numbered
close key, which connects sets of copies that outnumber the slots; the others hold the most similar
keys. An entry is a score in the high half and the inverted number in the low half, so greater is
better, 0 is empty, and tables merge to the same result in any order.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

from cbir_dist.analysis.duplicates.signature_keys import ALIKE, KEY_BYTES, ORIGINS, SIGNS
from cbir_dist.arrays import Array
from cbir_dist.jit import kernel

ROUNDS = 64
SLOTS = 5
_WINDOW = 24
_BITS = 48
_SIMILAR = int(0.8 * ALIKE)
_CLOSE = int(0.88 * ALIKE)
_LOW_HALF = 2**32 - 1
_ROWS_AT_ONCE = 2048


def search(keys: Array, rounds: Iterable[int]) -> Array:
    """The table of candidates that these rounds find."""
    table = np.zeros((len(keys), SLOTS), np.int64)
    turned, entries = np.empty_like(keys), np.empty(len(keys), np.uint64)
    number_bits = len(keys).bit_length()
    for round_ in rounds:
        # Unlike NumPy's generators, a hash gives the same planes in every release.
        noise = hashlib.shake_128(f"round {round_}".encode()).digest((_BITS + 1) * KEY_BYTES)
        planes = np.frombuffer(noise, np.int8).reshape(-1, KEY_BYTES).T + np.float32(0.5)
        compass = np.zeros((KEY_BYTES, len(SIGNS)), np.float32)
        np.put_along_axis(compass, ORIGINS.T, SIGNS.T * planes[:, :1], axis=0)
        for start in range(0, len(keys), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            _turn(keys[rows], (keys[rows] @ compass).argmax(axis=1), turned[rows])
            _pack(turned[rows] @ planes[:, 1:], start, number_bits, entries[rows])
        entries.sort()
        order = (entries & np.uint64(2**number_bits - 1)).view(np.int64)
        _compare_neighbours(turned, order, table)
    return table


def merge(tables: list[Array]) -> Array:
    merged = tables[0].copy()
    for table in tables[1:]:
        _merge_into(merged, table.copy())
    return merged


def pairs_in(table: Array) -> Array:
    """The distinct pairs, as (n, 2) with the lower number first."""
    one, slot = np.nonzero(table)
    other = _LOW_HALF - (table[one, slot] & _LOW_HALF)
    packed = np.unique(np.minimum(one, other) << 32 | np.maximum(one, other))
    return np.stack([packed >> 32, packed & _LOW_HALF], axis=1)


@kernel
def _turn(keys: Array, orientations: Array, turned: Array) -> None:
    for row in range(len(keys)):
        key, origins, signs = keys[row], ORIGINS[orientations[row]], SIGNS[orientations[row]]
        for i in range(KEY_BYTES):
            turned[row, i] = signs[i] * key[origins[i]]


@kernel
def _pack(sides: Array, first: int, number_bits: int, entries: Array) -> None:
    """One word per key that sorts by hash and ends with the key's number."""
    for row in range(len(sides)):
        code = np.uint64(0)
        for bit in range(_BITS):
            code |= np.uint64(sides[row, bit] > 0) << np.uint64(63 - bit)
        shift = np.uint64(number_bits)
        entries[row] = code >> shift << shift | np.uint64(first + row)


@kernel
def _compare_neighbours(keys: Array, order: Array, table: Array) -> None:
    run = np.empty((_ROWS_AT_ONCE + _WINDOW, KEY_BYTES), np.float32)
    for start in range(0, len(order), _ROWS_AT_ONCE):
        numbers = order[start : start + len(run)]
        for i in range(len(numbers)):
            key = keys[numbers[i]]
            for j in range(KEY_BYTES):
                run[i, j] = key[j]
        for i in range(min(len(numbers), _ROWS_AT_ONCE)):
            for j in range(i + 1, min(i + _WINDOW + 1, len(numbers))):
                score = _similarity(run, i, j)
                if score >= _SIMILAR:
                    _offer(table, numbers[i], score << 32 | _LOW_HALF - numbers[j])
                    _offer(table, numbers[j], score << 32 | _LOW_HALF - numbers[i])


@kernel(fastmath=True)
def _similarity(keys: Array, first: int, second: int) -> int:
    total = np.float32(0)  # whole numbers, so exact in any order
    for i in range(KEY_BYTES):
        total += keys[np.uint64(first), i] * keys[np.uint64(second), i]
    return int(total)


@kernel
def _offer(table: Array, row: int, entry: int) -> None:
    if entry >> 32 >= _CLOSE:
        table[row, SLOTS - 1] = max(table[row, SLOTS - 1], entry & _LOW_HALF)
    slot = SLOTS - 2
    if entry <= table[row, slot]:
        return
    for taken in range(SLOTS - 1):
        if (table[row, taken] ^ entry) & _LOW_HALF == 0:
            slot = taken
    if entry <= table[row, slot]:
        return
    while slot and table[row, slot - 1] < entry:
        table[row, slot] = table[row, slot - 1]
        slot -= 1
    table[row, slot] = entry


@kernel
def _merge_into(table: Array, other: Array) -> None:
    for row in range(len(table)):
        table[row, SLOTS - 1] = max(table[row, SLOTS - 1], other[row, SLOTS - 1])
        for slot in range(SLOTS - 1):
            _offer(table, row, other[row, slot])
