"""One interface to recordings, and its implementation for a list of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from sklearn_isa._base.inference import find_observed_steps, read_frames
from sklearn_isa._input.conversion import as_array, as_floats
from sklearn_isa._input.panels import check_label_order
from sklearn_isa._input.sources import Source
from sklearn_isa._recordings.geometry import StepFunction
from sklearn_isa._recordings.labels import (
    StepLabels,
    check_row_order,
    encode_labels,
    read_step_labels,
)

BLOCK_STEPS = 2**16  # steps that are converted at a time, which bounds temporary memory

TABLE_HINT = "If X is a table with one row per step, set time and channels, and id if it has one."


class Recordings(ABC):
    """Recordings whose steps are numbered consecutively: recording i starts at ``offsets[i]``.

    A *row* is what the caller has one label and one result for. In a list it is a step. A table's
    rows may be in any order, and a step may have no row or several.
    """

    offsets: np.ndarray  # (n_recordings + 1,)
    names: Sequence[str] | None
    n_channels: int

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """Return these steps of one recording as read-only floats, (n_steps, n_channels)."""

    @abstractmethod
    def read_labels(self, y: Any) -> StepLabels:
        """Validate labels or weights, and return a code for each row."""

    @abstractmethod
    def convert_to_steps(self, labels: StepLabels) -> StepLabels:
        """Convert a code for each row to a code for each step."""

    @abstractmethod
    def evaluate_rows(self, function: StepFunction) -> np.ndarray:
        """Return the function's value for each row."""

    def find_missing_steps(self) -> np.ndarray:
        """Return a mask of shape (n_steps,) that is True where every channel is NaN."""
        is_missing = np.empty(self.offsets[-1], dtype=bool)
        for start, stop in pairwise(
            np.union1d(self.offsets, np.arange(0, len(is_missing), BLOCK_STEPS))
        ):
            is_missing[start:stop] = ~find_observed_steps(self.read(start, stop))
        return is_missing

    def is_whole(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Return whether each range of steps is a whole recording."""
        return np.isin(starts, self.offsets) & np.isin(stops, self.offsets)

    def iter_blocks(
        self, starts: np.ndarray, stops: np.ndarray, max_windows: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the frames of each run of overlapping windows, and their bounds in the frames."""
        bounds = np.flatnonzero(starts[1:] >= stops[:-1]) + 1
        # Adjacent windows also share a block, unless a recording starts between them.
        is_adjacent = (starts[bounds] == stops[bounds - 1]) & ~np.isin(starts[bounds], self.offsets)
        bounds = np.union1d(bounds[~is_adjacent], np.arange(0, len(starts), max_windows))
        for first, last in pairwise([*bounds.tolist(), len(starts)]):
            origin = starts[first]
            frames = self.read(origin, stops[last - 1])
            yield frames, starts[first:last] - origin, stops[first:last] - origin


class ListRecordings(Recordings):
    """Recordings in any of the input forms, with one array of labels for each."""

    def __init__(self, X: Any, source: Source) -> None:
        self._X, self.source = X, source
        self.offsets = np.append(0, source.lengths.cumsum())
        self.names, self.n_channels = source.names, source.n_channels
        self._cached_index, self._cached_frames = -1, np.empty(0)

    def read(self, start: int, stop: int) -> np.ndarray:
        index = int(self.offsets.searchsorted(start, "right")) - 1
        if index != self._cached_index:  # reading may convert the whole recording
            self._cached_index, self._cached_frames = index, read_frames(self.source, index)
        origin = self.offsets[index]
        frames = as_floats(self._cached_frames[start - origin : stop - origin])
        frames.flags.writeable = False
        return frames

    def read_labels(self, y: Any) -> StepLabels:
        items, lengths = y if isinstance(y, Sequence) else as_array(y), self.source.lengths
        if len(items) != len(lengths):
            raise ValueError(
                f"X contains {len(lengths)} recording(s), but y has {len(items)} items. y takes "
                "one array of step labels for each recording: for a single one, pass [X] and "
                f"[y]. {TABLE_HINT}"
            )
        check_label_order(self._X, y)
        if isinstance(self._X, Sequence):
            for recording, item in zip(self._X, items, strict=True):
                check_row_order(recording, item)
        return encode_labels(
            read_step_labels(item, lengths[index], f"Sequence {index}")
            for index, item in enumerate(items)
        )

    def convert_to_steps(self, labels: StepLabels) -> StepLabels:
        return labels

    def evaluate_rows(self, function: StepFunction) -> np.ndarray:
        if len(function.values) == self.offsets[-1]:
            return function.values
        return function.values.repeat(np.diff(function.first_steps, append=self.offsets[-1]), 0)


class OutputList(list):
    """A list with one array per recording, which scikit-learn's metrics reject.

    A metric would read recordings of equal length as samples with many targets, and return a
    wrong score silently. Its input validation looks up ``fit``, to detect an estimator.
    """

    @property
    def fit(self) -> Any:
        raise TypeError(
            "scikit-learn's metrics and scorers cannot read one array per recording. Leave "
            "scoring unset, apply np.concatenate to y_true and y_pred, or pass SlidingWindow a "
            "table with id, time and channels."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
