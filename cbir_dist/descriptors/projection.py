"""A linear map to few dimensions in which cosine ranks well, fitted to a collection without labels.

Images that are already nearest neighbours mostly show the same kind of thing, so the directions in
which they differ are noise. The map is partial whitening by those differences: discriminant
analysis with neighbours in the place of classes.
"""

import numpy as np

from cbir_dist.arrays import Array, Floats

#: Principal components in which neighbours are compared, for each dimension of the result.
_COMPONENTS = 3
_NEIGHBOURS = 5
#: How many images have their neighbours looked up, and how many at a time.
_PROBES, _PROBE_BLOCK = 4096, 256
#: Noise assumed in every direction, as a share of the mean: in a large collection, and the extra
#: for one image. A few images say little about noise, and whitening makes them all equally far.
_NOISE_FLOOR, _SMALL_NOISE_FLOOR = 0.1, 1000.0
#: How many images the typical spreads count for, and the share of them that always remains.
_PRIOR_IMAGES, _LEAST_SPREAD = 10, 0.3
_ANCHOR = 2000


def fit_projection(
    sample: Array, spreads: Array, weights: Array, dimensions: int
) -> tuple[Floats, Floats]:
    """The centre (d,) and the projection (d, dimensions) for an (n, d) sample, with n >= 1.

    `spreads` are the columns' standard deviations in a typical collection, and `weights` their
    importance. `dimensions` is at least 2 and at most d.
    """
    images, width = sample.shape
    mean = sample.mean(axis=0, dtype=np.float64)
    points = sample - mean
    variances = (np.einsum("ij,ij->j", points, points) + _PRIOR_IMAGES * spreads**2) / (
        images + _PRIOR_IMAGES
    )
    scales = weights / np.sqrt(variances + (_LEAST_SPREAD * spreads) ** 2)
    points *= scales

    variances, axes = _principal_axes(points, min(_COMPONENTS * dimensions, width - 1))
    directions = axes @ _discriminants(points @ axes, variances, dimensions - 1)
    # Spare dimensions look away from the sample, so that a query unlike it is far from all of it.
    spare = _directions_beside(axes, dimensions - directions.shape[1])
    # Rounding hides the low bits, which change with the number of BLAS threads.
    basis = np.hstack([_fix_signs(directions), _fix_signs(spare)]).round(5)
    # Seen from the mean itself, two near copies would be opposite and a lone image would have no
    # direction. So the centre steps aside, along the last spare dimension.
    centre = mean - np.sqrt(1 + _ANCHOR / images) * basis[:, -1] / scales
    return centre.astype(np.float32), (basis * scales[:, None]).astype(np.float32)


def _principal_axes(points: Array, most: int) -> tuple[Array, Array]:
    """Variances, largest first, and their axes as columns; none for a direction with no spread."""
    images, width = points.shape
    few = images < width  # the Gram matrix is then smaller, and has the same eigenvalues
    squares, vectors = np.linalg.eigh(points @ points.T if few else points.T @ points)
    kept = np.flatnonzero(squares > 1e-8 * images)[::-1][:most]
    axes = points.T @ vectors[:, kept] / np.sqrt(squares[kept]) if few else vectors[:, kept]
    return squares[kept] / images, axes


def _discriminants(points: Array, variances: Array, most: int) -> Array:
    """The directions in which the collection varies most against its noise, scaled by that noise."""
    if len(variances) == 0:
        return np.empty((0, 0))
    # The share of the total keeps the noise above zero where every image has exact copies.
    noise = _neighbour_covariance(points, variances, most) + 0.01 * np.diag(variances)
    levels, axes = np.linalg.eigh(noise)
    floor = (_NOISE_FLOOR + _SMALL_NOISE_FLOOR / len(points)) * levels.mean()
    whitening = axes / np.sqrt(1 + levels / floor)
    _, rotation = np.linalg.eigh((whitening.T * variances) @ whitening)
    directions: Array = whitening @ rotation[:, ::-1][:, :most]
    return directions


def _neighbour_covariance(points: Array, variances: Array, leading: int) -> Array:
    """Half the mean outer product of the differences between images and their nearest others."""
    units = points[:, :leading] / variances[:leading] ** 0.25
    units /= np.maximum(np.linalg.norm(units, axis=1, keepdims=True), 1e-12)
    probes, neighbours = min(len(points), _PROBES), min(len(points) - 1, _NEIGHBOURS)
    total = np.zeros((len(variances), len(variances)))
    for start in range(0, probes, _PROBE_BLOCK):
        rows = np.arange(start, min(start + _PROBE_BLOCK, probes))
        similarities, nearest = units[rows] @ units.T, rows
        for _ in range(neighbours):
            similarities[rows - start, nearest] = -np.inf
            nearest = similarities.argmax(axis=1)
            differences = points[rows] - points[nearest]
            total += differences.T @ differences
    return total / (2 * probes * neighbours)


def _directions_beside(axes: Array, count: int) -> Array:
    """`count` orthonormal directions at right angles to `axes`, each a mixture of every column."""
    mixtures = np.random.default_rng(0).standard_normal((len(axes), count))
    directions: Array = np.linalg.qr(mixtures - axes @ (axes.T @ mixtures)).Q
    return directions


def _fix_signs(directions: Array) -> Array:
    largest = directions[np.abs(directions).argmax(axis=0), np.arange(directions.shape[1])]
    signed: Array = directions * np.sign(largest)
    return signed
