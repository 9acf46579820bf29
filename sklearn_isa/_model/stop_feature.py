"""The stop feature, a channel that encodes t / T: equations 11 to 13 of the paper."""

import math
from typing import Any

import numpy as np

STOP_FEATURES = (None, "linear", "tanh", "exp")
# A decoded stop value saturates just below 1, so only earlier steps estimate the length.
_MAX_PROGRESS = 0.9


def compute_stop_values(kind: str | None, gamma: float, progress: Any, library: Any = np) -> Any:
    """Return the feature at ``progress`` = t / T, an array of numpy or of another ``library``."""
    if kind == "tanh":
        return library.tanh(gamma * progress) + (1 - math.tanh(gamma))
    if kind == "exp":
        return library.exp(gamma * (progress - 1))
    return progress


def infer_lengths(kind: str | None, gamma: float, decoded: np.ndarray) -> np.ndarray:
    """Return the least-squares length for each row of (n_sequences, max_length) stop values."""
    max_length = decoded.shape[1]
    grid = np.linspace(0, 1, 1025)
    curve = compute_stop_values(kind, gamma, grid)
    progress = np.interp(decoded, curve, grid)
    # Where the curve is flat, a small error in the value is a large error in the progress.
    weight = np.interp(progress, grid, np.gradient(curve)) ** 2
    steps = np.arange(1, max_length + 1)
    end = np.minimum(progress, _MAX_PROGRESS).argmax(axis=1, keepdims=True) + 1
    weight = weight * (steps <= end) * steps + 1e-30
    rate = (weight * progress).sum(axis=1) / (weight * steps).sum(axis=1)
    return np.rint(1 / np.maximum(rate, 1 / max_length)).astype(np.int64)
