"""Invertible, piecewise linear maps of each channel, to a Gaussian or just to unit variance.

A table has shape (3, n_pieces, n_channels): each piece's first input, its output there, and its
slope. The first and last pieces are unbounded, so outliers are not clipped.
"""

import numpy as np
from scipy.special import ndtri

from sklearn_isa._input.scaling import compute_inlier_bounds

N_PIECES = 16
# In standard deviations of the channel: smaller values are float64 rounding errors.
ROUNDING_TOLERANCE = 1e-13
_TIE_TOLERANCE = 1e-5  # in standard deviations: closer quantiles differ by float32 rounding
_PROBABILITIES = (np.arange(256) + 0.5) / 256


def make_identity_tables(n_views: int, n_channels: int, n_pieces: int = N_PIECES) -> np.ndarray:
    tables = np.zeros((n_views, 3, n_pieces, n_channels), np.float32)
    tables[:, 2] = 1
    return tables


def fit_quantile_table(sample: np.ndarray, gaussian: bool) -> np.ndarray:
    """Return the table that maps a (n_frames, n_channels) sample to mean 0 and variance 1."""
    sample = np.where(np.abs(sample) > ROUNDING_TOLERANCE, sample, 0)
    table = make_identity_tables(1, sample.shape[1])[0]
    sorted_channels = np.sort(np.array(sample.T, dtype=np.float64, order="C"))
    bounds = compute_inlier_bounds(sample)
    for channel, (values, low, high) in enumerate(zip(sorted_channels, *bounds, strict=True)):
        inliers = values[values.searchsorted(low) : values.searchsorted(high, side="right")]
        std = inliers.std() if inliers[-1] > inliers[0] else 1.0
        table[0, :, channel], table[2, :, channel] = inliers.mean(), 1 / std
        if gaussian and (knots := _fit_gaussian_knots(values, std)) is not None:
            inputs, outputs = knots.astype(np.float32).astype(np.float64)
            widths = np.diff(inputs)
            # Rounding may give a piece zero width, but then no value falls into it.
            slopes = np.divide(np.diff(outputs), widths, out=np.ones(N_PIECES), where=widths > 0)
            table[:, :, channel] = inputs[:-1], outputs[:-1], slopes
    return table


def _fit_gaussian_knots(values: np.ndarray, std: float) -> np.ndarray | None:
    """Return the (2, N_PIECES + 1) inputs and outputs for sorted values, or None if all tie."""
    quantiles = values[(_PROBABILITIES * len(values)).astype(int)]
    is_distinct = np.diff(quantiles, prepend=-np.inf) > _TIE_TOLERANCE * std
    if is_distinct.sum() == 1:
        return None
    # Tied quantiles share their mean rank, which keeps the map strictly increasing.
    tie_groups = is_distinct.cumsum() - 1
    scores = ndtri(np.bincount(tie_groups, _PROBABILITIES) / np.bincount(tie_groups))
    outputs = np.linspace(scores[0], scores[-1], N_PIECES - 1)
    inputs = np.interp(outputs, scores, quantiles[is_distinct])
    # Beyond the data the slope is 1 / std, or less if float32 could not resolve that piece.
    low_width, high_width = np.maximum(std, _TIE_TOLERANCE * np.abs(inputs[[0, -1]]))
    inputs = np.r_[inputs[0] - low_width, inputs, inputs[-1] + high_width]
    outputs = np.r_[outputs[0] - 1, outputs, outputs[-1] + 1]
    mapped = np.interp(values, inputs, outputs)
    return np.stack([inputs, (outputs - mapped.mean()) / mapped.std()])
