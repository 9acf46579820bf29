"""The container for sequences of different lengths, and functions that partition it."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np


class Ragged(NamedTuple):
    """Concatenated sequences. ``values`` may be the user's own memory: never write to it."""

    values: np.ndarray  # (lengths.sum(), n_channels), float32 or float64; NaN is a missing value
    lengths: np.ndarray  # (n_sequences,), int64, each at least 1

    @property
    def starts(self) -> np.ndarray:
        return compute_offsets(self.lengths)

    def split(self) -> list[np.ndarray]:
        return np.split(self.values, self.starts[1:])


class Windows(NamedTuple):
    """Contiguous parts of sequences. Each field has one value per window."""

    sequence_indices: np.ndarray
    start_indices: np.ndarray
    lengths: np.ndarray

    def take(self, index: slice | np.ndarray) -> Self:
        return type(self)(*(column[index] for column in self))


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the offset of each run in a concatenation of runs with these lengths."""
    return lengths.cumsum().reshape(lengths.shape) - lengths


def compute_step_indices(lengths: np.ndarray) -> np.ndarray:
    """Return ``range(length)`` for each of the lengths, concatenated."""
    return np.arange(lengths.sum()) - compute_offsets(lengths).repeat(lengths)


def split_into_windows(lengths: np.ndarray, size: int) -> Windows:
    """Split each sequence into the fewest windows of at most ``size`` steps, of similar lengths."""
    n_windows = -(-lengths // size)
    sequences, index = np.arange(len(lengths)).repeat(n_windows), compute_step_indices(n_windows)
    starts, stops = (i * lengths[sequences] // n_windows[sequences] for i in (index, index + 1))
    return Windows(sequences, starts, stops - starts)


def iter_slices_by_cost(costs: np.ndarray, budget: int) -> Iterator[slice]:
    """Split ``costs`` into consecutive slices within ``budget``; a larger item gets its own."""
    totals, start = costs.cumsum(), 0
    while start < len(costs):
        limit = totals[start] - costs[start] + budget
        stop = max(int(totals.searchsorted(limit, side="right")), start + 1)
        yield slice(start, stop)
        start = stop


def iter_row_blocks(values: np.ndarray, max_elements: int) -> Iterator[np.ndarray]:
    """Yield consecutive rows of a matrix, about ``max_elements`` values at a time."""
    count = max(max_elements // values.shape[1], 1)
    return (values[start : start + count] for start in range(0, len(values), count))
