"""The `fusion` kernels' work, in plain NumPy and float64."""

import numpy as np
from scipy.ndimage import correlate

LUMA, RED_GREEN, YELLOW_BLUE = (0.299, 0.587, 0.114), (1, -1, 0), (0.5, 0.5, -1)


def cell_means(plane, side):
    return plane.reshape(len(plane) // side, side, -1, side).mean(axis=(1, 3))


def inner_energies(plane, side, filters):
    return [
        cell_means(abs(correlate(plane, np.reshape(taps, (3, 3))).clip(low, high)), side)[
            1:-1, 1:-1
        ]
        for *taps, low, high in filters.astype(float)
    ]


def root(values):
    return np.sqrt(np.maximum(values, 0))


def cell_channels(full, half, banks):
    halves = [half @ np.array(mixture, float) for mixture in (LUMA, RED_GREEN, YELLOW_BLUE)]
    quarters = [cell_means(plane, 2) for plane in halves]
    planes = full @ np.array(LUMA), halves[0], quarters[0], halves[1], quarters[1], halves[2]
    energies = [
        energy
        for plane, side, bank in zip(planes, (4, 2, 1, 2, 1, 2), banks, strict=True)
        for energy in inner_energies(plane, side, bank)
    ]
    luma, red, yellow = (plane[1:-1, 1:-1] for plane in quarters)
    chroma, edge = np.hypot(red, yellow), root(energies[0] + energies[1])
    down, across = np.meshgrid(*[(2 * np.arange(n) + 1) / n - 1 for n in luma.shape], indexing="ij")
    channels = [
        *map(root, energies),
        root(luma) / 2,
        abs(luma - 128) / 30,
        root(50 - luma) / 2,
        luma.mean(axis=1, keepdims=True) / 40,
        red / 16,
        root(yellow) / 2,
        root(red - yellow / 2) / 2,
        root(np.minimum(-red, yellow - red / 2)) / 1.5,
        *np.array([5 * red, 4 * yellow, 4 * chroma]) / (luma + 20),
        np.minimum(chroma, 16) / 4,
        8 * edge / root(luma + 20),
        edge * root(chroma) / 8,
        2 * down,
        *3 * np.array([down**2, across**2, np.maximum(down**2, across**2)]),
    ]
    return np.reshape(np.broadcast_arrays(*channels), (len(channels), -1))


def statistics(channels):
    deviations = channels.std(axis=1)
    covariance = np.atleast_2d(np.cov(channels, bias=True))
    scaled = covariance / np.sqrt(np.outer(deviations + 0.03, deviations + 0.03))
    values, vectors = np.linalg.eigh(scaled)
    evened = (vectors * -(0.25 / (values + 0.25) + 2 / (values + 2))) @ vectors.T
    triangle = evened[np.triu_indices(len(channels))]
    return np.concatenate([channels.mean(axis=1), np.log(deviations + 0.1), triangle])
