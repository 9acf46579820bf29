"""Per-channel statistics, for faults that the features of all channels together would dilute."""

import numpy as np

from sklearn_isa._backends.numba.jit import kernel
from sklearn_isa._input.ragged import Ragged

# For each statistic, the margin above its training bound is a constant plus a multiple of that
# bound's distance from the median. Values are in standard deviations of the channel.
_MARGINS = np.array([[2, 2, 0.7, 0.7, 2, 0.6, 0.1], [1, 1, 0, 0, 1, 1, 0]])[..., None]
_MIN_SPIKE = 3.0  # a smaller spike is noise
_SPIKE_RADIUS = 4  # steps on either side that a spike is compared with
_TIE_TOLERANCE = 1e-4  # a smaller change continues a constant run
_MAX_VIOLATING_FRACTION = 0.03  # of the training sequences, for each statistic


def compute_statistics(batch: Ragged, scaling: np.ndarray, categories: list) -> np.ndarray:
    """Return statistics of shape (n_sequences, 7, n_channels + len(categories))."""
    channels = [*zip(batch.values.T, *scaling, strict=True)]
    # The indicators of a categorical column sum to 1, except at an unseen category.
    channels += [(batch.values[:, indices].sum(axis=1), 1.0, 0.01) for indices in categories]
    output = np.empty((len(channels), len(batch.lengths), 7))
    for (values, mean, scale), rows in zip(channels, output, strict=True):
        _write_statistics(values, batch.lengths, mean, scale, rows)
    return output.transpose(1, 2, 0)


@kernel
def _write_statistics(
    values: np.ndarray, lengths: np.ndarray, mean: float, scale: float, output: np.ndarray
) -> None:
    """Write seven statistics for each sequence of one channel. Higher is more unusual.

    They are the maximum, minus the minimum, the largest upward and downward spike, the largest
    change, minus the log range, and the longest constant run as a fraction of the length.
    """
    start = 0
    for index, length in enumerate(lengths):
        x, start = values[start : start + length], start + length
        maximum, minimum, previous = -np.inf, np.inf, np.nan
        upward = downward = _MIN_SPIKE * scale
        max_change = run = max_run = n_missing = 0.0
        for t in range(length):
            value = np.float64(x[t])
            if np.isnan(value):
                n_missing += 1
                continue
            maximum, minimum = max(maximum, value), min(minimum, value)
            change, previous = abs(value - previous) / scale, value
            run = (run + 1) * (1 - change / _TIE_TOLERANCE) if change < _TIE_TOLERANCE else 0
            max_run = max(max_run, run)
            if length == 1 or np.isnan(x[max(t - 1, 0)]) or np.isnan(x[min(t + 1, length - 1)]):
                continue  # a value next to a gap may seem to jump
            max_change = max(max_change, change) if t else 0.0
            high, low = -np.inf, np.inf
            for s in range(max(t - _SPIKE_RADIUS, 0), min(t + _SPIKE_RADIUS + 1, length)):
                if s != t and not np.isnan(x[s]):
                    high, low = max(high, np.float64(x[s])), min(low, np.float64(x[s]))
            # The range of the adjacent values is subtracted, so that a burst is not a spike.
            upward = max(upward, value - high - (high - low))
            downward = max(downward, low - value - (high - low))
        extent = max(maximum - minimum, 0) / scale + 3 * n_missing / length  # gaps may hide some
        out, center = output[index], mean if n_missing < length else np.nan
        out[0], out[1] = (maximum - center) / scale, (center - minimum) / scale
        out[2], out[3], out[4] = upward / scale, downward / scale, max_change
        out[5], out[6] = -np.log(extent + 1e-3), max_run / length


def fit_bounds(statistics: np.ndarray, n_trimmed: int) -> np.ndarray:
    """Return each statistic's bound and margin, stacked, ignoring its ``n_trimmed`` highest."""
    ordered = np.sort(statistics, axis=0)  # NaN is last
    last = np.count_nonzero(~np.isnan(ordered), axis=0)[None] - 1
    indices = np.r_[last - np.minimum(n_trimmed, (last + 1) // 20), last // 2]
    bounds, medians = np.take_along_axis(ordered, indices, axis=0)
    margins = _MARGINS[0] + _MARGINS[1] * (bounds - medians)
    # With heavy tails or many channels, many sequences exceed some margin, so the margins widen.
    excess = np.fmax.reduce((statistics - bounds) / margins, axis=2, initial=1, keepdims=True)
    margins *= np.quantile(excess, 1 - _MAX_VIOLATING_FRACTION, axis=0, method="higher")
    return np.stack([bounds, margins])


def compute_violations(statistics: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return by how many margins, beyond the first, any statistic exceeds its bound."""
    return np.fmax.reduce((statistics - bounds[0]) / bounds[1] - 1, axis=(1, 2), initial=0)
