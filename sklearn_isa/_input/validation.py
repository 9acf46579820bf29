"""Validation of X: its shape, its values, and its consistency with the fitted estimator."""

from collections.abc import Iterator
from itertools import compress
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import validate_data

from sklearn_isa._input.conversion import as_floats, to_eager_native
from sklearn_isa._input.matching import EQUALS, get_column_name
from sklearn_isa._input.panels import PANEL_HINT, check_label_order, is_panel
from sklearn_isa._input.ragged import Ragged, iter_row_blocks, iter_slices_by_cost
from sklearn_isa._input.sources import LONG_TABLE_HINT, Indices, Source, get_axis_hint, open_source
from sklearn_isa._utils.warning import warn

MAX_STEPS = 10_000_000
MAX_CHANNELS = 4_096

_MAX_BLOCK_ELEMENTS = 2**17  # fits in cache, so several passes over a block read memory once
_MAX_SUSPECT_STEPS = 12
_MAX_AXIS_RATIO = 10  # times as many channels, or sequences, as steps
_MINIMUM = "a minimum of 1 is required"  # the text that scikit-learn's checks expect
_LIST_HINT = "If X is one sequence, pass it in a list: [X]."
_MAX_VALUE = float(np.finfo(np.float32).max)


class AllMissingSequenceError(ValueError):
    """A sequence contains only missing values."""


class Sequences:
    """Validated sequences, which stay in the user's container until they are taken."""

    def __init__(self, source: Source, lengths: np.ndarray, indices: Any = None) -> None:
        self._source, self._source_indices, self.lengths = source, indices, lengths
        self.n_channels, self.channel_names = source.n_channels, source.names
        self.to_input_layout = source.to_input_layout

    def __len__(self) -> int:
        return len(self.lengths)

    def select(self, indices: np.ndarray) -> Self:
        """Return the sequences at ``indices`` without copying their values."""
        source_indices = indices if self._source_indices is None else self._source_indices[indices]
        return type(self)(self._source, self.lengths[indices], source_indices)

    def take(self, indices: Indices) -> Ragged:
        """Return these sequences without padding. The values may be a strided view of X."""
        if not len(lengths := self.lengths[indices]):
            return Ragged(np.empty((0, self.n_channels), dtype=np.float32), lengths)
        indices = indices if self._source_indices is None else self._source_indices[indices]
        is_whole = self.lengths is self._source.lengths
        return Ragged(as_floats(self._source.read(indices, None if is_whole else lengths)), lengths)

    def iter_blocks(self) -> Iterator[np.ndarray]:
        """Yield all frames in order, as (n_frames, n_channels) blocks that fit in cache."""
        for indices in iter_slices_by_cost(self.lengths, _MAX_BLOCK_ELEMENTS // self.n_channels):
            yield from iter_row_blocks(self.take(indices).values, _MAX_BLOCK_ELEMENTS)


def read_sequences(
    estimator: Any, X: Any, *, reset: bool, y: Any = None, reference: Any = None
) -> Sequences:
    """Check X, and record its channels on the estimator or compare them with those recorded.

    ``reset=True`` sets ``n_channels_``; ``channel_names_`` if channels are named; and
    ``n_features_in_`` and ``feature_names_in_`` if X is a 2-D table. Named channels are then read
    in the order of ``reference``, if that is a fitted estimator. In a fit, X may also be
    `Sequences` that an enclosing estimator has validated.
    """
    if reset:
        for name in ("channel_names_", "n_features_in_", "feature_names_in_"):
            vars(estimator).pop(name, None)
    sequences = X
    if not isinstance(X, Sequences):
        names = getattr(reference if reset else estimator, "channel_names_", None)
        X, channels_first = to_eager_native(X), estimator.channels_first
        source = open_source(X, channels_first, None if names is None else names.tolist())
        _check_sizes(source, channels_first)
        if y is not None:
            _check_labels(source, X, y)
        if not reset:
            _check_against_fit(estimator, source, X)
        sequences = Sequences(source, _scan_values(source))
        if not reset:
            _warn_of_empty_channels(sequences, names, sequences.lengths is not source.lengths)
        elif message := _get_shape_warning(source, channels_first, y):
            warn(message)
        if reset and source.table_width is not None:
            validate_data(estimator, X, skip_check_array=True)
            estimator.n_features_in_ = source.table_width
    if reset:
        estimator.n_channels_ = sequences.n_channels
        if sequences.channel_names is not None:
            estimator.channel_names_ = np.array(sequences.channel_names, dtype=object)
    return sequences


def is_nested_table(X: Any) -> bool:
    """Return whether X is ``table.tolist()``, whose width scikit-learn checks in later calls."""
    has_rows = isinstance(X, list) and all(isinstance(row, list) for row in X)
    return has_rows and len(set(map(len, X))) == 1 and np.ndim(X[0]) == 1


def _check_labels(source: Source, X: Any, y: Any) -> None:
    count = len(source.lengths)
    shape = y.shape if hasattr(y, "shape") else np.asarray(y, dtype=object).shape
    if shape and shape[0] != count:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {count} and {shape[0]}."
            + (f" {LONG_TABLE_HINT}" if source.n_channels == 1 and count > shape[0] else "")
            + (f" {PANEL_HINT}" if is_panel(X) and len(X) == shape[0] else "")
        )
    check_label_order(X, to_eager_native(y))


def _warn_of_empty_channels(sequences: Sequences, names: Any, has_nan: bool) -> None:
    """Warn of channels that are all NaN, and of columns in which no fitted category occurs."""
    if not has_nan and (names is None or EQUALS not in "".join(names)):
        return
    names = range(sequences.n_channels) if names is None else names
    columns = [get_column_name(name) if EQUALS in str(name) else name for name in names]
    empty, floors = set(columns), [0 if EQUALS in str(name) else -np.inf for name in names]
    for block in sequences.iter_blocks():
        if not (empty := empty - set(compress(columns, np.fmax.reduce(block) > floors))):
            return
    warn(f"Channels {sorted(empty)[:10]} contain only NaN or categories that were not seen in fit.")


def _check_against_fit(estimator: Any, source: Source, X: Any) -> None:
    name, expected = type(estimator).__name__, estimator.n_channels_
    if source.n_channels != expected:
        message = f"X has {source.n_channels} channel(s), but {name} was fitted on {expected}."
        if (source.lengths == expected).all():
            is_single = source.lacks_channel_axis
            message += f" {_LIST_HINT if is_single else get_axis_hint(estimator.channels_first)}"
        if source.table_width is not None:
            message += f" A 2-D table is read as one univariate sequence per row. {LONG_TABLE_HINT}"
        raise ValueError(f"{message} {PANEL_HINT}" if is_panel(X) else message)
    if source.table_width is not None and hasattr(estimator, "n_features_in_"):
        # scikit-learn's check is slow, and always passes for an unnamed table of this width.
        unnamed = isinstance(X, np.ndarray) and not hasattr(estimator, "feature_names_in_")
        if not unnamed or source.table_width != estimator.n_features_in_:
            validate_data(estimator, X, reset=False, skip_check_array=True)
    elif source.table_width == 1:
        raise ValueError(f"X has width 1, so each sequence would have one step. {_LIST_HINT}")


def _check_sizes(source: Source, channels_first: bool) -> None:
    if not len(lengths := source.lengths):
        raise ValueError(f"X contains no sequences, while {_MINIMUM}.")
    if source.table_width == 0:
        raise ValueError(f"X has 0 feature(s) (shape=({len(lengths)}, 0)) while {_MINIMUM}.")
    if source.n_channels == 0 or np.count_nonzero(lengths) < len(lengths):
        raise ValueError(f"Sequence {lengths.argmin()} is empty.")
    if source.n_channels > MAX_CHANNELS:
        message = f"X has {source.n_channels:,} channels, and the limit is {MAX_CHANNELS:,}."
        raise ValueError(f"{message} {get_axis_hint(channels_first)}")
    if lengths[lengths.argmax()] > MAX_STEPS:
        message = f"Sequence {lengths.argmax()} has {lengths.max():,} steps"
        raise ValueError(f"{message}, and the limit is {MAX_STEPS:,}. Split or downsample it.")


def _get_shape_warning(source: Source, channels_first: bool, y: Any) -> str | None:
    """Return a warning if the shape of X is valid, but suggests that its axes are swapped."""
    count, steps, channels = len(source.lengths), int(source.lengths[0]), source.n_channels
    if steps > _MAX_SUSPECT_STEPS or source.names is not None or (source.lengths != steps).any():
        return None
    reading = f"X is read as {count:,} sequence(s) of {steps} step(s) and {channels:,} channel(s)."
    if channels >= _MAX_AXIS_RATIO * max(steps, 2):
        return f"{reading} {get_axis_hint(channels_first)}"
    # A y of this length has confirmed that each row is a sequence.
    if not source.lacks_channel_axis or y is not None or count < _MAX_AXIS_RATIO * max(steps, 5):
        return None
    if steps == 2:
        # scikit-learn's checks fit on points in the plane. Unlike frames, those are unordered.
        values = source.read(slice(_MAX_BLOCK_ELEMENTS)).astype(np.float64)
        if not np.abs(values[2:] - values[:-2]).mean() < values.std() / 4:
            return None
    return f"{reading} {_LIST_HINT} {LONG_TABLE_HINT} If rows are sequences, pass X[:, :, None]."


def _scan_values(source: Source) -> np.ndarray:
    """Check every value, and return the lengths without padding: the same array if none is NaN."""
    lengths, budget = source.lengths, _MAX_BLOCK_ELEMENTS // source.n_channels
    for indices in [slice(0, 1)] if len(lengths) == 1 else iter_slices_by_cost(lengths, budget):
        values = source.read(indices)
        # NaN fails the comparison too, so clean data needs nothing more.
        if not max(-float(values.min()), float(values.max())) <= _MAX_VALUE:
            _check_range(block := Ragged(values, source.lengths[indices]), indices.start)
            lengths = lengths.copy() if lengths is source.lengths else lengths
            lengths[indices] = _compute_unpadded_lengths(block)
    if lengths is not source.lengths and (is_all_nan := lengths == 0).any():
        message = f"Sequence {is_all_nan.argmax()} contains only NaN"
        if source.table_width is None:
            raise AllMissingSequenceError(f"{message}.")
        # scikit-learn expects an estimator that allows NaN to take it anywhere in a table.
        warn(f"{message} ({is_all_nan.sum()} in total), and is filled with the training mean.")
        lengths[is_all_nan] = source.table_width
    return lengths


def _check_range(block: Ragged, first_index: int) -> None:
    low, high = np.fmin.reduce(block.values, axis=None), np.fmax.reduce(block.values, axis=None)
    if max(-float(low), float(high)) > _MAX_VALUE:
        frame, channel = np.argwhere(np.abs(block.values) > np.float64(_MAX_VALUE))[0]
        index, value = block.starts.searchsorted(frame, "right") - 1, block.values[frame, channel]
        cause = "infinity" if np.isinf(value) else f"{value:.3g}, which is too large for float32,"
        raise ValueError(
            f"Sequence {first_index + index} contains {cause} at step "
            f"{frame - block.starts[index]}, channel {channel}. Use NaN for a missing value."
        )


def _compute_unpadded_lengths(block: Ragged) -> np.ndarray:
    """Return the lengths up to each sequence's last frame that is not all NaN."""
    values, lengths = block
    if not np.isnan(values[lengths.cumsum() - 1]).all(axis=1).any():
        return lengths
    starts, ends = block.starts, np.zeros_like(lengths)
    # Only a single sequence has several chunks, so `starts` is valid for each.
    for start in range(0, len(values), step := _MAX_BLOCK_ELEMENTS // values.shape[1]):
        is_observed = ~np.isnan(values[start : start + step]).all(axis=1)
        frame_ends = (start + 1 + np.arange(len(is_observed))) * is_observed
        ends = np.maximum(ends, np.maximum.reduceat(frame_ends, starts))
    return np.maximum(ends - starts, 0)
