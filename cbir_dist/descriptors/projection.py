"""A linear map to few dimensions in which cosine ranks well, fitted to a collection without labels.

Images that are already nearest neighbours mostly show the same kind of thing, so the directions in
which they differ are noise. The map is partial whitening by those differences: discriminant
analysis with neighbours in the place of classes.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cbir_dist.arrays import Array, Floats
from cbir_dist.descriptors.model import Model
from cbir_dist.errors import UsageError
from cbir_dist.metrics.cosine import Cosine

MOST_DIMENSIONS = 512
_IMAGES_PER_DIMENSION, _ENOUGH_DIMENSIONS = 6, 64
#: With more images and columns than this, principal axes are sought in a subspace: one that has
#: this many dimensions to spare.
_EXACT_SIZE, _SPARE_AXES = 1200, 32
_NEIGHBOURS = 5
_BLOCK_ROWS = 256
#: What one image adds to `Settings.noise_floor`. A few images say little about noise, and
#: whitening makes them all equally far.
_SMALL_NOISE_FLOOR = 60.0
#: How many images the typical spreads count for, and the share of them that always remains.
_PRIOR_IMAGES, _LEAST_SPREAD = 10, 0.3
#: The square of the centre's distance from a lone image; about that between two unrelated ones.
_ANCHOR = 2000


class Part(NamedTuple):
    """A run of raw columns."""

    width: int
    #: The standard deviation of a column over a varied collection of photographs.
    spread: float
    weight: float


class Settings(NamedTuple):
    #: Principal components in which neighbours are compared, for each dimension of the result.
    components: int = 5
    #: Noise assumed in every direction, as a share of the mean.
    noise_floor: float = 0.1
    #: Each round after the first finds the neighbours again, under the map of the one before.
    rounds: int = 1
    #: Each direction is stretched by this power of its variance, so the leading ones count more.
    emphasis: float = 0.0


def check_dimensions(dimensions: int) -> None:
    if not 2 <= dimensions <= MOST_DIMENSIONS:
        raise UsageError(
            f"Parameter dimensions must be from 2 to {MOST_DIMENSIONS}, not {dimensions}."
        )


def projected_model(
    sample: Floats, parts: Iterable[Part], columns: Array, dimensions: int, settings: Settings
) -> Model:
    """The model that takes some columns of raw features to at most `dimensions`."""
    widths, spreads, weights = zip(*parts, strict=True)
    if len(sample) > dimensions:  # or else they fit with no loss
        # For a few hundred images more would be noise, and the projection most of the index.
        dimensions = min(dimensions, max(len(sample) // _IMAGES_PER_DIMENSION, _ENOUGH_DIMENSIONS))
    centre, projection = fit_projection(
        np.take(sample, columns, axis=1),
        np.repeat(spreads, widths)[columns],
        np.repeat(weights, widths)[columns],
        min(dimensions, len(columns)),
        settings,
    )
    return Model(Cosine(), columns, centre, projection)


def fit_projection(
    sample: Array,
    spreads: Array,
    weights: Array,
    dimensions: int,
    settings: Settings = Settings(),  # noqa: B008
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

    components = min(settings.components * dimensions, width - 1)
    variances, axes, points = _principal_components(points, components)
    directions = axes @ _discriminants(points, variances, dimensions - 1, settings)
    # Spare dimensions look away from the sample, so that a query unlike it is far from all of it.
    spare = _directions_beside(axes, dimensions - directions.shape[1])
    # Rounding hides the low bits, which change with the number of BLAS threads.
    basis = np.hstack([_fix_signs(directions), _fix_signs(spare)]).round(5) + 0.0  # no -0.0
    # Seen from the mean itself, two near copies would be opposite and a lone image would have no
    # direction. So the centre steps aside, along the last spare dimension.
    centre = mean - np.sqrt(1 + _ANCHOR / images) * basis[:, -1] / scales
    return centre.astype(np.float32), (basis * scales[:, None]).astype(np.float32)


def _principal_components(points: Array, most: int) -> tuple[Array, Array, Array]:
    """`_principal_axes`, and the points' coordinates along them."""
    size = most + _SPARE_AXES
    if min(points.shape) <= max(_EXACT_SIZE, size):
        variances, axes = _principal_axes(points, most)
        return variances, axes, points @ axes
    # Random sums of points, and one step of subspace iteration (Halko et al., 2011).
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(points))
    sums = np.array([signs[first::size] @ points[first::size] for first in range(size)])
    subspace = np.linalg.qr(points.T @ (points @ sums.T)).Q
    points = points @ subspace
    variances, axes = _principal_axes(points, most)
    return variances, subspace @ axes, points @ axes


def _principal_axes(points: Array, most: int) -> tuple[Array, Array]:
    """Variances, largest first, and their axes as columns; none for a direction with no spread."""
    images, width = points.shape
    few = images < width  # the Gram matrix is then smaller, and has the same eigenvalues
    squares, vectors = np.linalg.eigh(points @ points.T if few else points.T @ points)
    kept = np.flatnonzero(squares > 1e-8 * images)[::-1][:most]
    axes = points.T @ vectors[:, kept] / np.sqrt(squares[kept]) if few else vectors[:, kept]
    return squares[kept] / images, axes


def _discriminants(points: Array, variances: Array, most: int, settings: Settings) -> Array:
    """The directions in which the collection varies most against its noise, scaled by it."""
    if len(variances) == 0:
        return np.empty((0, 0))

    def judged_by(vectors: Array) -> Array:
        # The share of the total keeps the noise above zero where every image has exact copies.
        noise = _neighbour_covariance(points, vectors) + 0.01 * np.diag(variances)
        levels, axes = np.linalg.eigh(noise)
        floor = (settings.noise_floor + _SMALL_NOISE_FLOOR / len(points)) * levels.mean()
        whitening = axes / np.sqrt(1 + levels / floor)
        signals, rotation = np.linalg.eigh((whitening.T * variances) @ whitening)
        stretches = np.abs(signals[::-1][:most] / signals[-1]) ** settings.emphasis
        directions: Array = whitening @ rotation[:, ::-1][:, :most] * stretches
        return directions

    directions = judged_by(points[:, :most] / variances[:most] ** 0.25)
    for _ in range(settings.rounds - 1):
        directions = judged_by(points @ directions)
    return directions


def _neighbour_covariance(points: Array, vectors: Array) -> Array:
    """Half the mean outer product of the differences between points whose `vectors` are nearest."""
    units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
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
