"""A recording with its segments, events or scores."""

__lazy_modules__ = ["matplotlib.dates"]

from typing import Any, Self

import numpy as np
from matplotlib.dates import ConciseDateFormatter, date2num
from sklearn.base import is_outlier_detector, is_regressor
from sklearn.utils.validation import check_is_fitted

from sklearn_isa._base.inference import find_observed_steps, select_response_method
from sklearn_isa._recordings.geometry import find_runs, find_spans
from sklearn_isa._recordings.labels import UNLABELED, concatenate_labels, read_step_labels
from sklearn_isa._recordings.recordings import Recordings
from sklearn_isa._recordings.tables import TableRecordings
from sklearn_isa._recordings.windows import open_recordings
from sklearn_isa.plotting._display import (
    MAX_PLOTTED_CHANNELS,
    Display,
    add_side_legend,
    as_frames,
    escape_text,
    get_class_colors,
    plot_channels,
)


class TimelineDisplay(Display):
    """A recording, with one row per channel, above bars of labels and a curve of scores.

    Parameters
    ----------
    recording : array-like of shape (n_steps, n_channels)
        The values. Each channel is scaled to fill its row.
    times : array-like of shape (n_steps,), default=None
        Increasing numbers or numpy datetimes for the horizontal axis. By default, the steps.
    events : array-like of bool of shape (n_steps,), default=None
        Steps to shade, such as anomalies.
    labels, true_labels : array-like of shape (n_steps,), default=None
        Predicted and true labels. A step without a label is left blank.
    scores : array-like of shape (n_steps,) or (n_steps, n_curves), default=None
        Anomaly scores, probabilities or targets.
    score_name : str, default="score"
        What the scores are.
    curve_names, channel_names : list of str, default=None
        Names for the columns of ``scores`` and of ``recording``.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and the figure of the plot.
    score_ax_ : matplotlib Axes or None
        Where the scores were drawn.

    See Also
    --------
    sklearn_isa.SlidingWindow : Give a label or a score for every step.

    Examples
    --------
    >>> from sklearn_isa.plotting import TimelineDisplay
    >>> display = TimelineDisplay([0, 1, 5, 6], labels=["sit", "sit", "run", "run"]).plot()
    """

    def __init__(
        self,
        recording: Any,
        *,
        times: Any = None,
        events: Any = None,
        labels: Any = None,
        true_labels: Any = None,
        scores: Any = None,
        score_name: str = "score",
        curve_names: Any = None,
        channel_names: Any = None,
    ) -> None:
        self.recording, self.labels, self.true_labels = recording, labels, true_labels
        self.times, self.events, self.scores, self.score_name = times, events, scores, score_name
        self.curve_names, self.channel_names = curve_names, channel_names

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        index: int = 0,
        response_method: str = "auto",
        **plot_options: Any,
    ) -> Self:
        """Apply the estimator to one recording and plot the result.

        Parameters
        ----------
        estimator : SlidingWindow
            Fitted, or a fitted search over one.
        X : DataFrame, or list of array-like of shape (n_steps, n_channels)
            Recordings. A table is drawn on its time axis.
        y : array-like of shape (n_rows,), or list of them, default=None
            Their true labels or targets.
        index : int, default=0
            Which recording to show. Those of a table are sorted by id.
        response_method : str, default="auto"
            "predict", "predict_proba", "decision_function" or "score_samples". "auto" is
            ``predict`` for a classifier, a clusterer or a regressor, and a detector's scores,
            with its events shaded.
        **plot_options : dict
            ``ax`` and the other arguments of :meth:`plot`.

        Returns
        -------
        display : TimelineDisplay
            The drawn display.
        """
        model = getattr(estimator, "best_estimator_", estimator)
        check_is_fitted(model)
        method = select_response_method(model.estimator_, response_method, per_step=True)
        recordings = open_recordings(model, X)
        index = range(len(recordings.offsets) - 1)[index]
        start, stop = recordings.offsets[index : index + 2]
        frames = recordings.read(start, stop)
        sample = [frames.T if model.channels_first else frames]
        is_missing, offsets = ~find_observed_steps(frames), np.array([0, len(frames)])
        spans = find_spans(is_missing, offsets, model.max_gap_, model.causal_)
        is_valid = (~spans.is_outage).repeat(spans.stops - spans.starts)
        output = _mask_steps(getattr(model, method)(sample)[0], is_valid)
        y_true = None if y is None else _read_true_labels(recordings, y, start, is_valid)

        display = cls(frames, channel_names=recordings.names)
        if isinstance(recordings, TableRecordings):
            display.times = recordings.compute_times(start, stop)
        if (
            is_outlier_detector(model.estimator_)
            and method != "predict"
            and hasattr(model, "predict")
        ):
            display.events = model.predict(sample)[0] == -1
        if is_regressor(model.estimator_):
            display.scores, display.score_name = output, "target"
            if y_true is not None:
                display.scores, suffixes = np.c_[output, y_true], [""]
                if output.ndim > 1:
                    suffixes = [f" {column}" for column in range(output.shape[1])]
                display.curve_names = [a + b for a in ("predicted", "true") for b in suffixes]
        elif method == "predict":
            display.labels, display.true_labels = output, y_true
        else:
            display.scores, display.true_labels = output, y_true
            display.score_name = "probability" if method == "predict_proba" else "score"
            if output.shape[1:] == (len(getattr(model, "classes_", [])),):
                display.curve_names = model.classes_
        return display.plot(**plot_options)

    def plot(self, ax: Any = None, *, channels: Any = None) -> Self:
        """Draw the recording.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to plot on. By default, a new figure is created.
        channels : list of int, default=None
            By default the first eight.

        Returns
        -------
        display : TimelineDisplay
            This display.
        """
        frames = as_frames(self.recording)
        scores = None if self.scores is None else as_frames(self.scores)
        if scores is not None and len(scores) != len(frames):
            raise ValueError(f"The recording has {len(frames)} steps, but {len(scores)} scores.")
        label_rows = {
            name: read_step_labels(labels, len(frames), "The recording")
            for name, labels in (("predicted", self.labels), ("true", self.true_labels))
            if labels is not None
        }
        channels = (
            range(min(frames.shape[1], MAX_PLOTTED_CHANNELS)) if channels is None else channels
        )

        ax = self._init_axes(ax)
        times = np.arange(len(frames)) if self.times is None else np.asarray(self.times)
        if len(times) != len(frames):
            raise ValueError(f"The recording has {len(frames)} steps, but {len(times)} times.")
        if is_date := times.dtype.kind == "M":
            times = date2num(times)
        half_step = np.median(np.diff(times)) / 2 if len(times) > 1 else 0.5
        edges = np.append(times - half_step, times[-1] + half_step)
        plot_channels(ax, frames, channels, self.channel_names, times)
        ax.set(xlim=edges[[0, -1]], xlabel="step" if self.times is None else "time")
        if self.events is not None:
            bars = _compute_bars(np.asarray(self.events, dtype=bool), edges)
            ax.broken_barh(bars, (0, len(channels)), color="tab:red", alpha=0.25)
        bottom, height = float(len(channels)), 0.08 * len(channels) + 0.1
        if label_rows:
            _plot_label_rows(ax, label_rows, edges, bottom, height)
        bottom += height * len(label_rows)
        self.score_ax_ = None
        if scores is not None:
            # The lowest third of the axes, so that the display fits in one cell of a grid.
            self.score_ax_ = ax.inset_axes((0, 0, 1, 0.32), sharex=ax)
            self.score_ax_.tick_params(labelbottom=False)
            self.score_ax_.set(ylabel=escape_text(self.score_name))
            curves = self.score_ax_.plot(times, scores)
            if self.curve_names is not None:
                add_side_legend(self.score_ax_, curves, self.curve_names)
            bottom *= 1.5
        if is_date:
            ax.xaxis_date()
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
        ax.set(ylim=(bottom, 0))
        return self


def _mask_steps(values: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return values of shape (n_steps, ...) with NaN at the invalid steps."""
    if is_valid.all():
        return values
    values = values.astype(float if values.dtype.kind == "f" else object)
    values[~is_valid] = np.nan
    return values


def _read_true_labels(
    recordings: Recordings, y: Any, start: int, is_valid: np.ndarray
) -> np.ndarray:
    """Return the labels of the recording that starts at step ``start``, with NaN for none."""
    values, codes = recordings.convert_to_steps(recordings.read_labels(y))
    steps = start + np.arange(len(is_valid))
    if isinstance(recordings, TableRecordings):  # outside outages, a lost row takes the next label
        steps = np.where(is_valid, recordings.steps[recordings.find_positions(steps)], steps)
    return _mask_steps(values[codes[steps]], codes[steps] != UNLABELED)


def _compute_bars(mask: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the left edge and the width of each run of True, as (n_runs, 2)."""
    starts, stops = find_runs(mask, np.array([0, len(mask)]))
    return np.c_[edges[starts], edges[stops] - edges[starts]]


def _plot_label_rows(
    ax: Any, label_rows: dict[str, Any], edges: np.ndarray, top: float, height: float
) -> None:
    """Draw each run of a label as a bar, in the same color in every row."""
    present_labels = [labels[is_labeled] for labels, is_labeled in label_rows.values()]
    classes = (
        np.unique(concatenate_labels(present_labels))
        if any(map(len, present_labels))
        else np.empty(0)
    )
    ticks = ax.get_yticks().tolist()
    names = [label.get_text() for label in ax.get_yticklabels()]
    for labels, is_labeled in label_rows.values():
        bars = []
        for label, color in zip(classes, get_class_colors(len(classes)), strict=True):
            spans = _compute_bars(is_labeled & (labels == label), edges)
            bars.append(ax.broken_barh(spans, (top, 0.9 * height), facecolor=color))
        ticks.append(top + 0.45 * height)
        top += height
    ax.set_yticks(ticks, [*names, *label_rows])
    if bars:
        add_side_legend(ax, bars, classes)
