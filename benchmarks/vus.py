"""VUS-PR (Paparrizos and others, 2022), with the settings of the TSB-AD benchmark."""

import numpy as np
from scipy.signal import argrelmax

_THRESHOLD_COUNT = 250
_DEFAULT_TOLERANCE = 125


def estimate_max_tolerance(channel: np.ndarray) -> int:
    """Return the lag of the highest autocorrelation peak, or a default if that is implausible."""
    centered = channel[:20_000].astype(float) - channel[:20_000].mean()
    lags = np.arange(3, 401)
    correlations = np.array([centered[lag:] @ centered[:-lag] for lag in lags])
    peaks = argrelmax(correlations)[0]
    lag = int(lags[peaks[correlations[peaks].argmax()]]) if len(peaks) else 0
    return lag if 6 <= lag <= 303 else _DEFAULT_TOLERANCE


def compute_vus_pr(is_anomaly: np.ndarray, scores: np.ndarray, max_tolerance: int) -> float:
    """Return the mean average precision over all tolerances. A higher score is more anomalous."""
    thresholds = np.sort(scores)[::-1][np.linspace(0, len(scores) - 1, _THRESHOLD_COUNT, dtype=int)]
    # The index of the first threshold at which each step is flagged.
    bins = np.searchsorted(-thresholds, -scores)

    def sum_flagged(weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(bins, weights, _THRESHOLD_COUNT).cumsum()

    edges = np.flatnonzero(np.diff(is_anomaly.astype(int), prepend=0, append=0))
    starts, lasts = edges[::2], edges[1::2] - 1
    flagged_counts, true_positives = sum_flagged(None), sum_flagged(is_anomaly)
    precisions = []
    for tolerance in range(max_tolerance + 1):
        radius = tolerance // 2
        # Labels decay over `radius` steps on both sides of an event. The array is padded by that.
        decay = np.sqrt(1 - np.arange(1, radius + 1) / max(tolerance, 1))
        labels = np.pad(is_anomaly.astype(float), radius)
        for start, last in zip(starts, lasts + radius + 1, strict=True):
            labels[start : start + radius] += decay[::-1]
            labels[last : last + radius] += decay
        hits = sum_flagged(np.minimum(labels[radius : radius + len(scores)], 1))
        # Events whose tolerances overlap count as one.
        splits = np.flatnonzero(starts[1:] - lasts[:-1] > 2 * radius)
        ranges = zip(starts[np.append(0, splits + 1)], lasts[np.append(splits, -1)], strict=True)
        first_bins = [
            bins[max(start - radius, 0) : last + radius + 1].min() for start, last in ranges
        ]
        event_recall = np.bincount(first_bins, minlength=_THRESHOLD_COUNT).cumsum() / len(
            first_bins
        )
        positives = is_anomaly.sum() + (hits - true_positives) / 2
        recall = np.minimum(hits / positives, 1) * event_recall
        precisions.append(np.diff(recall, prepend=0) @ (hits / flagged_counts))
    return float(np.mean(precisions))
