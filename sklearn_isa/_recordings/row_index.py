"""The assignment of a long table's rows to steps, at one sampling rate."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import gen_batches

from sklearn_isa._input.long_table import LongTable, check_key

_BLOCK_ROWS, _CONTEXT_ROWS = 2**20, 2**16
_MAX_GAP_STEPS = 2**14  # a longer gap is an outage too, and would only cost memory
_MAX_INTERVAL_RATIO = 1.1
_MIN_ROWS_FOR_INTERVAL = 8  # in fewer rows, lost rows look like a lower sampling rate


class RowIndex(NamedTuple):
    """Row ``order[i]`` of the table is at step ``steps[i]`` of the concatenated recordings."""

    order: np.ndarray  # (n_rows,)
    steps: np.ndarray  # (n_rows,), non-decreasing
    offsets: np.ndarray  # (n_recordings + 1,): the first step of each recording
    # (n_pieces, 3): first row, row count and sampling interval of each recording, or piece of one
    pieces: np.ndarray
    rows: LongTable  # its `table` and `describe_row` use the input's row order


def index_rows(table: nw.DataFrame, ids: list[str], time: str, freq: Any) -> RowIndex:
    keys, index = table[list(dict.fromkeys([*ids, time]))], None
    # Sorting takes 40 bytes per row, and a long log is usually sorted already.
    if len(table) > _BLOCK_ROWS and (freq is None or (isinstance(freq, str) and freq == "auto")):
        index = _index_sorted_rows(keys, ids, time, freq)
    if index is None:
        rows = LongTable(keys, ids, time)
        steps, intervals = rows.compute_steps(freq, _MAX_GAP_STEPS)
        offsets = np.append(0, (steps[rows.starts + rows.lengths - 1] + 1).cumsum())
        steps += offsets[:-1].repeat(rows.lengths)
        dtype = _choose_dtype(len(table))
        pieces = np.c_[rows.order[rows.starts], rows.lengths, intervals]
        index = RowIndex(rows.order.astype(dtype), steps.astype(dtype), offsets, pieces, rows)
    index.rows.table = table
    return index


def _choose_dtype(row_count: int) -> type:
    return np.int32 if row_count < 2**31 // 32 else np.int64  # `LongTable` bounds the added steps


def _index_sorted_rows(keys: nw.DataFrame, ids: list[str], time: str, freq: Any) -> RowIndex | None:
    """Index one block at a time, with context on both sides. Return None if that is not enough."""
    steps: np.ndarray = np.empty(len(keys), _choose_dtype(len(keys)))
    starts, pieces = [], []
    for block in gen_batches(len(keys), _BLOCK_ROWS):
        first = max(block.start - _CONTEXT_ROWS, 0)
        try:
            rows = LongTable(keys[first : block.stop + _CONTEXT_ROWS], ids, time)
            if (rows.order[1:] < rows.order[:-1]).any():
                return None
            local_steps, intervals = rows.compute_steps(freq, _MAX_GAP_STEPS)
        except ValueError:  # whether it is an error, and at which row, depends on the whole table
            return None
        increments = np.diff(local_steps, prepend=0)
        increments[rows.starts] = 1
        previous = steps[block.start - 1] if block.start else -1
        steps[block] = previous + increments[block.start - first : block.stop - first].cumsum()
        low = first + rows.starts
        starts.append(low[(block.start <= low) & (low < block.stop)])
        is_inside = (low < block.stop) & (low + rows.lengths > block.start)
        pieces.append(np.c_[low, rows.lengths, intervals][is_inside])
    first_rows = np.concatenate(starts)
    for name in ids:  # two spellings may be in different blocks
        check_key(keys[name][first_rows])
    offsets = np.append(steps[first_rows], steps[-1] + 1).astype(np.int64)
    return RowIndex(
        np.arange(len(keys), dtype=steps.dtype), steps, offsets, np.concatenate(pieces), rows
    )


def check_sampling_interval(index: RowIndex, expected: float | None) -> float | None:
    """Require one interval in all recordings, by default the median one, and return it."""
    first_rows, counts, intervals = index.pieces[~np.isnan(index.pieces[:, 2])].T
    if not len(intervals):
        return expected
    source = "most rows have" if expected is None else "the model was fitted on"
    if expected is None:
        expected = float(np.quantile(intervals, 0.5, weights=counts, method="inverted_cdf"))
    is_slower = (intervals > expected * _MAX_INTERVAL_RATIO) & (counts >= _MIN_ROWS_FOR_INTERVAL)
    if (is_different := is_slower | (intervals < expected / _MAX_INTERVAL_RATIO)).any():
        row, interval = int(first_rows[is_different][0]), intervals[is_different][0]
        raise ValueError(
            f"The recording at {index.rows.describe_row(row)} has another sampling rate: its "
            f"interval is {interval:g}, but {source} {expected:g} (in seconds, for datetimes). "
            "Set freq to the latter to resample, or freq=None to make each row one step."
        )
    return expected
