"""How far two signatures are from being copies, once turns, crops and brightening are undone.

The distance is the largest of three differences: in detail, in tone and in colour. It is 0 for
equal signatures, and depends on nothing but the two images.
"""

import math

import numpy as np

from cbir_dist.analysis.duplicates.alignment import (
    ORIENTATIONS,
    align,
    least_squares,
    oriented,
    window,
)
from cbir_dist.analysis.duplicates.signature_keys import ALIKE, similarities
from cbir_dist.arrays import Array, Floats
from cbir_dist.attributes.signature import CHROMA_BYTES, CHROMA_SIDE, LUMA_BYTES, LUMA_SIDE
from cbir_dist.jit import kernel

DEFAULT_THRESHOLD = 0.22
#: The distance of a change in tone or colour that an edit can only just explain.
_AT_LIMIT = 0.22
#: A squared luma slope below this is as likely to be compression noise as content.
_NOISE = 10.0
#: The side, in cells, of the patches over which detail is compared.
_PATCH = 5
#: A nearly symmetric image has several likely orientations; those this near the best are tried.
_RIVAL = 0.05 * ALIKE


@kernel
def distance(signatures: Array, keys: Array, first: int, second: int) -> float:
    """The distance between two rows; infinite when no alignment makes them alike."""
    first, second = min(first, second), max(first, second)  # so rounding is symmetric too
    scores = similarities(keys[first], keys[second])
    least, best = scores.max() - _RIVAL, math.inf
    for orientation in range(ORIENTATIONS):
        if scores[orientation] >= least:
            best = min(best, _when_oriented(signatures[first], signatures[second], orientation))
    return best


@kernel
def distances(signatures: Array, keys: Array, pairs: Array) -> Array:
    result = np.empty(len(pairs))
    for i in range(len(pairs)):
        result[i] = distance(signatures, keys, pairs[i, 0], pairs[i, 1])
    return result


@kernel
def detail_of(signatures: Array) -> Array:
    """About how many of each image's patches have detail. With under 1, it can match nothing."""
    result, no_insets = np.empty(len(signatures)), np.zeros(4)
    for row in range(len(signatures)):
        # `row & 0`, unlike the literal 0, needs no second compiled form of `oriented`.
        luma = window(oriented(signatures[row], LUMA_SIDE, row & 0), no_insets, 1.0)
        result[row] = _detailed_patches(_patch_slopes(luma.ravel()))
    return result


@kernel
def _detailed_patches(slopes: Floats) -> float:
    total = 0.0
    for slope in slopes.ravel():
        total += np.float64(slope) / (slope + _NOISE)
    return total


@kernel
def _when_oriented(first: Array, second: Array, orientation: int) -> float:
    upright = orientation & 0  # typed like `orientation`, so `oriented` compiles once
    a, b = oriented(first, LUMA_SIDE, upright), oriented(second, LUMA_SIDE, orientation)
    insets, alike = align(a, b)
    if not alike:
        return math.inf
    a, b = window(a, insets, 1.0), window(b, insets, -1.0)
    coarse_a = _coarse(a, first, upright, insets, 1.0)
    coarse_b = _coarse(b, second, orientation, insets, -1.0)
    clipped = _clipped(coarse_a, coarse_b)
    crop = max(abs(insets[0]), abs(insets[1]), abs(insets[2]), abs(insets[3]))
    colour = _colour_difference(coarse_a, coarse_b, clipped, crop)
    return max(_detail_difference(a.ravel(), b.ravel(), clipped), _AT_LIMIT * colour)


@kernel
def _clipped(a: Floats, b: Floats) -> Floats:
    """How many levels brightening may have lost in each cell, where a channel reached white."""
    sign = 1 if b[0].sum() > a[0].sum() else -1
    result, rise = np.empty((CHROMA_SIDE, CHROMA_SIDE), np.float32), 0.0
    for y in range(CHROMA_SIDE):
        for x in range(CHROMA_SIDE):
            rise = max(rise, sign * (b[0, y, x] - a[0, y, x]))
            light = b if sign > 0 else a
            blue, red = light[1, y, x], light[2, y, x]
            peak = light[0, y, x] + max(1.77 * blue, 1.4 * red, -0.34 * blue - 0.71 * red)
            # A cell is a mean, so its brightest pixels clip well before it reaches 255.
            result[y, x] = min(max((peak - 160) / 80, 0.0), 1.0)
    result *= np.float32(min(max(rise - 8, 0.0), 50.0))
    return result


@kernel
def _detail_difference(a: Floats, b: Floats, clipped: Floats) -> float:
    """The slope of what a tone curve and a blur cannot explain, as a share of the image's own.

    The share is taken patch by patch, so that a strong frame cannot hide what is inside it.
    Patches that brightening has clipped count for less.
    """
    side, cells = LUMA_SIDE, LUMA_BYTES
    mean, rest = np.empty(cells, np.float32), np.empty(cells, np.float32)
    terms = np.zeros((5, cells), np.float32)
    level = np.float32(0)
    for i in range(cells):
        mean[i], rest[i] = (a[i] + b[i]) / np.float32(2), b[i] - a[i]
        level += mean[i] / np.float32(cells)
    for i in range(cells):
        terms[0, i], terms[1, i], terms[2, i] = 1, mean[i] - level, (mean[i] - level) ** 2
    for y in range(1, side - 1):
        for i in range(y * side + 1, y * side + side - 1):
            terms[3, i] = mean[i - side] + mean[i + side] - mean[i] - mean[i]
            terms[4, i] = mean[i - 1] + mean[i + 1] - mean[i] - mean[i]
    weights = least_squares(terms, rest)
    for term in range(len(terms)):
        weight = np.float32(weights[term])
        for i in range(cells):
            rest[i] -= weight * terms[term, i]
    unexplained, own = _patch_slopes(rest), _patch_slopes(mean)
    share = evidence = 0.0
    for y in range(len(own)):
        for x in range(len(own)):
            lost = clipped[(2 * y + 3) * CHROMA_SIDE // side, (2 * x + 3) * CHROMA_SIDE // side]
            weight = 1 / ((own[y, x] + _NOISE) * (1 + (lost / 6) ** 2))
            share += weight * unexplained[y, x]
            evidence += weight * own[y, x]
    # If the shared part has no detail, that the two agree there is no evidence of a copy.
    return math.sqrt(share / evidence) if _detailed_patches(own) >= 1 else math.inf


@kernel
def _patch_slopes(cells: Floats) -> Floats:
    """The mean squared slope in each patch, with patches overlapping by about half."""
    side, across = LUMA_SIDE, (LUMA_SIDE - 1 - _PATCH) // 2 + 1
    slopes = np.empty(side * side - side, np.float32)
    for i in range(len(slopes)):
        slopes[i] = (cells[i + side] - cells[i]) ** 2 + (cells[i + 1] - cells[i]) ** 2
    result = np.empty((across, across), np.float32)
    for row in range(across):
        for column in range(across):
            total = np.float32(0)
            for y in range(_PATCH):
                for x in range(_PATCH):
                    total += slopes[np.uint64((2 * row + y) * side + 2 * column + x)]
            result[row, column] = total / np.float32(_PATCH**2)
    return result


@kernel
def _coarse(luma: Floats, signature: Array, orientation: int, insets: Array, sign: float) -> Floats:
    """Luma and the two chromas of the shared part, on the chroma grid, with grey at zero."""
    result = np.zeros((3, CHROMA_SIDE, CHROMA_SIDE), np.float32)
    step = LUMA_SIDE // CHROMA_SIDE
    for y in range(LUMA_SIDE):
        for x in range(LUMA_SIDE):
            result[0, y // step, x // step] += luma[y, x] / np.float32(step**2)
    for plane in range(2):
        cells = signature[LUMA_BYTES + plane * CHROMA_BYTES :]
        chroma = window(oriented(cells, CHROMA_SIDE, orientation), insets, sign)
        for y in range(CHROMA_SIDE):
            for x in range(CHROMA_SIDE):
                result[1 + plane, y, x] = chroma[y, x] - 128
    return result


@kernel
def _colour_difference(a: Floats, b: Floats, clipped: Floats, crop: float) -> float:
    """The largest change of tone or colour in any cell, where 1 is the most an edit explains.

    Colour may move only as far as the edits seen in the luma would move it.
    """
    last = CHROMA_SIDE - 1
    worst = gain = 0.0
    for y in range(CHROMA_SIDE):
        for x in range(CHROMA_SIDE):
            change, level = abs(b[0, y, x] - a[0, y, x]), (a[0, y, x] + b[0, y, x]) / 2
            worst = max(worst, change / (30 + 0.18 * level))
            gain = max(gain, min(change / (level + 10), 0.35))
    for y in range(CHROMA_SIDE):
        for x in range(CHROMA_SIDE):
            blue, red = (a[1, y, x] + b[1, y, x]) / 2, (a[2, y, x] + b[2, y, x]) / 2
            strength = math.sqrt(blue**2 + red**2)
            to_blue, to_red = b[1, y, x] - a[1, y, x], b[2, y, x] - a[2, y, x]
            saturation = (to_blue * blue + to_red * red) ** 2 / (strength**2 + 1e-6)
            hue = max(to_blue**2 + to_red**2 - saturation, 0.0)
            # A crop mixes in the neighbours, most of all at the rim, which has none outside.
            # Only a neighbour of another hue can shift the hue: a white backdrop cannot.
            contrast = hue_contrast = 0.0
            for near_y in range(max(y - 1, 0), min(y + 1, last) + 1):
                for near_x in range(max(x - 1, 0), min(x + 1, last) + 1):
                    near_blue = (a[1, near_y, near_x] + b[1, near_y, near_x]) / 2
                    near_red = (a[2, near_y, near_x] + b[2, near_y, near_x]) / 2
                    contrast = max(contrast, (near_blue - blue) ** 2 + (near_red - red) ** 2)
                    hue_contrast = max(hue_contrast, abs(near_blue * red - near_red * blue))
            mixing, outside = (24, 120) if y % last == 0 or x % last == 0 else (4, 0)
            noise = 3.5 + 0.05 * strength + crop * outside
            saturation_noise = noise + crop * mixing * math.sqrt(contrast)
            hue_noise = noise + crop * mixing * hue_contrast / (strength + 1e-3)
            # Brightening scales chroma, and shifts a hue by clipping one channel before the others.
            saturation /= (saturation_noise + 0.4 * clipped[y, x] + 1.2 * gain * strength) ** 2
            hue /= (hue_noise + 0.3 * clipped[y, x] + 0.5 * gain * strength) ** 2
            worst = max(worst, math.sqrt(saturation + hue))
    return worst
