"""The definition of a group of shapelets, and of the subsequences that it is compared with.

A group reads one signal of up to `MAX_GROUP_CHANNELS` standardized channels. A subsequence has
``point_count`` points, ``dilation`` steps apart. Each point is the mean of the signal over
``width`` steps, where steps outside the sequence count as zero.
"""

from typing import Any, NamedTuple

import numpy as np

from sklearn_isa._input.ragged import Ragged, iter_row_blocks
from sklearn_isa._input.scaling import ChannelStatistics

GROUP_SIZE = 16  # one shapelet in each SIMD lane
MAX_GROUP_CHANNELS = 3
POOLINGS = ("distance", "match", "nearest")

# Signals: the value, its first difference, and the square root of the absolute first difference.
VALUE, DIFFERENCE, ROUGHNESS = range(3)
# Normalizations of a subsequence: none, subtracting each channel's mean, and z-normalization.
RAW, CENTERED, STANDARDIZED = range(3)

STD_EPSILON = 0.05  # added to a subsequence's standard deviation, so that noise is not amplified
TIE_TOLERANCE = 1e-9  # identical shapelets are all "nearest", however a matrix product rounds
MAX_POINT_MAGNITUDE = 100.0  # bounds the cancellation error of float32 distances
_MAX_INPUT_MAGNITUDE = 1000.0
_MAX_BATCH_ELEMENTS = 2**17


class ShapeletGroups(NamedTuple):
    """The parameters of G groups. The field names are keys in stored models."""

    signals: np.ndarray  # (G,) int64, like the next six
    normalizations: np.ndarray
    point_counts: np.ndarray
    dilations: np.ndarray
    widths: np.ndarray
    is_padded: np.ndarray  # 1 if a subsequence is centered on every step, 0 if it must fit inside
    channel_counts: np.ndarray
    channels: np.ndarray  # (G, MAX_GROUP_CHANNELS) int64; the first `channel_counts` are used
    inverse_scales: np.ndarray  # (G, MAX_GROUP_CHANNELS) float64: gives points unit variance
    # (G, n_points, GROUP_SIZE) float32, normalized. Row `c * point_count + p` is point p of
    # channel c, and unused rows are zero.
    shapelets: np.ndarray
    thresholds: np.ndarray  # (G, GROUP_SIZE) float32: the squared distance that counts as a match

    @property
    def group_count(self) -> int:
        return len(self.signals)

    @property
    def feature_count(self) -> int:
        return len(POOLINGS) * self.group_count * GROUP_SIZE

    def get_channels(self, group: int) -> np.ndarray:
        return self.channels[group, : self.channel_counts[group]]


def standardize_channels(ragged: Ragged, channels: ChannelStatistics) -> Ragged:
    """Return a standardized and clipped copy in C-ordered float32. Constant channels become 0."""
    inverse_scales = ~channels.is_constant / channels.scales
    values = np.empty(ragged.values.shape, np.float32)
    batches = (iter_row_blocks(array, _MAX_BATCH_ELEMENTS) for array in (ragged.values, values))
    for source, target in zip(*batches, strict=True):
        with np.errstate(over="ignore"):
            scaled = (source - channels.means) * inverse_scales
        scaled.clip(-_MAX_INPUT_MAGNITUDE, _MAX_INPUT_MAGNITUDE, out=target)
    return Ragged(values, np.array(ragged.lengths))


def compute_prefix_sums(ragged: Ragged, channel: int, signal: int) -> np.ndarray:
    """Return the float64 sums of a signal before each frame, with shape (n_frames + 1,)."""
    values = ragged.values[:, channel].astype(np.float64)
    if signal != VALUE:
        values = np.diff(values, prepend=0)
        values[ragged.starts] = 0
    if signal == ROUGHNESS:
        values = np.sqrt(np.abs(values))
    return np.cumulative_sum(values, include_initial=True)


def locate_subsequences(
    groups: ShapeletGroups, group: int, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of subsequences in each sequence, and the start step of the first.

    Subsequences start at consecutive steps, and are centered on the sequence as a whole, so the
    first may start at a negative step. A sequence shorter than one subsequence still has one.
    """
    span = (groups.point_counts[group] - 1) * groups.dilations[group] + groups.widths[group]
    counts = lengths if groups.is_padded[group] else np.maximum(lengths - span + 1, 1)
    return counts, -((counts + span - 1 - lengths) // 2)


def compute_points(prefix_sums: Any, frames: Any, width: int, start: Any, stop: Any) -> Any:
    """Return the means of a signal over ``width`` frames from each of ``frames`` on.

    Frames outside ``start:stop`` count as zero. All arrays are numpy's, or all are torch's.
    """
    upper, lower = (frames + width).clip(start, stop), frames.clip(start, stop)
    return (prefix_sums[upper] - prefix_sums[lower]) / width


def normalize_subsequences(points: Any, normalization: int) -> Any:
    """Clip and normalize scaled points (n, n_channels, point_count), and flatten to (n, -1)."""
    points = points.clip(-MAX_POINT_MAGNITUDE, MAX_POINT_MAGNITUDE)
    if normalization != RAW:
        points = points - points.mean(2)[:, :, None]
    points = points.reshape(len(points), -1)
    if normalization == STANDARDIZED:
        points = points / ((points * points).mean(1)[:, None] ** 0.5 + STD_EPSILON)
    return points


def compute_squared_distances(subsequences: Any, shapelets: Any) -> Any:
    """Compare subsequences (n, n_points) with shapelets (n_points, GROUP_SIZE)."""
    norms = (subsequences * subsequences).sum(1)[:, None] + (shapelets * shapelets).sum(0)
    return norms - 2 * (subsequences @ shapelets)
