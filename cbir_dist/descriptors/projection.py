"""A linear map to few dimensions in which cosine ranks well, fitted to a collection without labels.

Images that are already nearest neighbours mostly show the same kind of thing, so the directions in
which they differ are noise. The map is partial whitening by those differences: discriminant
analysis with neighbours in the place of classes.
"""

import numpy as np

from cbir_dist.arrays import Array, Floats

#: Principal components in which neighbours are compared, for each dimension of the result.
_COMPONENTS = 5
_NEIGHBOURS = 5
_BLOCK_ROWS = 256
#: Noise assumed in every direction, as a share of the mean: in a large collection, and the extra
#: for one image. A few images say little about noise, and whitening makes them all equally far.
_NOISE_FLOOR, _SMALL_NOISE_FLOOR = 0.1, 60.0
#: How many images the typical spreads count for, and the share of them that always remains.
_PRIOR_IMAGES, _LEAST_SPREAD = 10, 0.3
#: The square of the centre's distance from a lone image; about that between two unrelated ones.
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
    basis = np.hstack([_fix_signs(directions), _fix_signs(spare)]).round(5) + 0.0  # no -0.0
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
    """The directions in which the collection varies most against its noise, scaled by it."""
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
    nearest = _nearest_others(units, min(len(points) - 1, _NEIGHBOURS))
    # The sum of (x - y)(x - y)' over all pairs, multiplied out so that it is one product.
    pairs = nearest.shape[0] + np.bincount(nearest.ravel(), minlength=len(points))
    partners = points * pairs[:, None]
    for rows in nearest:
        partners -= 2 * points[rows]
    total = points.T @ partners
    covariance: Array = (total + total.T) / (4 * nearest.size)
    return covariance


def _nearest_others(units: Array, count: int) -> Array:
    """For n unit vectors, the rows of each one's nearest others, shape (count, n)."""
    # Products of whole numbers this small are exact in float32, in whatever order BLAS adds them.
    codes = np.round(units * 4000).astype(np.float32)
    nearest = np.empty((count, len(codes)), np.intp)
    for start in range(0, len(codes), _BLOCK_ROWS):
        rows = np.arange(start, min(start + _BLOCK_ROWS, len(codes)))
        similarities, taken = codes[rows] @ codes.T, rows
        for rank in range(count):
            similarities[rows - start, taken] = -np.inf
            taken = nearest[rank, rows] = similarities.argmax(axis=1)
    return nearest


def _directions_beside(axes: Array, count: int) -> Array:
    """`count` orthonormal directions at right angles to `axes`, each a mixture of every column."""
    mixtures = np.random.default_rng(0).standard_normal((len(axes), count))
    directions: Array = np.linalg.qr(mixtures - axes @ (axes.T @ mixtures)).Q
    return directions


def _fix_signs(directions: Array) -> Array:
    largest = directions[np.abs(directions).argmax(axis=0), np.arange(directions.shape[1])]
    signed: Array = directions * np.sign(largest)
    return signed
