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
from typing import NamedTuple

import numpy as np

from cbir_dist.analysis.duplicates.signature_keys import ALIKE, KEY_BYTES, ORIGINS, SIGNS
from cbir_dist.arrays import Array
from cbir_dist.jit import kernel

ROUNDS = 64
SLOTS = 5
#: Each key is compared with so many of the next in sorted order.
_WINDOW = 24
_BITS = 48
_SIMILAR = int(0.8 * ALIKE)
_CLOSE = int(0.88 * ALIKE)
_LOW_HALF = 2**32 - 1
_ROWS_AT_ONCE = 2048


class Keyed(NamedTuple):
    """Some distinct contents: their keys, their rows, and their candidates so far."""

    keys: Array
    #: The numbers by which `table` refers to contents.
    numbers: Array
    rows: Array
    table: Array

    @classmethod
    def of(cls, keys: Array, numbers: Array, rows: Array) -> "Keyed":
        table = np.zeros((len(keys), SLOTS), np.int64)
        return cls(keys, numbers.astype(np.uint32), rows.astype(np.uint32), table)


def search(contents: Keyed, rounds: Iterable[int]) -> Array:
    """Their table, with the candidates that these rounds find among them."""
    table, turned = contents.table.copy(), np.empty_like(contents.keys)
    position_bits = len(table).bit_length()
    for round_ in rounds:
        entries = _hashed(contents.keys, round_, position_bits, turned)
        entries.sort()
        order = (entries & np.uint64(2**position_bits - 1)).view(np.int64)
        _compare_neighbours(turned, order, contents.numbers[order].astype(np.int64), table)
    return table


def places(contents: Keyed, round_: int) -> Array:
    """Each content's sort key in a round: its hash, then its number to break ties."""
    hashes = _hashed(contents.keys, round_, 32, np.empty_like(contents.keys))
    return np.asarray(hashes >> 32 << 32 | contents.numbers)


def merge(tables: list[Array]) -> Array:
    merged = tables[0].copy()
    for table in tables[1:]:
        _merge_into(merged, table.copy())
    return merged


def entries_of(table: Array) -> tuple[Array, Array]:
    """For each candidate in a table, the row that has it and its own number."""
    row, slot = np.nonzero(table)
    return row, (_LOW_HALF - (table[row, slot] & _LOW_HALF)).astype(np.uint32)


def _hashed(keys: Array, round_: int, position_bits: int, turned: Array) -> Array:
    """A uint64 for each key: its hash, then its position. Fills `turned` with the turned keys."""
    # Unlike NumPy's generators, a hash gives the same planes in every release.
    noise = hashlib.shake_128(f"round {round_}".encode()).digest((_BITS + 1) * KEY_BYTES)
    planes = np.frombuffer(noise, np.int8).reshape(-1, KEY_BYTES).T + np.float32(0.5)
    # A key's standard orientation is the one that scores highest against the first plane.
    compass = np.zeros((KEY_BYTES, len(SIGNS)), np.float32)
    np.put_along_axis(compass, ORIGINS.T, SIGNS.T * planes[:, :1], axis=0)
    entries = np.empty(len(keys), np.uint64)
    # Reused, as under a Dask nanny each new array this large gets new pages from the system.
    buffers = [np.empty((_ROWS_AT_ONCE, width), np.float32) for width in (KEY_BYTES, _BITS)]
    for start in range(0, len(keys), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        floats, sides = (buffer[: len(keys) - start] for buffer in buffers)
        floats[:] = keys[rows]
        _turn(keys[rows], (floats @ compass).argmax(axis=1), turned[rows])
        floats[:] = turned[rows]
        _pack(np.matmul(floats, planes[:, 1:], out=sides), start, position_bits, entries[rows])
    return entries


@kernel
def _turn(keys: Array, orientations: Array, turned: Array) -> None:
    for row in range(len(keys)):
        key, origins, signs = keys[row], ORIGINS[orientations[row]], SIGNS[orientations[row]]
        for i in range(KEY_BYTES):
            turned[row, i] = signs[i] * key[origins[i]]


@kernel
def _pack(sides: Array, first: int, position_bits: int, entries: Array) -> None:
    for row in range(len(sides)):
        code = np.uint64(0)
        for bit in range(_BITS):
            code |= np.uint64(sides[row, bit] > 0) << np.uint64(63 - bit)
        shift = np.uint64(position_bits)
        entries[row] = code >> shift << shift | np.uint64(first + row)


@kernel
def _compare_neighbours(keys: Array, order: Array, numbers: Array, table: Array) -> None:
    """`numbers` are in sorted order already."""
    run = np.empty((_ROWS_AT_ONCE + _WINDOW, KEY_BYTES), np.float32)
    for start in range(0, len(order), _ROWS_AT_ONCE):
        rows, names = order[start : start + len(run)], numbers[start : start + len(run)]
        for i in range(len(rows)):
            key = keys[rows[i]]
            for j in range(KEY_BYTES):
                run[i, j] = key[j]
        for i in range(min(len(rows), _ROWS_AT_ONCE)):
            for j in range(i + 1, min(i + _WINDOW + 1, len(rows))):
                score = _similarity(run, i, j)
                if score >= _SIMILAR:
                    _offer(table, rows[i], score << 32 | _LOW_HALF - names[j])
                    _offer(table, rows[j], score << 32 | _LOW_HALF - names[i])


@kernel(fastmath=True)
def _similarity(keys: Array, first: int, second: int) -> int:
    total = np.float32(0)  # whole numbers, so exact in any order
    for i in range(KEY_BYTES):
        total += keys[np.uint64(first), i] * keys[np.uint64(second), i]
    return int(total)


@kernel
def _offer(table: Array, row: int, entry: int) -> None:
    """Insert an entry into a row's top-k slots, where each content appears once at most."""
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
