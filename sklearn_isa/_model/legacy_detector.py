"""The scoring function of detectors that were fitted in format 2. Its output must not change."""

from typing import Any

import numpy as np

from sklearn_isa._input.ragged import Ragged, compute_step_indices

_MIN_DISTANCE = 1e-3


def compute_legacy_scores(state: dict[str, Any], features: np.ndarray, batch: Ragged) -> np.ndarray:
    """Return a score for each sequence of ``batch``, given the ``state`` from the migration."""
    means, inverse_scales, components = state["metric"]
    queries, vectors = (features - means) * inverse_scales, state["vectors"]
    queries -= queries @ components.T @ components
    ranks = state["squares"] - 2 * (queries.astype(np.float32) @ vectors.T)
    count = min(state["n_neighbors"], len(vectors))
    neighbors = np.sort(ranks.argpartition(count - 1)[:, :count])
    distances = np.stack([np.linalg.norm(queries - vectors[n], axis=1) for n in neighbors.T], 1)

    statistics = _compute_statistics(batch, state["channel_means"], state["channel_scales"])
    low, high, width = state["bounds"]
    excess = np.maximum(low - statistics, statistics - high) / width
    violations = np.fmax.reduce(excess - 1, axis=(1, 2), initial=0)
    scores = -np.log(np.sort(distances).mean(axis=1) + 5 * violations + _MIN_DISTANCE)

    # A copy of a training sequence gets that sequence's cross-validated score.
    nearest = neighbors[np.arange(len(neighbors)), distances.argmin(axis=1)]
    is_close = np.isclose(statistics, state["statistics"][nearest], atol=1e-3, equal_nan=True)
    is_copy = (distances.min(axis=1) < _MIN_DISTANCE) & is_close.all(axis=(1, 2))
    return np.where(is_copy, state["held_out_scores"][nearest], scores)


def _compute_statistics(batch: Ragged, means: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the minimum, maximum, log range, largest second difference and longest constant run.

    The shape is (n_sequences, 5, n_channels).
    """
    values = (batch.values - means) / scales
    starts, steps = batch.starts, compute_step_indices(batch.lengths)[:, None]
    minima, maxima = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    changes = np.where(steps > 0, np.diff(values, axis=0, prepend=0), np.nan)
    curvatures = np.fmax.reduceat(np.abs(np.diff(changes, axis=0, prepend=np.nan)), starts)
    indices = np.arange(len(values))[:, None]
    repeats = indices - np.maximum.accumulate(np.where(changes == 0, 0, indices))
    runs = np.maximum.reduceat(repeats, starts) / batch.lengths[:, None]
    return np.stack([minima, maxima, np.log(maxima - minima + 1e-3), curvatures, runs], axis=1)
