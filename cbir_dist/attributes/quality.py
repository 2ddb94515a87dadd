"""Measures of an image's focus and exposure, which `cbir audit` and filters use.

They come from a few evenly spaced rows of the decoded image, so they cost little whatever its
size. Each is from 0 to 1; docs/audit.md defines them.
"""

import math
from typing import Any

import numpy as np

from cbir_dist.arrays import Array, Floats, Pixels
from cbir_dist.jit import inline, kernel, warm_up

#: The version of the column. Raise it when an image starts to get other measures.
VERSION = "1"
MEASURES = (
    "sharpness",
    "contrast",
    "shadows",
    "highlights",
    "brightness",
    "clipped",
    "burnt",
    "flatness",
    "backdrop",
)
_ROWS, _COLUMNS = 24, 32
#: An edge is measured over this many steps. A step is one pixel, or more in a larger image than
#: four times `_AREA`, so that a descriptor that wants many pixels does not make all look soft.
_STEPS, _AREA = 4, 24_000
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
#: Diagonal steps are longer, which makes the same edge look sharper.
_DIAGONAL = 0.83
#: The levels from which a channel is clipped, or nearly so.
_CLIPPED, _NEARLY_CLIPPED = 254, 240
#: A greater change between neighbours is the outline of a shape, and not its detail.
_BOUNDARY = 128
#: An image with less contrast than this may be only noise, which means of blocks average out.
_FAINT, _BLOCK = 64, 8
#: If the sampled rows are darker than this, a lamp or a line of text may lie between them.
_DIM = 128


def quality(pixels: Pixels) -> Floats:
    """A float32 for each of `MEASURES`."""
    # Not a kernel, which would compile the code of these four a second time.
    image = pixels.reshape(-1), pixels.shape[0], pixels.shape[1]  # 1-D arrays from here on
    darkest, brightest, contrast = _extremes(*image)
    if brightest < _DIM:
        brightest = float(pixels.max())
    if contrast < _FAINT:
        contrast = _contrast_of_blocks(*image)
    levels = contrast / 255, darkest / 255, brightest / 255
    return np.array([_sharpness(*image), *levels, *_tones(*image, darkest, brightest)], np.float32)


@inline
def _place(number: int, count: int, length: int) -> int:
    """One of `count` positions that are spread from the first of `length` to the last."""
    return number * (length - 1) // (count - 1)


@kernel
def _sharpness(image: Array, height: int, width: int) -> float:
    """The share of an edge's height that its steepest step climbs, in the worst of 4 directions.

    It is 1 for a perfect edge and 1 / `_STEPS` for a ramp, whatever the contrast. Only each row's
    strongest edge counts, so a sharp subject on a soft or empty background is sharp.
    """
    step = max(int(math.sqrt(height * width / _AREA)), 1)
    reach = _STEPS * step
    # Luma, since most formats keep colour at half the resolution.
    band = np.empty((_STEPS + 1) * width, np.uint8)
    squares = np.full((len(_DIRECTIONS), 2), 1.0 * _ROWS)  # so a direction with no edge is sharp
    for number in range(_ROWS):
        top = _place(number, _ROWS, max(height - reach, 1))
        for row in range(_STEPS + 1):
            _to_luma(image, 3 * width * min(top + row * step, height - 1), band, row * width, width)
        for way, (down, across) in enumerate(_DIRECTIONS):
            start, length = reach * (across < 0), max(width - reach * abs(across), 0)
            steepest, highest = _strongest_edge(band, start, length, down * width + across * step)
            squares[way, 0] += steepest**2
            squares[way, 1] += highest**2
    worst = 1.0
    for way, (down, across) in enumerate(_DIRECTIONS):
        share = math.sqrt(squares[way, 0] / squares[way, 1])
        worst = min(worst, share * (_DIAGONAL if down and across else 1))
    # Resizing leaves a small image a little soft, and a large one's blur is less of its width.
    ratio = height * width / (step**2 * _AREA)
    return min(worst * min(max(ratio, 1 / ratio) ** 0.125, 1.25), 1.0)


@inline
def _to_luma(image: Array, start: int, band: Array, place: int, width: int) -> None:
    for x in range(np.uint64(width)):
        red, green, blue = _pixel(image, np.uint64(start) + np.uint64(3) * np.uint64(x))
        band[np.uint64(place) + np.uint64(x)] = np.uint16(77 * red + 150 * green + 29 * blue) >> 8


@inline
def _strongest_edge(image: Array, start: int, length: int, stride: int) -> tuple[float, float]:
    """Among runs of `_STEPS` steps from each of some bytes, the greatest step and range.

    Bytes and unsigned indices throughout, or this would not compile to SIMD.
    """
    steepest = highest = np.uint8(0)
    for i in range(np.uint64(length)):
        low = high = last = image[np.uint64(start) + np.uint64(i)]
        for step in range(1, _STEPS + 1):
            value = image[np.uint64(start + step * stride) + np.uint64(i)]
            steepest = max(steepest, np.uint8(max(value, last) - min(value, last)))
            low, high, last = min(low, value), max(high, value), value
        highest = max(highest, np.uint8(high - low))
    return float(steepest), float(highest)


@kernel
def _extremes(image: Array, height: int, width: int) -> tuple[float, float, float]:
    """The least and the greatest level, and the greatest range of one channel."""
    length = np.uint64(3 * width)
    lows, highs = image[: 3 * width].copy(), image[: 3 * width].copy()
    for number in range(1, 2 * _ROWS):
        start = np.uint64(_place(number, 2 * _ROWS, height)) * length
        for i in range(length):
            lows[i] = min(lows[i], image[start + i])
            highs[i] = max(highs[i], image[start + i])
    darkest, brightest, contrast = 255.0, 0.0, 0.0
    for channel in range(3):
        low, high = 255.0, 0.0
        for x in range(width):
            low, high = min(low, lows[3 * x + channel]), max(high, highs[3 * x + channel])
        darkest, brightest = min(darkest, low), max(brightest, high)
        contrast = max(contrast, high - low)
    return darkest, brightest, contrast


@kernel
def _contrast_of_blocks(image: Array, height: int, width: int) -> float:
    """The greatest range of one channel over the means of blocks. It reads every row."""
    side = min(max(min(height, width) // 4, 1), _BLOCK)
    contrast = 0.0
    for channel in range(3):
        low, high = np.inf, 0.0
        for top in range(0, height - side + 1, side):
            for left in range(0, width - side + 1, side):
                total = 0
                for y in range(top, top + side):
                    for x in range(left, left + side):
                        total += image[np.uint64(3 * (y * width + x) + channel)]
                low, high = min(low, total), max(high, total)
        contrast = max(contrast, (high - low) / side**2)
    return contrast


@kernel
def _tones(
    image: Array, height: int, width: int, darkest: float, brightest: float
) -> tuple[float, ...]:
    """Brightness, clipped, burnt, flatness and backdrop, from a grid of pixels.

    What is flat or part of a backdrop is judged by the image's own range, so that a washed-out
    photograph does not pass for a drawing or a page.
    """
    span = int(brightest - darkest)
    total = clipped = burnt = flat = backdrop = 0
    detail = 8  # so that a handful of pixels cannot make a large share
    for row in range(_ROWS):
        y = _place(row, _ROWS, height)
        beside = y + 2 if y + 2 < height else max(y - 2, 0)
        for column in range(_COLUMNS):
            x = _place(column, _COLUMNS, width)
            here = 3 * (y * width + x)
            near = 3 * (beside * width + (x + 2 if x + 2 < width else max(x - 2, 0)))
            red, green, blue = _pixel(image, here)
            red_near, green_near, blue_near = _pixel(image, near)
            change = max(abs(red - red_near), abs(green - green_near), abs(blue - blue_near))
            least, most = min(red, green, blue), max(red, green, blue)
            total += 77 * red + 150 * green + 29 * blue
            clipped += most >= _CLIPPED
            detail += 8 * change > span
            both_clip = min(most, max(red_near, green_near, blue_near)) >= _NEARLY_CLIPPED
            burnt += both_clip & (8 * change > span) & (change < _BOUNDARY)
            flat += 64 * change <= span
            is_rim = (row == 0) | (row == _ROWS - 1) | (column == 0) | (column == _COLUMNS - 1)
            backdrop += is_rim & (least >= brightest - 0.15 * span)
    count, rim = _ROWS * _COLUMNS, 2 * (_ROWS + _COLUMNS) - 4
    return (
        total / (count * 255 * 256),
        clipped / count,
        burnt / detail,
        flat / count,
        backdrop / rim,
    )


@inline
def _pixel(image: Array, start: Any) -> tuple[Any, Any, Any]:
    at, one = np.uint64(start), np.uint64(1)
    return np.int64(image[at]), np.int64(image[at + one]), np.int64(image[at + one + one])


warm_up(lambda: quality(np.zeros((8, 8, 3), np.uint8)))
