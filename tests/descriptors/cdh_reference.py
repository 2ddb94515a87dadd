"""CDH-TxEo written straight from the paper's equations, with NumPy and scikit-image."""

import numpy as np
from skimage.color import rgb2hsv, rgb2lab
from skimage.filters import sobel_h, sobel_v

CLOCKWISE = [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)]


def reference_cdh(
    pixels,
    space="hsv",
    colour_levels="15x5x5",
    texture_levels=32,
    edge_texture_levels=36,
    orientation_levels=16,
    distance=1,
    wrap_hue=True,
    floor=0.1,
):
    """Eq. 11 for an RGB image at the size given, divided by its number of pixels."""
    levels = np.array(colour_levels.split("x"), int)
    points, colour = colour_points(pixels, space, levels, wrap_hue)
    patterns = binary_patterns(pixels)
    tp, tq = patterns * texture_levels // 256, patterns * edge_texture_levels // 256
    orientation = edge_orientations(points, orientation_levels)

    by_colour = floor * np.bincount(colour.ravel(), minlength=levels.prod())
    equations = [  # the histogram, the label that picks its bin, the label that must be equal
        (by_colour.astype(float), colour, tp),  # Eq. 7
        (np.zeros(texture_levels), tp, colour),  # Eq. 8
        (np.zeros(edge_texture_levels), tq, orientation),  # Eq. 9
        (np.zeros(orientation_levels), orientation, tq),  # Eq. 10
    ]
    for dy, dx in CLOCKWISE:
        here, there = overlap(dy * distance, dx * distance), overlap(-dy * distance, -dx * distance)
        difference = np.linalg.norm(points[here] - points[there], axis=-1)
        for histogram, label, condition in equations:
            weights = difference * (condition[here] == condition[there])
            histogram += np.bincount(label[here].ravel(), weights.ravel(), len(histogram))
    return np.concatenate([histogram for histogram, _, _ in equations]) / colour.size


def overlap(dy, dx):
    """The pixels that have a neighbour at this offset."""
    return tuple(slice(0, -step) if step > 0 else slice(-step, None) for step in (dy, dx))


def colour_points(pixels, space, levels, wrap_hue):
    if space == "lab":
        points = rgb2lab(pixels) / 100
        fractions = points / [1, 2.2, 2.2] + [0, 0.5001, 0.5001]
    else:
        points = rgb2hsv(pixels)
        fractions = points
        if wrap_hue:
            angle, radius = 2 * np.pi * points[..., 0], points[..., 1]
            points = np.dstack([radius * np.cos(angle), radius * np.sin(angle), points[..., 2]])
    # A value on the edge of a level belongs to the upper one, however it was rounded.
    steps = np.minimum((fractions * levels + 3e-4).astype(int), levels - 1)
    return points, (steps[..., 0] * levels[1] + steps[..., 1]) * levels[2] + steps[..., 2]


def binary_patterns(pixels):
    """The paper's square window. scikit-image's LBP interpolates on a circle instead."""
    grey = (pixels @ np.array([19595, 38470, 7471]) + 32768) >> 16
    height, width = grey.shape
    padded = np.pad(grey, 1, mode="edge")
    patterns = np.zeros_like(grey)
    for dy, dx in CLOCKWISE:
        patterns = 2 * patterns + (padded[1 + dy :, 1 + dx :][:height, :width] >= grey)
    return patterns


def edge_orientations(points, levels):
    planes = np.moveaxis(points, -1, 0)
    u = 4 * np.array([sobel_v(plane) for plane in planes])  # Eq. 1
    v = 4 * np.array([sobel_h(plane) for plane in planes])  # Eq. 2
    gxx, gyy, gxy = (u * u).sum(0), (v * v).sum(0), (u * v).sum(0)  # Eq. 3 to 5
    angle = np.arctan2(2 * gxy, gxx - gyy + 1e-10) / 2  # Eq. 6; 0 where nothing changes
    return np.floor(angle / np.pi * levels + 0.5).astype(int) % levels


def reference_canberra(query, rows):
    """Eq. 12 from one vector to each row, with 0/0 = 0."""
    scale = np.abs(query + query.mean()) + np.abs(rows + rows.mean(axis=1, keepdims=True))
    return (np.abs(query - rows) / np.where(scale > 0, scale, 1)).sum(axis=1)
