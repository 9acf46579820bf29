"""Drawing shapelet groups from the training sequences."""

from functools import lru_cache, partial

import numpy as np

from sklearn_isa._input.imputation import fill_missing
from sklearn_isa._input.ragged import Ragged, iter_slices_by_cost
from sklearn_isa._input.validation import Sequences
from sklearn_isa._shapelets.groups import (
    CENTERED,
    DIFFERENCE,
    GROUP_SIZE,
    MAX_GROUP_CHANNELS,
    RAW,
    ROUGHNESS,
    STANDARDIZED,
    VALUE,
    ShapeletGroups,
    compute_points,
    compute_prefix_sums,
    compute_squared_distances,
    locate_subsequences,
    normalize_subsequences,
)

# Each option is assigned to groups in proportion to how often it is listed.
_SIGNALS = (VALUE, DIFFERENCE, VALUE, DIFFERENCE, VALUE, DIFFERENCE, VALUE, ROUGHNESS)
_NORMALIZATIONS = (STANDARDIZED, STANDARDIZED, STANDARDIZED, CENTERED, RAW)
_POINT_COUNTS = (11, 7, 11, 15)
_IS_SMOOTHED = (1, 1, 1, 0)

_MATCH_QUANTILE = 0.08
_QUANTILE_SAMPLE_SIZE = 128
_MIN_STD = 1e-4

_MAX_SAMPLE_SEQUENCES = 1024
_MAX_SAMPLE_FRAMES = 2**18
_MAX_SAMPLE_ELEMENTS = 2**23
_MIN_SAMPLE_SEQUENCES = 16


def sample_sequences(sequences: Sequences, means: np.ndarray, rng: np.random.Generator) -> Ragged:
    """Return a random sample of bounded size, with long sequences cropped and NaN filled."""
    max_frames = min(_MAX_SAMPLE_FRAMES, _MAX_SAMPLE_ELEMENTS // sequences.n_channels)
    indices = rng.permutation(len(sequences))[:_MAX_SAMPLE_SEQUENCES]
    lengths = np.minimum(sequences.lengths[indices], max_frames // _MIN_SAMPLE_SEQUENCES)
    kept = next(iter_slices_by_cost(lengths, max_frames))
    indices, lengths = indices[kept], lengths[kept]
    starts = rng.integers(sequences.lengths[indices] - lengths + 1)
    crops = [
        np.array(sequences.take(slice(index, index + 1)).values[start : start + length])
        for index, start, length in zip(indices, starts, lengths, strict=True)
    ]
    return fill_missing(Ragged(np.concatenate(crops), lengths), means)


def sample_groups(sample: Ragged, group_count: int, rng: np.random.Generator) -> ShapeletGroups:
    """Draw groups whose shapelets are subsequences of the standardized ``sample``."""
    groups = _sample_structure(group_count, sample.values.shape[1], sample.lengths.mean(), rng)
    get_prefix_sums = lru_cache(64)(partial(compute_prefix_sums, sample))
    sequence_starts = sample.starts
    for group in range(group_count):
        indices = rng.integers(len(sample.lengths), size=GROUP_SIZE + _QUANTILE_SAMPLE_SIZE)
        starts, lengths = sequence_starts[indices, None], sample.lengths[indices, None]
        counts, first_steps = locate_subsequences(groups, group, lengths)
        offsets = np.arange(groups.point_counts[group]) * groups.dilations[group]
        frames = starts + first_steps + rng.integers(counts) + offsets
        signal, width = groups.signals[group], groups.widths[group]
        points = np.stack(
            [
                compute_points(get_prefix_sums(c, signal), frames, width, starts, starts + lengths)
                for c in groups.get_channels(group)
            ],
            axis=1,
        )
        inverse_scales = 1 / np.maximum(points.std(axis=(0, 2)), _MIN_STD)
        subsequences = normalize_subsequences(
            points * inverse_scales[:, None], groups.normalizations[group]
        )
        shapelets = subsequences[:GROUP_SIZE].T
        distances = np.sort(compute_squared_distances(subsequences[GROUP_SIZE:], shapelets), axis=0)
        groups.inverse_scales[group, : len(inverse_scales)] = inverse_scales
        groups.shapelets[group, : len(shapelets)] = shapelets
        groups.thresholds[group] = distances[int(_MATCH_QUANTILE * _QUANTILE_SAMPLE_SIZE)]
    return groups


def _sample_structure(
    group_count: int, channel_count: int, mean_length: float, rng: np.random.Generator
) -> ShapeletGroups:
    """Draw the integer parameters, and allocate the float arrays as zeros.

    Groups are sorted by signal and then by dilation, so that adjacent features are similar.
    """

    def assign_options(options: tuple[int, ...]) -> np.ndarray:
        return rng.permutation(np.resize(np.array(options, np.int64), group_count))

    signals = np.sort(assign_options(_SIGNALS))
    point_counts = assign_options(_POINT_COUNTS)
    # Stratified within each signal: log-uniform, up to a subsequence of the mean length.
    exponents = np.concatenate(
        [(np.arange(count) + rng.random(count)) / count for count in np.bincount(signals)]
    )
    dilations = (np.maximum(mean_length / point_counts, 1) ** exponents).astype(np.int64)
    max_channels = min(channel_count, MAX_GROUP_CHANNELS)
    channels = np.zeros((group_count, MAX_GROUP_CHANNELS), np.int64)
    for row in channels:
        row[:max_channels] = rng.choice(channel_count, max_channels, replace=False)
    return ShapeletGroups(
        signals=signals,
        normalizations=assign_options(_NORMALIZATIONS),
        point_counts=point_counts,
        dilations=dilations,
        widths=np.where(assign_options(_IS_SMOOTHED), dilations, 1),
        is_padded=assign_options((1, 0)),
        channel_counts=np.minimum(assign_options((1, 2, 3)), max_channels),
        channels=channels,
        inverse_scales=np.zeros((group_count, MAX_GROUP_CHANNELS)),
        shapelets=np.zeros(
            (group_count, max_channels * max(_POINT_COUNTS), GROUP_SIZE), np.float32
        ),
        thresholds=np.zeros((group_count, GROUP_SIZE), np.float32),
    )
