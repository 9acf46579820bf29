"""The assignment of a long table's rows to sequences and steps."""

import datetime
import re
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_isa._input.conversion import add_context, find_text
from sklearn_isa._input.grid import infer_step_increments
from sklearn_isa._input.labels import normalize_labels
from sklearn_isa._input.named import Names, split_named
from sklearn_isa._input.ragged import compute_offsets, compute_step_indices

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "D": 86400}
_DURATION = re.compile(rf"(\d*\.?\d+)? ?({'|'.join(_SECONDS)})")
# Filling may add this many steps per row, plus a constant per sequence and per table.
_MAX_ADDED_PER_ROW, _MAX_ADDED_PER_SEQUENCE, _MAX_ADDED_PER_TABLE = 10, 1_000, 10_000_000
_FREQ_HINT = "Pass freq=<sampling interval> to resample, or freq=None to make each row one step."


class LongTable:
    """A table sorted by id and time, in which sorted row ``i`` is input row ``order[i]``.

    Sequence ``j`` has ``lengths[j]`` sorted rows, from ``starts[j]`` on. Column names are strings,
    because narwhals reads an integer as a position.
    """

    def __init__(self, table: nw.DataFrame, ids: list[str], time: str) -> None:
        self._ids, self._time = ids, time
        if not len(table):
            raise ValueError("The table needs at least one row.")
        for name in ids:
            check_key(table[name])
        _check_times(table[time])
        keys = list(dict.fromkeys([*ids, time]))
        # Rows with equal times keep their input order. Only pandas' sort is known to be stable.
        tie_breaker = [] if table.implementation.is_pandas() else ["__row__"]
        sorted_keys = table[keys].with_row_index("__row__").sort(keys + tie_breaker)
        self.order = sorted_keys["__row__"].to_numpy()
        is_start = np.logical_or.reduce([_find_changes(sorted_keys[name]) for name in ids])
        self.table = table[self.order] if (self.order[1:] < self.order[:-1]).any() else table
        self.starts = np.flatnonzero(np.r_[True, is_start])
        self.lengths = np.diff(self.starts, append=len(table))

    def describe_row(self, row: int) -> str:
        return ", ".join(f"{key}={self.table.item(row, key)}" for key in (*self._ids, self._time))

    def get_value_per_id(self, name: str) -> nw.Series:
        """Return each id's value in a column, which may be null in some of the id's rows."""
        column = self.table[name]
        rows = np.flatnonzero(~is_missing(column))
        sequence_indices = np.arange(len(self.starts)).repeat(self.lengths)[rows]
        changes = _find_changes(column if len(rows) == len(column) else column[rows])
        if (varies := changes & (np.diff(sequence_indices) == 0)).any():
            previous, row = rows[varies.argmax() :][:2].tolist()
            values = f"{column.item(previous)!r} and {column.item(row)!r}"
            raise ValueError(f"Column {name!r} varies within {self.describe_row(row)}: {values}.")
        selected = self.starts.copy()
        selected[sequence_indices] = rows
        return nw.maybe_reset_index(column[selected])

    def compute_steps(self, freq: Any, max_gap: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return each sorted row's step in its sequence, and each sequence's sampling interval.

        The interval is in seconds for datetimes, and is NaN if it is unknown. With ``max_gap``, a
        longer gap is shortened to that many steps, and only the table's limit applies.
        """
        if freq is None:
            return compute_step_indices(self.lengths), np.full(len(self.starts), np.nan)
        times = convert_times(self.table[self._time].to_numpy())
        # Subtract before the cast to float, which would round nanoseconds since 1970.
        elapsed = times - times[self.starts].repeat(self.lengths)
        elapsed = elapsed / (np.timedelta64(1, "s") if times.dtype.kind in "mM" else 1)
        if isinstance(freq, str) and freq == "auto":
            steps, periods = self._infer_steps(times, elapsed)
        else:
            periods = np.full(len(self.starts), _parse_freq(freq, times.dtype.kind in "mM"))
            if self.table[self._time].dtype == nw.Float32:
                is_coarse = np.spacing(np.abs(times, dtype=np.float32)) > periods[0]
                self._reject_rows(is_coarse, "is coarser than freq", "Use float64, not float32.")
            # A row half way between two steps goes to the later one, despite rounding errors.
            steps = np.floor(elapsed / periods[0] + (0.5 + 1e-6))
        if max_gap:
            removed = (np.diff(steps, prepend=0) - max_gap).clip(min=0).cumsum()
            steps -= removed - removed[self.starts].repeat(self.lengths)
        excess = steps[self.starts + self.lengths - 1] + 1 - (1 + _MAX_ADDED_PER_ROW) * self.lengths
        if excess.sum() > _MAX_ADDED_PER_TABLE or (
            excess.max() > _MAX_ADDED_PER_SEQUENCE and not max_gap
        ):
            gaps = np.diff(steps, append=0) * (excess == excess.max()).repeat(self.lengths)
            raise ValueError(
                f"The gap after {self.describe_row(int(gaps.argmax()))} is too long to fill, with "
                f"{gaps.max():,.0f} steps. Correct the time, or split the id there. {_FREQ_HINT}"
            )
        return steps.astype(np.int64), periods

    def _infer_steps(self, times: np.ndarray, elapsed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `compute_steps` for ``freq="auto"``, with the steps as floats."""
        intervals = np.diff(elapsed, append=np.nan)  # from each row to the next of its sequence
        intervals[self.starts[1:] - 1] = np.nan
        hint = "Drop the duplicates, or load float32 or rounded times with more precision."
        self._reject_rows(intervals == 0, "has a duplicate time", hint)
        steps = compute_step_indices(self.lengths).astype(np.float64)
        periods = np.fmin.reduceat(intervals, self.starts)
        if (is_uneven := np.fmax.reduceat(intervals, self.starts) > 1.001 * periods).any():
            rows = np.flatnonzero(is_uneven.repeat(self.lengths) & ~np.isnan(intervals))
            counts = self.lengths[is_uneven] - 1
            increments, fitted = infer_step_increments(intervals[rows], counts, times[rows])
            totals, periods[is_uneven] = np.r_[0, increments.cumsum()], fitted
            steps[rows + 1] = totals[1:] - totals[compute_offsets(counts)].repeat(counts)
            hint = "Its many irregular gaps may be lost rows or the sampling schedule."
            is_ambiguous = (is_uneven & np.isnan(periods)).repeat(self.lengths)
            self._reject_rows(is_ambiguous, "is ambiguous in the sequence that starts", hint)
        return steps, periods

    def _reject_rows(self, mask: np.ndarray, problem: str, hint: str) -> None:
        """Raise an error about the time of the first sorted row in the mask, if there is one."""
        if mask.any():
            location = self.describe_row(int(mask.argmax()))
            raise ValueError(f"Column {self._time!r} {problem} at {location}. {hint} {_FREQ_HINT}")

    def split_sequences(self, values: np.ndarray, names: Names, freq: Any) -> list[np.ndarray]:
        """Split sorted rows into sequences. A step is the mean of its rows, or NaN without any."""
        steps, _ = self.compute_steps(freq)
        lengths = steps[self.starts + self.lengths - 1] + 1
        indices = steps + compute_offsets(lengths).repeat(self.lengths)
        first_rows = np.flatnonzero(np.diff(indices, prepend=-1))
        if len(first_rows) < len(values):
            is_valid = ~np.isnan(values)
            sums = np.add.reduceat(np.where(is_valid, values, 0), first_rows, dtype=np.float64)
            counts = np.add.reduceat(is_valid, first_rows)
            values = (sums / np.where(counts, counts, np.nan)).astype(values.dtype)
        if len(values) < lengths.sum():
            observed, values = values, np.full((lengths.sum(), len(names)), np.nan, values.dtype)
            values[indices[first_rows]] = observed
        return list(split_named(values, lengths, names))


def is_missing(column: nw.Series) -> np.ndarray:
    return np.isnan(column.to_numpy()) if column.dtype.is_float() else column.is_null().to_numpy()


def check_key(column: nw.Series) -> None:
    """Reject an id, label or group column with missing values or two spellings of one value."""
    _check_not_missing(column, is_missing(column))
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        return
    values = column.unique(maintain_order=True).to_list()
    spellings: dict[str, Any] = {}
    for key, value in zip(normalize_labels(np.array(values, object)), values, strict=True):
        if key == "":
            _check_not_missing(column, (column == value).to_numpy())
        if (other := spellings.setdefault(str(key), value)) is not value:
            raise ValueError(
                f"Column {column.name!r} contains both {other!r} and {value!r}, which differ only "
                "in type, surrounding spaces or Unicode normal form. Use one spelling."
            )


def _check_not_missing(column: nw.Series, mask: np.ndarray) -> None:
    if mask.any():
        raise ValueError(f"Column {column.name!r} has missing values, as in row {mask.argmax()}.")


def _check_times(times: nw.Series) -> None:
    is_float = times.dtype.is_float()
    _check_not_missing(times, ~np.isfinite(times.to_numpy()) if is_float else is_missing(times))
    if times.dtype.is_numeric() or times.dtype.is_temporal():
        return
    # pandas stores dates and periods as objects, which sort correctly.
    elements = times.to_list()
    if (row := find_text(elements)) is not None or times.dtype == nw.Categorical:
        raise ValueError(
            f"Column {times.name!r} contains text or categories, such as {elements[row or 0]!r} "
            f"in row {row or 0}, and '10' can sort before '2'. Convert it to numbers or datetimes."
        )
    with add_context(f"Column {times.name!r} cannot be sorted", "Convert it to one time type."):
        min(elements)


def _find_changes(column: nw.Series) -> np.ndarray:
    """Return whether each value after the first differs from the previous one."""
    if column.dtype in (nw.String, nw.Categorical, nw.Enum):
        # Converting to Python strings would take ten times as long.
        return (column != column.shift(1)).fill_null(True).to_numpy()[1:].astype(bool)
    values = column.to_numpy()
    return values[1:] != values[:-1]


def convert_times(times: np.ndarray) -> np.ndarray:
    """Return times as numpy datetimes, durations or 64-bit numbers."""
    if times.dtype != object:
        return times if times.itemsize == 8 else times.astype(float)
    elements = [x.to_timestamp() if hasattr(x, "to_timestamp") else x for x in times.tolist()]
    if isinstance(elements[0], datetime.time):
        elements = [datetime.datetime.combine(datetime.date.min, time) for time in elements]
    if isinstance(first := elements[0], datetime.date):
        return np.datetime64(str(first)[:19]) + np.array([x - first for x in elements], "m8[us]")
    return np.array(elements, "m8[us]" if isinstance(first, datetime.timedelta) else float)


def _parse_freq(freq: Any, is_temporal: bool) -> float:
    """Return an explicit ``freq`` as a number, in seconds for datetimes and durations."""
    period: Any = freq if isinstance(freq, Real) and not is_temporal else np.nan
    if isinstance(freq, datetime.timedelta | np.timedelta64):
        period = freq / np.timedelta64(1_000_000, "us") if is_temporal else np.nan
    elif is_temporal and isinstance(freq, str) and (parts := _DURATION.fullmatch(freq)):
        period = float(parts[1] or 1) * _SECONDS[parts[2]]
    if not period > 0:
        kind = "duration, such as '20ms' or a timedelta" if is_temporal else "number"
        raise ValueError(f"freq must be 'auto', None or a positive {kind}. Got {freq!r}.")
    return float(period)
