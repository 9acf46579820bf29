"""Recordings in a long table, with one label and one result for each row."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import gen_batches

from sklearn_isa._input.conversion import get_container_type, to_eager_native
from sklearn_isa._input.long_channels import encode_column
from sklearn_isa._input.long_frame import as_names, open_table
from sklearn_isa._input.long_table import convert_times
from sklearn_isa._recordings.geometry import StepFunction
from sklearn_isa._recordings.labels import (
    UNLABELED,
    StepLabels,
    check_row_order,
    encode_labels,
    read_step_labels,
)
from sklearn_isa._recordings.recordings import BLOCK_STEPS, Recordings
from sklearn_isa._recordings.row_index import check_sampling_interval, index_rows

_MAX_VALUE = np.finfo(np.float32).max


class TableRecordings(Recordings):
    """Reads frames from the table's own columns on demand, so that they are never copied whole.

    Row ``order[i]`` of the table is at step ``steps[i]``, and ``steps`` is non-decreasing.
    """

    def __init__(
        self, X: Any, id: Any, time: Any, channels: Any, freq: Any, interval: float | None
    ) -> None:
        """``interval`` is the sampling interval to require, or None for the most common one."""
        self._X, self.id_names, self.time_name = X, as_names(id), str(time)
        keys, channels = [*self.id_names, self.time_name], as_names(channels)
        self.table, _ = open_table(X, keys, channels)
        if len(self.table) < len(X):
            raise ValueError(
                f"{len(X) - len(self.table)} row(s) of the table are empty, and cannot have a "
                "result. Drop them from X and y."
            )
        index = index_rows(self.table, self.id_names, self.time_name, freq)
        self.interval = check_sampling_interval(index, interval)
        self.order, self.steps, self.offsets, _, rows = index
        self._has_shared_steps = bool((self.steps[1:] == self.steps[:-1]).any())

        pairs = [pair for name in channels for pair in encode_column(rows, name)]
        for name, values in pairs:
            if (is_invalid := (values > _MAX_VALUE) | (values < -_MAX_VALUE)).any():
                raise ValueError(
                    f"Column {name!r} contains infinity, or a value too large for float32, at "
                    f"{rows.describe_row(int(is_invalid.argmax()))}. Use NaN for a missing value."
                )
        self.names, self._columns = zip(*pairs, strict=True)
        self.n_channels, self._dtype = len(pairs), np.result_type(*self._columns)

    def find_positions(self, steps: Any) -> np.ndarray:
        """Return the position in ``order`` of the first row at or after each step."""
        return self.steps.searchsorted(np.asarray(steps, dtype=self.steps.dtype))

    def read(self, start: int, stop: int) -> np.ndarray:
        positions = slice(*self.find_positions([start, stop]))
        rows, steps = self.order[positions].astype(np.intp), self.steps[positions] - start
        frames = np.full((stop - start, self.n_channels), np.nan, self._dtype)
        for channel, column in zip(frames.T, self._columns, strict=True):
            values = column[rows]
            if self._has_shared_steps:  # a step is the mean of its rows
                is_valid = ~np.isnan(values)
                counts = np.bincount(steps[is_valid], minlength=len(frames))
                sums = np.bincount(steps[is_valid], values[is_valid], len(frames))
                channel[:] = sums / np.where(counts, counts, np.nan)
            else:
                channel[steps] = values
        frames.flags.writeable = False
        return frames

    def read_labels(self, y: Any) -> StepLabels:
        y = to_eager_native(y)
        if (count := 1 if np.isscalar(y) else len(y)) != len(self.order):
            raise ValueError(
                f"X has {len(self.order)} rows, but its labels or weights have length {count}. "
                "A table takes one for each row."
            )
        check_row_order(self._X, y)
        rows = y.iloc if get_container_type(y).startswith("pandas") else y
        return encode_labels(
            read_step_labels(rows[block], block.stop - block.start, "The table")
            for block in gen_batches(count, BLOCK_STEPS)
        )

    def convert_to_steps(self, labels: StepLabels) -> StepLabels:
        codes = np.full(self.offsets[-1], UNLABELED, np.int32)
        for block in gen_batches(len(self.order), BLOCK_STEPS):
            row_codes = labels.codes[self.order[block]]
            is_labeled = row_codes != UNLABELED
            codes[self.steps[block][is_labeled]] = row_codes[is_labeled]
        return StepLabels(labels.values, codes)

    def evaluate_rows(self, function: StepFunction) -> np.ndarray:
        values = function.values
        output = np.empty((len(self.order), *values.shape[1:]), values.dtype)
        for block in gen_batches(len(output), max(BLOCK_STEPS // values[:1].size, 1)):
            output[self.order[block]] = values[function.find_indices(self.steps[block])]
        return output

    def compute_times(self, start: int, stop: int) -> np.ndarray:
        """Return local datetimes, or numbers, for one recording's steps. Durations are seconds."""
        positions = np.arange(*self.find_positions([start, stop]))
        column = self.get_column(self.time_name, positions)
        if getattr(column.dtype, "time_zone", None):
            column = column.dt.replace_time_zone(None)
        times = convert_times(column.to_numpy())
        times = times / np.timedelta64(1, "s") if times.dtype.kind == "m" else times
        unit = np.timedelta64(1, "us") if times.dtype.kind == "M" else 1.0
        elapsed = np.interp(
            np.arange(start, stop), self.steps[positions], (times - times[0]) / unit
        )
        return times[0] + elapsed * unit

    def get_column(self, name: str, positions: np.ndarray) -> nw.Series:
        """Return a column's values at these positions in ``order``."""
        return nw.maybe_reset_index(self.table[name][self.order[positions]])
