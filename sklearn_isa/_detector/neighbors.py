"""The distance from a sequence's features to those of the nearest training sequences."""

import numpy as np

_N_EXTRA_CANDIDATES = 12  # vectors that span the affine hull, in addition to `n_neighbors`
_HULL_WEIGHT = 0.7  # of the distance to that hull; the mean neighbor distance has the rest
_RIDGE = 0.05  # the penalty on extrapolation within the hull
_COPY_RATIOS = 0.2, 0.4  # nearest / second nearest distance: a copy below, a neighbor above
_EPSILON = 1e-9


def fit_scaling(features: np.ndarray) -> np.ndarray:
    """Return each feature's mean and scale, stacked."""
    stds = features.std(axis=0)
    # A feature that is almost constant, or seems so in a few sequences, must not outweigh others.
    min_std = 0.5 * np.median(stds) + 1e-3 + 0.1 / len(features) ** 2
    return np.stack([features.mean(axis=0), np.hypot(stds, min_std)])


def scale_features(features: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    """Return vectors of about unit norm. Standard scores beyond 2 grow logarithmically."""
    z = (features - scaling[0]) / (2 * scaling[1])
    # This is arcsinh, for which numpy has no vectorized loop on most processors.
    return np.copysign(np.log(np.abs(z) + np.sqrt(z * z + 1)), z) * (3 / z.shape[1] ** 0.5)


def compute_distances(
    queries: np.ndarray, vectors: np.ndarray, ranks: np.ndarray, n_neighbors: int
) -> np.ndarray:
    """Return each query's distance from ``vectors``, leaving out a copy of the query among them.

    ``ranks``, of shape (n_queries, n_vectors), orders the vectors by distance; inf excludes one.
    """
    size = n_neighbors + _N_EXTRA_CANDIDATES
    count = min(size + 1, np.isfinite(ranks).sum(axis=1).min())
    # The rounding of `ranks` depends on the other queries, so it only selects the candidates.
    candidates = np.sort(ranks.argpartition(count - 1)[:, :count])
    grams = np.empty((len(queries), count, count))
    for index, query in enumerate(queries):
        gram = (differences := vectors[candidates[index]] - query) @ differences.T
        order = gram.diagonal().argsort()
        grams[index] = gram[order][:, order]
    if count == 1:
        return np.sqrt(grams[:, 0, 0])
    # The nearest vector fades out as it becomes a copy, so that the distance is continuous.
    weights = np.interp(np.sqrt(grams[:, 0, 0] / (grams[:, 1, 1] + _EPSILON)), _COPY_RATIOS, (0, 1))
    with_nearest = _blend_distances(grams[:, :size, :size], n_neighbors)
    return weights * with_nearest + (1 - weights) * _blend_distances(grams[:, 1:, 1:], n_neighbors)


def _blend_distances(grams: np.ndarray, n_neighbors: int) -> np.ndarray:
    """Average the distances to the nearest candidates and to the affine hull of all of them.

    ``grams[i]`` has the inner products of the candidates minus query i, nearest first.
    """
    distances = np.sqrt(grams.diagonal(axis1=1, axis2=2)) + _EPSILON
    weights = 1 / distances
    if distances.shape[1] == n_neighbors + _N_EXTRA_CANDIDATES:
        # The farthest candidate gets no weight, because another vector may replace it.
        margins = distances[:, -1:] - distances + _EPSILON
        weights *= np.sqrt(margins / margins[:, :1])
    # Ridge regression whose coefficients sum to 1, each with a penalty of _RIDGE / weight**2.
    system = grams * weights[..., None] * weights[:, None] + _RIDGE * np.eye(grams.shape[1])
    hull = np.vecdot(weights, np.linalg.solve(system, weights[..., None])[..., 0]) ** -0.5
    return _HULL_WEIGHT * hull + (1 - _HULL_WEIGHT) * distances[:, :n_neighbors].mean(axis=1)
