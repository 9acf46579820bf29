"""Extraction of windows from recordings, and application of an estimator to them in batches."""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from sklearn_isa._base.inference import (
    call_response_method,
    compute_batch_size,
    find_input_estimator,
)
from sklearn_isa._input.conversion import FRAMES, get_container_type, to_eager_native
from sklearn_isa._input.imputation import fill_missing
from sklearn_isa._input.named import attach_channel_names
from sklearn_isa._input.ragged import Ragged
from sklearn_isa._input.sources import open_source
from sklearn_isa._recordings.recordings import ListRecordings, Recordings
from sklearn_isa._recordings.tables import TableRecordings
from sklearn_isa._utils.progress import ProgressBar
from sklearn_isa._utils.warning import deduplicate_warnings


def is_long_table(model: Any, X: Any) -> bool:
    """Return whether a `SlidingWindow` reads X, which must be eager, as one row per step."""
    return model.time is not None and get_container_type(X) in FRAMES


def open_recordings(model: Any, X: Any) -> Recordings:
    """Open X with the channel order and the sampling interval of a fitted `SlidingWindow`."""
    X, names = to_eager_native(X), getattr(model, "channel_names_", None)
    names = None if names is None else names.tolist()
    if not is_long_table(model, X):
        return ListRecordings(X, open_source(X, model.channels_first, names))
    channels, interval = names or model.channels, model.sampling_interval_
    table = TableRecordings(X, model.id, model.time, channels, model.freq, interval)
    if table.n_channels != model.n_channels_ or (names and list(table.names or ()) != names):
        raise ValueError(
            f"The table has the channels {table.names}, but SlidingWindow was fitted on "
            f"{names or model.n_channels_}."
        )
    return table


def iter_windows(
    model: Any, recordings: Recordings, starts: np.ndarray, stops: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield each window as (n_steps, n_channels), a read-only view unless it is padded.

    A window that an outage shortens is padded with NaN, for estimators that need one length.
    """
    padding = np.zeros(len(starts), int) if model.causal_ else model.size_ - (stops - starts)
    if padding.any():
        padding[recordings.is_whole(starts, stops)] = 0
    counts, batch_size = (
        iter(padding.tolist()),
        compute_batch_size(model.size_ * recordings.n_channels),
    )
    for frames, block_starts, block_stops in recordings.iter_blocks(starts, stops, batch_size):
        for start, stop in zip(block_starts.tolist(), block_stops.tolist(), strict=True):
            window, count = frames[start:stop], next(counts)
            yield np.pad(window, ((0, count), (0, 0)), constant_values=np.nan) if count else window


def prepare_windows(model: Any, windows: Iterable[np.ndarray], names: Any) -> Iterator[np.ndarray]:
    """Fill, transpose and name the windows as ``model.estimator_`` requires."""
    reader = find_input_estimator(model.estimator_)
    is_transposed = getattr(reader, "channels_first", model.channels_first)
    allows_nan = hasattr(reader, "__sklearn_tags__") and get_tags(reader).input_tags.allow_nan
    names = None if is_transposed or names is None else tuple(names)
    for window in windows:
        # Filled from the window alone, so that a stream and a whole recording agree.
        if not allows_nan or (np.isnan(window[0, 0]) and np.isnan(window).all()):
            window = fill_missing(
                Ragged(window, np.array([len(window)])), model.channel_means_
            ).values
        window = window.T if is_transposed else window
        yield window if names is None else attach_channel_names(window, names)


def apply_to_windows(
    model: Any, method: str, recordings: Recordings, starts: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """Call a method of ``model.estimator_``, and return one row for each window."""
    windows = prepare_windows(
        model, iter_windows(model, recordings, starts, stops), recordings.names
    )
    batch_size = compute_batch_size(model.size_ * recordings.n_channels)
    output, batch_starts = np.empty(0), range(0, len(starts), batch_size)
    with deduplicate_warnings():
        for start, batch in zip(
            ProgressBar(batch_starts, unit="batch") if model.verbose else batch_starts,
            batched(windows, batch_size, strict=False),
            strict=True,
        ):
            result = call_response_method(model.estimator_, method, list(batch))
            if start == 0:
                output = np.empty((len(starts), *result.shape[1:]), result.dtype)
            # Text labels may be longer in a later batch.
            output = output.astype(np.result_type(output, result), copy=False)
            output[start : start + batch_size] = result
    return output
