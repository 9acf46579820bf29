"""k-medoids on a matrix of distances."""

import numpy as np

_MAX_ITERATIONS = 20


def choose_medoids(distances: np.ndarray, n_medoids: int) -> np.ndarray:
    """Return distinct indices that locally minimize the total distance to the nearest medoid.

    ``distances`` is a symmetric (n, n) matrix.
    """
    medoids = _choose_greedily(distances, n_medoids)
    for _ in range(_MAX_ITERATIONS):
        clusters = distances[medoids].argmin(axis=0)
        clusters[medoids] = np.arange(n_medoids)  # even if two medoids are equal
        previous = medoids.copy()
        for cluster in range(n_medoids):
            members = np.flatnonzero(clusters == cluster)
            medoids[cluster] = members[distances[np.ix_(members, members)].sum(axis=1).argmin()]
        if (medoids == previous).all():
            break
    return medoids


def _choose_greedily(distances: np.ndarray, n_medoids: int) -> np.ndarray:
    """Initialize as PAM's BUILD step does: repeatedly add the point that lowers the cost most."""
    medoids = np.empty(n_medoids, dtype=np.int64)
    nearest = np.full(len(distances), np.inf)
    costs = distances.sum(axis=0)  # the total distance if each point were added
    for position in range(n_medoids):
        medoid = medoids[position] = costs.argmin()
        closer = np.flatnonzero(distances[medoid] < nearest)
        rows, distance = distances[closer], distances[medoid, closer]
        change = np.minimum(rows, distance[:, None]) - np.minimum(rows, nearest[closer, None])
        costs += change.sum(axis=0)
        costs[medoid], nearest[closer] = np.inf, distance
    return medoids
