"""Which steps and channels a fitted model's output depends on."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, is_into_dataframe, is_pandas_dataframe
from sklearn.utils import get_tags

from sklearn_isa._base.inference import (
    call_response_method,
    compute_batch_size,
    find_input_estimator,
    find_observed_steps,
    read_frames,
    select_response_method,
)
from sklearn_isa._detector.scoring import group_indicators
from sklearn_isa._input.conversion import as_array, as_floats, contains_arrays, to_eager_native
from sklearn_isa._input.named import attach_channel_names
from sklearn_isa._input.sources import Source, open_source
from sklearn_isa._utils.parameters import check_count
from sklearn_isa._utils.progress import ProgressBar
from sklearn_isa._utils.warning import suppress_warnings

__all__ = ["occlusion_importance"]

_BAR_FORMAT = (
    "{l_bar}{bar}| {elapsed}<{remaining}"  # no count, as it advances by fractions of a sequence
)
_SPAN_AMPLITUDE = 0.01  # of the wave that occludes a flat span, in standard deviations

Region = tuple[slice | None, list[int]]  # steps, or None for the level, and channels


def occlusion_importance(
    estimator: Any,
    X: Any,
    *,
    span: int | str = "auto",
    baseline: Any = None,
    response_method: str = "auto",
    max_channels: int | None = 64,
    channels_first: bool | None = None,
    verbose: bool = True,
) -> list[np.ndarray]:
    """Measure how far the output moves when a span of one channel is occluded.

    Spans overlap by half, so by default the estimator runs on about 20 copies of a sequence for
    each channel. Read more in :doc:`/guide/explain`.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier, regressor, detector or transformer of sequences, or a pipeline.
    X : list of array-like of shape (n_steps, n_channels)
        The sequences to explain, as the estimator takes them.
    span : int or "auto", default="auto"
        Steps to occlude at a time. "auto" is a tenth of each sequence.
    baseline : float or array-like of shape (n_channels,), default=None
        The value that replaces a span. By default a straight line joins the values on either side,
        a flat span gets a small wave, and each channel is also shifted to its training mean.
    response_method : str, default="auto"
        The output to compare. "auto" is ``predict`` for a regressor, and otherwise the first of
        ``decision_function``, ``predict_proba``, ``transform``, ``score_samples`` and ``predict``.
    max_channels : int or None, default=64
        Maximum number of channels to examine. If there are more, they are selected by occluding
        whole channels in groups, and the rest get an importance of 0. None examines all.
    channels_first : bool, default=None
        Whether sequences are ``(channels, steps)``. By default, as the estimator's first step says.
    verbose : bool, default=True
        Whether to show a progress bar once the call has taken two seconds.

    Returns
    -------
    importances : list of ndarray of shape (n_steps, n_channels)
        For each value, the Euclidean distance that the output moved, averaged over the spans
        that cover it, or the distance for its channel's shift if that is larger. A changed label
        counts as 1, and a missing value gets 0. Steps always come first, and named channels are
        in the order of the first sequence of X.

    See Also
    --------
    sklearn_isa.plotting.ImportanceDisplay : Draw a sequence with its importance.
    sklearn.inspection.permutation_importance : The importance of a table's columns.

    References
    ----------
    M. D. Zeiler and R. Fergus, "Visualizing and Understanding Convolutional Networks", 2014.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.preprocessing import FunctionTransformer
    >>> from sklearn_isa.inspection import occlusion_importance
    >>> peak = FunctionTransformer(lambda X: [x.max() for x in X])
    >>> (importance,) = occlusion_importance(peak, [np.array([[0, 0], [0, 5], [0, 0]])])
    >>> importance
    array([[0., 0.],
           [0., 5.],
           [0., 0.]])
    """
    if span != "auto":
        check_count("span", span)
    if max_channels is not None:
        check_count("max_channels", max_channels)
    method, X = select_response_method(estimator, response_method), to_eager_native(X)
    # The estimator checks X as it was given, so that errors and warnings are about the user's data.
    getattr(estimator, method)(X)
    source, channels_first = open_estimator_input(estimator, X, channels_first)
    if baseline is not None:
        baseline = np.asarray(baseline, dtype=float)
        if baseline.shape not in ((), (source.n_channels,)):
            raise ValueError(
                f"baseline has shape {baseline.shape}, but X has {source.n_channels} channel(s)."
            )
        baseline = np.broadcast_to(baseline, source.n_channels)

    def compute_response(index: int, copies: np.ndarray) -> np.ndarray:
        batch = convert_to_input_format(copies, X, source, channels_first, index)
        return call_response_method(estimator, method, batch).reshape(len(copies), -1)

    is_label = method == "predict" and get_tags(estimator).estimator_type not in (None, "regressor")
    occluder = _Occluder(estimator, source, baseline)
    with (
        ProgressBar(
            total=len(source.lengths), bar_format=_BAR_FORMAT, delay=2, disable=not verbose
        ) as bar,
        suppress_warnings(),  # occluded copies are not the user's data
    ):
        return [
            _Explainer(
                as_floats(read_frames(source, index)),
                partial(compute_response, index),
                occluder,
                is_label,
            ).compute_importance(span, max_channels, bar.update)
            for index in range(len(source.lengths))
        ]


class _Occluder:
    """Removes the variation, the constancy or the mean of a part of a sequence, in place."""

    def __init__(self, estimator: Any, source: Source, baseline: np.ndarray | None) -> None:
        self.baseline = baseline
        self.means, self.scales = _get_channel_statistics(find_input_estimator(estimator), source)
        # A categorical column's indicators change together, so that they still sum to 1.
        self.siblings = {c: group for group in group_indicators(source.names) for c in group}

    def occlude_region(self, frames: np.ndarray, steps: slice | None, channels: list[int]) -> None:
        """Occlude ``steps`` of the channels, or their level if that is None. NaN stays NaN."""
        for channel in {c for first in channels for c in self.siblings.get(first, [first])}:
            values = frames[:, channel]
            observed = np.flatnonzero(~np.isnan(values))
            window = steps or slice(0, len(values))
            first, stop = observed.searchsorted([window.start, window.stop])
            inside, neighbors = (
                observed[first:stop],
                np.r_[observed[:first][-1:], observed[stop:][:1]],
            )
            if self.baseline is not None:
                values[inside] = self.baseline[channel]
            elif len(inside):
                is_whole = steps is not None and not len(neighbors)
                needs_wave = self._needs_wave(values[np.r_[inside, neighbors]], channel, is_whole)
                mean = values[inside].mean(dtype=float)
                if steps is None:
                    values += np.nan_to_num(self.means[channel] - mean)
                else:
                    values[inside] = (
                        np.interp(inside, neighbors, values[neighbors]) if len(neighbors) else mean
                    )
                if needs_wave:
                    amplitude = _SPAN_AMPLITUDE if len(neighbors) else 1
                    values[inside] += amplitude * self.scales[channel] * np.sin(inside / 2)

    def _needs_wave(self, values: np.ndarray, channel: int, is_whole: bool) -> bool:
        """Whether the values are flat, or would become so, in a channel that normally varies."""
        mean = self.means[channel]
        if channel in self.siblings or np.abs(values - mean).max() <= 1e-7 * abs(mean):
            return False
        return is_whole or (len(values) > 3 and not np.ptp(values))


class _Explainer:
    """Compares the output for one sequence with the outputs for its occluded copies."""

    def __init__(
        self,
        frames: np.ndarray,
        compute_response: Callable[[np.ndarray], np.ndarray],
        occluder: _Occluder,
        is_label: bool,
    ) -> None:
        self.frames, self.compute_response, self.occluder = frames, compute_response, occluder
        self.is_label, self.original = is_label, compute_response(np.array([frames]))

    def compute_importance(
        self, span: Any, max_channels: int | None, update_progress: Callable[[float], Any]
    ) -> np.ndarray:
        # Padding must not change the spans.
        length = len(self.frames) - int(find_observed_steps(self.frames)[::-1].argmax())
        span = -(-length // 10) if span == "auto" else min(span, length)
        starts = [*range(0, length - span, -(-span // 2)), length - span]
        windows: list[slice | None] = [slice(start, start + span) for start in starts]
        totals, counts = np.zeros(self.frames.shape), np.zeros((len(self.frames), 1))
        for window in windows:
            counts[window] += 1
        windows += [None] * (self.occluder.baseline is None)
        regions = [(w, [c]) for c in self._select_channels(max_channels) for w in windows]
        levels = np.zeros(self.frames.shape[1])
        for (steps, [c]), distance in zip(regions, self._iter_distances(regions), strict=True):
            if steps is None:
                levels[c] = distance
            else:
                totals[steps, c] += distance
            update_progress(1 / (len(regions) + 1e-6))  # rounding must not exceed the total
        return np.maximum(totals / np.maximum(counts, 1), levels) * ~np.isnan(self.frames)

    def _select_channels(self, limit: int | None) -> np.ndarray:
        """Occlude groups of whole channels, and keep the top quarter in each round."""
        channels = np.arange(self.frames.shape[1])
        while limit is not None and len(channels) > limit:
            groups = np.array_split(channels, min(4 * limit, len(channels)))
            variation, level = (
                list(self._iter_distances([(steps, group.tolist()) for group in groups]))
                for steps in (slice(0, len(self.frames)), None)
            )
            top = np.argsort(np.maximum(variation, level), kind="stable")[-limit:]
            channels = np.concatenate([groups[group] for group in sorted(top)])
        return channels

    def _iter_distances(self, regions: list[Region]) -> Iterator[float]:
        """Yield how far the output moves when each region is occluded."""
        batch_size = compute_batch_size(self.frames.size)
        for start in range(0, len(regions), batch_size):
            batch = regions[start : start + batch_size]
            copies = np.repeat(self.frames[None], len(batch), axis=0)
            for copy, (steps, channels) in zip(copies, batch, strict=True):
                self.occluder.occlude_region(copy, steps, channels)
            outputs = self.compute_response(copies)
            if self.is_label:
                yield from (outputs != self.original).any(axis=1)
            else:
                yield from np.linalg.norm(outputs.astype(float) - self.original, axis=1)


def _get_channel_statistics(estimator: Any, source: Source) -> tuple[np.ndarray, np.ndarray]:
    """Return the training mean and scale of each channel of X; NaN and 0 if they are unknown."""
    statistics = np.tile([[np.nan], [0]], source.n_channels)
    if (means := getattr(estimator, "channel_means_", None)) is not None:
        fitted = np.array([means, getattr(estimator, "channel_scales_", 0 * means)])
        names = list(getattr(estimator, "channel_names_", []))
        for channel, name in enumerate(source.names or ()):
            if name in names:
                statistics[:, channel] = fitted[:, names.index(name)]
        if np.isnan(statistics[0]).all() and fitted.shape == statistics.shape:
            statistics = fitted
    return statistics[0], statistics[1]


def open_estimator_input(
    estimator: Any, X: Any, channels_first: bool | None
) -> tuple[Source, bool]:
    """Open X as the estimator reads it. Also return the resolved ``channels_first``."""
    if channels_first is None:
        channels_first = bool(getattr(find_input_estimator(estimator), "channels_first", False))
    if names := _get_sequence_columns(X):
        # The others are for another branch of a ColumnTransformer.
        X = nw.from_native(X).select(nw.col(names)).to_native()
    return open_source(X, channels_first, None), channels_first


def _get_sequence_columns(X: Any) -> list[Any]:
    """Return the names of the array-valued columns, if X is a frame."""
    if not is_into_dataframe(X):
        return []
    columns = nw.from_native(X).iter_columns()
    return [column.name for column in columns if contains_arrays(as_array(column.to_native()))]


def convert_to_input_format(
    copies: np.ndarray, X: Any, source: Source, channels_first: bool, index: int
) -> Any:
    """Convert (n_copies, n_steps, n_channels) copies of sequence ``index`` to the format of X.

    The first step of a pipeline may accept no other format.
    """
    if source.table_width is not None:
        return (
            _make_frame_like(X, copies[:, :, 0], False) if is_into_dataframe(X) else copies[:, :, 0]
        )
    arranged = copies.swapaxes(1, 2) if channels_first else copies
    if names := _get_sequence_columns(X):
        table = nw.from_native(X)[[index] * len(copies)]
        column_values = [arranged] if len(names) < source.n_channels else copies.transpose(2, 0, 1)
        return table.with_columns(
            nw.new_series(name, list(column), backend=table.implementation)
            for name, column in zip(names, column_values, strict=True)
        ).to_native()
    first: Any = X[0] if isinstance(X, Sequence) else None
    if is_into_dataframe(first) and first.shape[not channels_first] == source.n_channels:
        return [_make_frame_like(first, copy, channels_first) for copy in arranged]
    if source.names is not None:
        if channels_first:  # only pandas names the rows
            return [get_pandas().DataFrame(copy, index=source.names) for copy in arranged]
        arranged = attach_channel_names(copies, tuple(source.names))
    if getattr(X, "ndim", None) == 3:
        return arranged
    return list(copies[:, :, 0] if source.lacks_channel_axis else arranged)


def _make_frame_like(frame: Any, values: np.ndarray, channels_first: bool) -> Any:
    if is_pandas_dataframe(frame):
        labels = {"index": frame.index} if channels_first else {"columns": frame.columns}
        return type(frame)(values, **labels)
    table = nw.from_native(frame)
    names = None if channels_first else table.columns
    return nw.from_numpy(values, names, backend=table.implementation).to_native()
