"""Cutting away a plain border, so that a padded picture is described as the picture itself."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cbir_dist.arrays import Array, Pixels
from cbir_dist.jit import inline, kernel

#: How far a line may be from the border's colour, as a root mean square. JPEG rings near an edge.
TOLERANCE = 10
#: A frame round a product on white is two borders.
_MOST_BORDERS = 3
#: Less than this many pixels across is a speck or a line, and the border is the picture.
_LEAST_SIDE = 12


def trim_border(pixels: Pixels) -> Pixels:
    """A view without the bands of one colour that lie along two opposite sides, or all four."""
    pixels = np.require(pixels, requirements=["C", "W"])
    top, bottom, left, right = _content(pixels)
    return pixels[top:bottom, left:right]


@kernel
def _content(pixels: Pixels) -> tuple[int, int, int, int]:
    top, bottom, left, right = 0, pixels.shape[0], 0, pixels.shape[1]
    for _ in range(_MOST_BORDERS):
        above, below = _bands(pixels[top:bottom, left:right])
        top, bottom = top + above, bottom - below
        rows = pixels[top:bottom, left:right]
        height, width, _ = rows.shape
        down, across, step = rows.strides
        # Numba takes 3 s to compile `transpose`.
        before, after = _bands(as_strided(rows, (width, height, 3), (across, down, step)))
        left, right = left + before, right - after
        if above == before == 0:
            break
    return top, bottom, left, right


@inline
def _bands(lines: Array) -> tuple[int, int]:
    """How many lines at each end have the colour of the first; none unless both ends have some."""
    count, length, _ = lines.shape
    red = green = blue = 0
    for i in range(length):
        red, green, blue = red + lines[0, i, 0], green + lines[0, i, 1], blue + lines[0, i, 2]
    colour = red // length, green // length, blue // length
    first = last = 0
    while last < count and _is_plain(lines[count - 1 - last], colour):
        last += 1
    while last and first + last < count and _is_plain(lines[first], colour):
        first += 1
    return (first, last) if first and count - first - last >= _LEAST_SIDE else (0, 0)


@inline
def _is_plain(line: Array, colour: tuple[int, int, int]) -> bool:
    allowance = 3 * len(line) * TOLERANCE**2
    for i in range(len(line)):
        for channel in range(3):
            allowance -= (line[i, channel] - colour[channel]) ** 2
        if allowance < 0:
            return False
    return True
