"""Plain float64 versions of the distances and of the search, and vectors to try them on."""

import numpy as np

from cbir_dist.metrics import Canberra, Cosine, WeightedParts

NAMES = ("canberra", "cosine", "parts")
KINDS = ("spread", "clustered", "sparse", "grid", "near copies", "copies", "scales", "extremes")


def make_metric(name, columns):
    if name == "parts":
        widths = (columns // 3, columns // 2, columns - columns // 3 - columns // 2)
        return WeightedParts(widths, (0.7, 0.3, 0.2), ("l1", "sqeuclidean", "l1"))
    return {"canberra": Canberra, "cosine": Cosine}[name]()


def make_vectors(kind, rows, columns, rng):
    vectors = rng.standard_normal((rows, columns))
    if kind == "clustered":
        vectors = vectors[rng.integers(min(rows, 9), size=rows)] + 0.2 * vectors
    elif kind == "sparse":
        vectors = vectors**3 * (rng.random(vectors.shape) < 2 / columns)
    elif kind == "grid":
        vectors = rng.integers(-1, 3, vectors.shape)
    elif kind == "near copies":
        vectors = vectors[0] * (1 + 1e-6 * vectors)
    elif kind == "copies":
        vectors = vectors[rng.integers(min(rows, 3), size=rows)]
    elif kind == "scales":
        vectors = vectors[0] * np.exp(0.1 * vectors + rng.normal(0, 2, (rows, 1)))
    elif kind == "extremes":
        vectors = vectors * 10.0 ** rng.choice([-60, -44, -38, -31, -30, 0, 30, 37], (rows, 1))
    return vectors.astype(np.float32)


def distances(metric, queries, vectors):
    a, b = queries.astype(np.float64)[:, None], vectors.astype(np.float64)[None]
    if metric.name == "cosine":
        norms = np.linalg.norm(a, axis=2) * np.linalg.norm(b, axis=2)
        return 1 - (a * b).sum(axis=2) / norms
    if metric.name == "canberra":
        below = abs(a + a.mean(axis=2, keepdims=True)) + abs(b + b.mean(axis=2, keepdims=True))
        return (abs(a - b) / np.where(below > 0, below, 1)).sum(axis=2)
    parts = np.split(abs(a - b), np.cumsum(metric.widths)[:-1], axis=2)
    similarity = sum(
        weight / (1 + (part if norm == "l1" else part**2).sum(axis=2))
        for part, weight, norm in zip(parts, metric.weights, metric.norms, strict=True)
    )
    return 1 - similarity / sum(metric.weights)


def nearest(metric, queries, blocks, k, max_distance=np.inf):
    """The contract of `Metric.nearest`, as a list of (query, block, row, distance)."""
    found = []
    for query, vector in enumerate(queries):
        pairs = []
        for number, (block, mask) in enumerate(blocks):
            apart = metric.distances(vector[None], block["vectors"])[0].tolist()
            rows = range(len(apart)) if mask is None else np.flatnonzero(mask).tolist()
            pairs += sorted((apart[row], number, row) for row in rows)[:k]
        pairs.sort()
        limit = min(max_distance, pairs[k - 1][0]) if len(pairs) >= k else max_distance
        found += [(query, number, row, apart) for apart, number, row in pairs if apart <= limit]
    return found


def as_list(candidates):
    return list(zip(*(column.tolist() for column in candidates), strict=True))
