"""Selection of the training windows."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import MetaEstimatorMixin, is_classifier, is_outlier_detector, is_regressor
from sklearn.utils.validation import has_fit_parameter

from sklearn_isa._recordings.geometry import Spans, WindowGeometry, find_runs
from sklearn_isa._recordings.labels import UNLABELED, StepLabels, decode_weights
from sklearn_isa._recordings.responses import StepResponses
from sklearn_isa._recordings.windows import iter_windows

_MIN_AUTO_WINDOWS, _MAX_AUTO_WINDOWS = 2_000, 20_000
_WINDOWS_PER_ROOT = 35
_MIN_CLASS_WINDOWS = 3


class WindowSample(NamedTuple):
    windows: list[np.ndarray]  # in order of time, each (n_steps, n_channels)
    targets: np.ndarray | None
    weights: np.ndarray | None
    spans: Spans  # that they were sampled from


def sample_windows(
    responses: StepResponses,
    labels: StepLabels | None,
    weights: StepLabels | None,
    allow_weights: bool = True,
) -> WindowSample:
    """Sample windows for ``responses.model``, given a label and a weight for each step."""
    model, geometry, is_missing = responses.model, responses.geometry, responses.is_missing
    estimator = model.estimator_
    # A meta-estimator may take sample_weight and fail to pass it on.
    takes_weights = has_fit_parameter(estimator, "sample_weight") and not isinstance(
        estimator, MetaEstimatorMixin
    )
    spans = _find_training_spans(responses.spans, labels, estimator, geometry.size)
    is_usable = _find_usable_steps(is_missing, spans, geometry, estimator)
    steps, sample_weight = _sample_steps(
        estimator,
        takes_weights and allow_weights,
        is_usable,
        labels,
        None if weights is None else decode_weights(weights, is_usable),
        geometry.stride,
        model.max_windows,
    )
    starts, stops = geometry.locate_windows(steps, spans)
    codes = np.zeros(len(steps), int) if labels is None else labels.codes[steps]
    if weights is None:  # the steps at the end of a span share a window, which is used once
        firsts = np.flatnonzero(np.r_[True, (np.diff(stops) != 0) | (np.diff(codes) != 0)])
        starts, stops, codes = starts[firsts], stops[firsts], codes[firsts]
        sample_weight = None if sample_weight is None else sample_weight[firsts]
    windows = list(iter_windows(model, responses.recordings, starts, stops))
    targets = None if labels is None else labels.values[codes]
    return WindowSample(windows, targets, sample_weight, spans)


def is_supervised(estimator: Any) -> bool:
    return is_classifier(estimator) or is_regressor(estimator)


def find_anomalies(labels: StepLabels) -> np.ndarray:
    """Validate a detector's labels, and return a mask of the anomalies."""
    if labels.values.ndim > 1 or not np.isin(labels.values, (1, -1)).all():
        raise ValueError("A detector's y must be 1 at normal steps and -1 at anomalies.")
    return np.append(labels.values == -1, False)[labels.codes]


def _find_training_spans(
    spans: Spans, labels: StepLabels | None, estimator: Any, size: int
) -> Spans:
    """Remove the outages. For a detector, also remove anomalies and the short spans between."""
    if not is_outlier_detector(estimator):
        return spans.select(~spans.is_outage)
    is_normal = (~spans.is_outage).repeat(spans.stops - spans.starts)
    if labels is not None:
        is_normal &= ~find_anomalies(labels)
    offsets = np.append(np.unique(spans.origins), spans.stops[-1])
    starts, stops = find_runs(is_normal, offsets)
    origins = offsets[offsets.searchsorted(starts, "right") - 1]
    is_kept = (stops - starts >= size) | ((starts == origins) & np.isin(stops, offsets))
    if not is_kept.any():
        raise ValueError(f"No window of size={size} is free of anomalies and outages.")
    return Spans(starts, stops, origins, np.zeros(len(starts), bool)).select(is_kept)


def _find_usable_steps(
    is_missing: np.ndarray, spans: Spans, geometry: WindowGeometry, estimator: Any
) -> np.ndarray:
    """Return a mask of the observed steps in ``spans``."""
    is_usable = np.zeros(len(is_missing), dtype=bool)
    for start, stop in zip(spans.starts.tolist(), spans.stops.tolist(), strict=True):
        is_observed = is_usable[start:stop] = ~is_missing[start:stop]
        if geometry.causal and not is_supervised(estimator):
            # The first windows are short and almost constant, which a detector must not learn.
            length = stop - start - int(is_observed[::-1].argmax())
            is_usable[start : start + min(geometry.size, length) - 1] = False
    return is_usable


def _sample_steps(
    estimator: Any,
    takes_weights: bool,
    is_usable: np.ndarray,
    labels: StepLabels | None,
    weights: np.ndarray | None,
    stride: int,
    max_windows: Any,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return sorted steps, about one per ``stride``, and their sample weights or None.

    The weighted sample has the class frequencies of the steps. If the estimator takes weights,
    rare classes are oversampled and weighted down. If not, steps are sampled in proportion to
    ``weights``.
    """
    rng = np.random.default_rng(0)
    if labels is not None:
        is_usable = is_usable & (labels.codes != UNLABELED)
    if weights is not None:
        is_usable = is_usable & (weights > 0)
    if not is_usable.any():
        raise ValueError("No step has both a label and a value, and a positive sample_weight.")
    masks = iter([is_usable])
    if labels is not None and is_classifier(estimator) and labels.values.ndim == 1:
        masks = (is_usable & (labels.codes == code) for code in range(len(labels.values)))
    strata = [np.flatnonzero(mask) for mask in masks if mask.any()]

    sizes = np.array(list(map(len, strata)))
    min_counts = np.minimum(sizes, _MIN_CLASS_WINDOWS)
    max_counts = np.maximum(-(-sizes // stride), min_counts)
    total = _limit_window_count(int(max_counts.sum()), max_windows, is_supervised(estimator))
    densities = [None if weights is None or takes_weights else weights[s] for s in strata]
    if takes_weights:
        counts = _allocate_counts(total, np.ones(len(sizes)), min_counts, max_counts)
    else:
        masses = sizes if weights is None else np.array([weights[s].sum() for s in strata])
        counts = _allocate_counts(total, masses, min_counts, np.full(len(sizes), total))
    steps = np.concatenate(
        [_sample_evenly(*each, rng) for each in zip(strata, counts, densities, strict=True)]
    )
    order = steps.argsort(kind="stable")
    if not takes_weights or (weights is None and len(strata) == 1):
        return steps[order], None
    sample_weight = (sizes / counts / (sizes.sum() / counts.sum())).repeat(counts)
    return steps[order], (sample_weight * (1 if weights is None else weights[steps]))[order]


def _limit_window_count(count: int, max_windows: Any, has_targets: bool) -> int:
    if max_windows == "auto":
        growing = int(_WINDOWS_PER_ROOT * count**0.5) * has_targets
        max_windows = min(max(growing, _MIN_AUTO_WINDOWS), _MAX_AUTO_WINDOWS)
    return count if max_windows is None else min(count, max_windows)


def _allocate_counts(
    total: int, masses: np.ndarray, min_counts: np.ndarray, max_counts: np.ndarray
) -> np.ndarray:
    """Return bounded counts, proportional to ``masses``, that sum to at most ``total``."""
    min_counts = np.minimum(min_counts, max(total // len(masses), 1))
    shares, low, high = masses / masses.max(), 0.0, total + 1.0
    for _ in range(40):  # bisection for the largest count
        middle = (low + high) / 2
        is_too_high = np.rint(middle * shares).clip(min_counts, max_counts).sum() > total
        low, high = (low, middle) if is_too_high else (middle, high)
    return np.rint(low * shares).clip(min_counts, max_counts).astype(int)


def _sample_evenly(
    steps: np.ndarray, count: int, density: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Return a random step from each of ``count`` consecutive parts of equal mass.

    A fixed grid would sample few phases of a periodic signal.
    """
    if density is None:
        bounds = np.arange(count + 1) * len(steps) // count
        return steps[rng.integers(bounds[:-1], np.maximum(bounds[1:], bounds[:-1] + 1))]
    fractions = (np.arange(count) + rng.random(count)) / count
    cumulative = density.cumsum()
    return steps[cumulative.searchsorted(fractions * cumulative[-1])]
