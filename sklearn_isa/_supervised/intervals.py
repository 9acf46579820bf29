"""Plain statistics of intervals of a sequence, on which trees can split."""

import numpy as np

from sklearn_isa._input.ragged import Ragged, compute_offsets, compute_step_indices

# The latest steps often determine a target, such as remaining life or the next value.
_TAIL_LENGTHS = np.array([2, 4, 8, 16, 32, 64])
_HEAD_LENGTHS = np.array([4, 16])
_SEGMENT_COUNT = 8
INTERVAL_COUNT = len(_TAIL_LENGTHS) + len(_HEAD_LENGTHS) + _SEGMENT_COUNT + 1


def count_interval_statistics(channel_count: int) -> int:
    return 3 * INTERVAL_COUNT * channel_count + 1


def count_interval_frames(lengths: np.ndarray) -> np.ndarray:
    """Return an upper bound on the total length of each sequence's intervals."""
    return 2 * lengths + _TAIL_LENGTHS.sum() + _HEAD_LENGTHS.sum() + _SEGMENT_COUNT


def compute_interval_statistics(ragged: Ragged) -> np.ndarray:
    """Return float32 statistics (n_sequences, count_interval_statistics(n_channels)).

    They are the mean, standard deviation and slope of each channel in each interval, and the
    sequence's length.
    """
    lengths = ragged.lengths[:, None]
    edges = np.arange(_SEGMENT_COUNT + 1) * (lengths - 1) // _SEGMENT_COUNT
    tails, heads = np.minimum(_TAIL_LENGTHS, lengths), np.minimum(_HEAD_LENGTHS, lengths)
    first_steps = np.hstack([lengths - tails, 0 * heads, edges[:, :-1], 0 * lengths])
    counts = np.hstack([tails, heads, np.diff(edges) + 1, lengths]).ravel()

    steps, offsets = compute_step_indices(counts), compute_offsets(counts)
    values = ragged.values[(ragged.starts[:, None] + first_steps).repeat(counts) + steps]
    means = np.add.reduceat(values, offsets, dtype=np.float64) / counts[:, None]
    values -= means.astype(np.float32).repeat(counts, axis=0)
    times = (steps - (counts.repeat(counts) - 1) / 2).astype(np.float32)[:, None]
    variances, covariances = (
        np.add.reduceat(values * factor, offsets, dtype=np.float64) / counts[:, None]
        for factor in (values, times)
    )
    slopes = covariances * 12 / np.maximum(np.square(counts[:, None]) - 1, 1)
    statistics = [each.reshape(len(lengths), -1) for each in (means, np.sqrt(variances), slopes)]
    return np.hstack([*statistics, lengths], dtype=np.float32)
