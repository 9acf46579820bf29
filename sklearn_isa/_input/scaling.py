"""Per-channel training statistics, and warnings about data that does not match them."""

from typing import Any, NamedTuple

import numpy as np

from sklearn_isa._input.validation import Sequences
from sklearn_isa._utils.warning import warn

_SAMPLE_ELEMENTS = 2**17
_MIN_SAMPLED_FRAMES = 256
# An outlier is this many times further from the median than the 90th percentile of distances.
# For Gaussian noise that is 16 standard deviations.
_OUTLIER_FACTOR = 10
_MAX_Z_SCORE = 5  # standard deviations


class ChannelStatistics(NamedTuple):
    """One value for each channel. The mean and the scale exclude outliers."""

    means: np.ndarray
    scales: np.ndarray  # standard deviations, and 1 for a constant channel
    minima: np.ndarray
    maxima: np.ndarray
    is_constant: np.ndarray


def compute_inlier_bounds(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's lower and upper bound for inliers. NaN is ignored."""
    ordered, columns = np.sort(np.array(sample.T, float, order="C")), np.arange(sample.shape[1])
    median = ordered[columns, (np.count_nonzero(~np.isnan(ordered), axis=1) - 1) // 2]
    distances = np.abs(ordered - median[:, None])
    # Values at the median are excluded, or every event of a sparse channel would be an outlier.
    is_nonzero = distances > 0
    distances = np.sort(np.where(is_nonzero, distances, np.inf))
    ranks = np.maximum(is_nonzero.sum(axis=1) - 1, 0) * 9 // 10
    radius = _OUTLIER_FACTOR * distances[columns, ranks]
    return np.nan_to_num(median) - radius, np.nan_to_num(median) + radius


def _sample_frames(sequences: Sequences) -> np.ndarray:
    """Return a deterministic uniform sample of the frames."""
    frame_count = max(_SAMPLE_ELEMENTS // sequences.n_channels, _MIN_SAMPLED_FRAMES)
    fraction, rng = frame_count / sequences.lengths.sum(), np.random.default_rng(0)
    blocks = sequences.iter_blocks()
    return np.concatenate([block[rng.random(len(block)) < fraction] for block in blocks])


def compute_channel_statistics(sequences: Sequences, names: np.ndarray | None) -> ChannelStatistics:
    low, high = compute_inlier_bounds(_sample_frames(sequences))
    counts, means, squares = np.zeros((3, sequences.n_channels))
    global_min, global_max = np.full((2, sequences.n_channels), np.nan)
    for block in sequences.iter_blocks():
        # One dtype and memory order, so that every form of X gives bitwise identical results.
        values = np.array(block.T, dtype=np.float64, order="C")
        minima, maxima = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        global_min, global_max = np.fmin(global_min, minima), np.fmax(global_max, maxima)
        count, is_inlier = np.full(len(values), len(block)), np.array(True)
        if np.isnan(block.min()) or (minima < low).any() or (maxima > high).any():
            is_inlier = (values >= low[:, None]) & (values <= high[:, None])
            count = np.count_nonzero(is_inlier, axis=1)
        mean = values.sum(axis=1, where=is_inlier) / np.maximum(count, 1)
        values -= mean[:, None]
        # Chan's algorithm for merging two means and two sums of squared deviations.
        fraction = count / np.maximum(counts + count, 1)
        squares += np.square(values, out=values).sum(axis=1, where=is_inlier)
        squares += np.square(mean - means) * counts * fraction
        means += (mean - means) * fraction
        counts += count
    if not counts.all():
        raise ValueError(f"{_describe_channel(counts.argmin(), names)} is NaN in every sequence.")
    # Equal up to rounding, or so close that the inverse of the scale would overflow.
    is_constant = global_max - global_min <= 1e-14 * np.abs(means) + np.finfo(float).tiny
    scales = np.sqrt(squares / counts)
    # Where only outliers differ by more than rounding, they are the signal.
    scales = np.where(scales > 1e-14 * np.abs(means), scales, global_max - global_min)
    means, scales = np.where(is_constant, [global_min, np.ones_like(scales)], [means, scales])
    return ChannelStatistics(means, scales, global_min, global_max, is_constant)


def warn_if_out_of_range(X: Sequences, channels: ChannelStatistics, names: Any) -> bool:
    """Warn of a channel whose values are all on one side of the training range; return if so."""
    low = high = X.take(slice(0, 1)).values[0]  # the first frame usually decides
    blocks = X.iter_blocks()
    while np.count_nonzero((high >= channels.minima) & (low <= channels.maxima)) < len(low):
        if (block := next(blocks, None)) is None:
            is_outside = (high < channels.minima) | (low > channels.maxima)
            if is_outside[c := is_outside.argmax()]:
                hint = "It is ignored." if channels.is_constant[c] else "If it is a clock, drop it."
                limits = f"training range, {channels.minima[c]:.9g} to {channels.maxima[c]:.9g}"
                warn(f"{_describe_channel(c, names)} is entirely outside its {limits}. {hint}")
            return bool(is_outside[c])
        low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
    return False


def warn_if_distribution_shifted(X: Sequences, channels: ChannelStatistics, names: Any) -> None:
    """Warn of partial_fit data that does not match the scaling of the first call."""
    distances = np.abs(_sample_frames(X) - channels.means) / channels.scales
    has_changed = channels.is_constant & (distances > 1e-14 * np.abs(channels.means)).any(axis=0)
    is_shifted = (distances > _MAX_Z_SCORE).sum(axis=0) > (distances <= _MAX_Z_SCORE).sum(axis=0)
    if (is_atypical := has_changed if has_changed.any() else is_shifted).any():
        channel = _describe_channel(is_atypical.argmax(), names)
        cause = f"is mostly over {_MAX_Z_SCORE} standard deviations from"
        cause = "is ignored, because it was constant in" if has_changed.any() else cause
        warn(f"{channel} {cause} the data that set the scaling. Begin with a typical sample.")


def _describe_channel(channel: np.intp, names: np.ndarray | None) -> str:
    return f"Channel {channel if names is None else repr(names[channel])}"
