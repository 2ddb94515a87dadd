"""Each pixel as a point in colour space, with its colour level C and its grey value.

Every array here has one entry per pixel, in a flat run, so that the loops compile to SIMD.
"""

import numpy as np
from numpy import float32, int32, uint64

from cbir_dist.arrays import Array, Floats, Pixels
from cbir_dist.jit import kernel

# Hue, saturation and value are fractions with a denominator of at most 1530. This is smaller
# than their steps, and lifts one that lies on the edge of a level clear of float32's rounding.
_NUDGE = float32(3e-4)
_SRGB = np.arange(256) / 255
_LINEAR = np.where(_SRGB > 0.04045, ((_SRGB + 0.055) / 1.055) ** 2.4, _SRGB / 12.92).astype(float32)
# Linear sRGB to CIE XYZ, each relative to the D65 white.
_TO_XYZ = np.divide(
    [
        [0.412453, 0.357580, 0.180423],
        [0.212671, 0.715160, 0.072169],
        [0.019334, 0.119193, 0.950227],
    ],
    [[0.95047], [1.0], [1.08883]],
).astype(float32)


@kernel
def padded_planes(pixels: Pixels, margin: int) -> Array:
    """The red, green and blue planes, shape (3, n), with their edges repeated outwards."""
    height, width, _ = pixels.shape
    stride, source = width + 2 * margin, pixels.reshape(-1)
    rgb = np.empty((3, (height + 2 * margin) * stride), np.uint8)
    for y in range(height + 2 * margin):
        row = uint64(min(max(y - margin, 0), height - 1) * width)
        start = uint64(y * stride + margin)
        for x in range(uint64(width)):
            for channel in range(3):
                rgb[channel, start + x] = source[uint64(3) * (row + x) + uint64(channel)]
        first, last = y * stride + margin, y * stride + margin + width - 1
        for x in range(1, margin + 1):
            for channel in range(3):
                rgb[channel, first - x] = rgb[channel, first]
                rgb[channel, last + x] = rgb[channel, last]
    return rgb


@kernel
def grey_values(rgb: Array) -> Array:
    """ITU-R BT.601 luma, rounded as Pillow rounds it."""
    grey = np.empty(rgb.shape[1], np.uint8)
    for i in range(len(grey)):
        grey[i] = int32(19595 * rgb[0, i] + 38470 * rgb[1, i] + 7471 * rgb[2, i] + 32768) >> 16
    return grey


@kernel
def hsv_points(rgb: Array, levels: tuple[int, int, int], points: Floats, colour: Array) -> None:
    """H, S and V from 0 to 1, and the colour level."""
    hues, saturations, values = float32(levels[0]), float32(levels[1]), float32(levels[2])
    hue, saturation, value = points[0], points[1], points[2]
    for i in range(len(colour)):
        red, green, blue = float32(rgb[0, i]), float32(rgb[1, i]), float32(rgb[2, i])
        high = max(red, green, blue)
        spread = high - min(red, green, blue)
        sixths = float32(4) * spread + red - green
        sixths = float32(2) * spread + blue - red if green == high else sixths
        sixths = green - blue if red == high else sixths
        sixths = sixths + float32(6) * spread if sixths < float32(0) else sixths
        h = sixths / max(float32(6) * spread, float32(1))
        s = spread / max(high, float32(1))
        v = high * float32(1 / 255)
        hue[i], saturation[i], value[i] = h, s, v
        level = _level(h, hues) * saturations + _level(s, saturations)
        colour[i] = int32(level * values + _level(v, values))


@kernel
def _level(fraction: float32, levels: float32) -> float32:
    level: float32 = np.floor(min(fraction * levels + _NUDGE, levels - float32(1)))
    return level


@kernel
def wrap_hue(points: Floats) -> None:
    """Turn (H, S, V) into the cylinder's (S cos H, S sin H, V), where 1° is next to 359°."""
    first, second = points[0], points[1]
    for i in range(len(first)):
        # Taylor series of half of the angle from cyan: calls to sin and cos would not vectorise.
        x = (first[i] - float32(0.5)) * float32(np.pi)
        xx = x * x
        sine = float32(1 / 362880) - xx * float32(1 / 39916800)
        sine = float32(1 / 120) - xx * (float32(1 / 5040) - xx * sine)
        sine = x * (float32(1) - xx * (float32(1 / 6) - xx * sine))
        cosine = float32(1 / 40320) - xx * float32(1 / 3693000)  # also stands for the next term
        cosine = float32(1 / 24) - xx * (float32(1 / 720) - xx * cosine)
        cosine = float32(1) - xx * (float32(1 / 2) - xx * cosine)
        radius = second[i]
        first[i] = radius * (sine * sine - cosine * cosine)
        second[i] = radius * float32(-2) * sine * cosine


@kernel
def lab_points(rgb: Array, levels: tuple[int, int, int], points: Floats, colour: Array) -> None:
    """L*, a* and b* in hundreds, and the colour level. Levels cut a* and b* from -110 to 110."""
    l_levels, a_levels, b_levels = float32(levels[0]), float32(levels[1]), float32(levels[2])
    first, second, third = points[0], points[1], points[2]
    for channel in range(3):
        for i in range(len(colour)):
            points[channel, i] = _LINEAR[rgb[channel, i]]
    for i in range(len(colour)):
        red, green, blue = first[i], second[i], third[i]
        first[i] = _TO_XYZ[0, 0] * red + _TO_XYZ[0, 1] * green + _TO_XYZ[0, 2] * blue
        second[i] = _TO_XYZ[1, 0] * red + _TO_XYZ[1, 1] * green + _TO_XYZ[1, 2] * blue
        third[i] = _TO_XYZ[2, 0] * red + _TO_XYZ[2, 1] * green + _TO_XYZ[2, 2] * blue
    for channel in range(3):
        for i in range(len(colour)):
            points[channel, i] = _lab_curve(points[channel, i])
    # Greys lie a rounding error to either side of a* = b* = 0, which may be the edge of a level.
    middle, span = float32(0.5001), float32(2.2)
    for i in range(len(colour)):
        x, y, z = first[i], second[i], third[i]
        light = max(float32(1.16) * y - float32(0.16), float32(0))
        a, b = float32(5) * (x - y), float32(2) * (y - z)
        first[i], second[i], third[i] = light, a, b
        level = _level(light, l_levels) * a_levels + _level(middle + a / span, a_levels)
        colour[i] = int32(level * b_levels + _level(middle + b / span, b_levels))


@kernel(inline="always")
def _lab_curve(t: float32) -> float32:
    """The cube root, by Newton's method since `cbrt` would not vectorise; a line near black."""
    root: float32 = float32(0.15) + float32(0.87) * np.sqrt(t)
    for _ in range(3):
        root -= (root - t / (root * root)) * float32(1 / 3)
    return root if t > float32(0.008856) else float32(7.787) * t + float32(16 / 116)
