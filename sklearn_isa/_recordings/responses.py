"""The result of each method of a fitted `SlidingWindow`, as a function of the step."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_outlier_detector

from sklearn_isa._recordings.geometry import (
    Spans,
    StepFunction,
    WindowGeometry,
    WindowGrid,
    find_runs,
    find_spans,
)
from sklearn_isa._recordings.multiscale import compute_anomaly_scores, smooth_scores
from sklearn_isa._recordings.recordings import Recordings
from sklearn_isa._recordings.smoothing import convert_posteriors, smooth_outputs
from sklearn_isa._recordings.windows import apply_to_windows


class StepResponses:
    """Applies ``model.estimator_`` along some recordings, and handles their outages."""

    def __init__(self, model: Any, recordings: Recordings, geometry: WindowGeometry) -> None:
        self.model, self.recordings, self.geometry = model, recordings, geometry
        self.is_missing = recordings.find_missing_steps()
        self.spans = find_spans(
            self.is_missing, recordings.offsets, model.max_gap_, geometry.causal
        )

    def compute_plain(self, method: str, outage_prediction: Any) -> StepFunction:
        """Return each window's own result, or an uninformative one in an outage."""
        grid, values = self._apply_method(method, self.spans)
        estimator, is_outage = self.model.estimator_, grid.is_outage
        if not is_outage.any() or method == "transform":
            pass
        elif is_outlier_detector(estimator):
            values[is_outage] = method == "predict"
            if method == "score_samples":  # the threshold, which a pipeline has no attribute for
                bounds = grid.starts[:1], grid.stops[:1]
                score, decision = (
                    apply_to_windows(self.model, name, self.recordings, *bounds)
                    for name in ("score_samples", "decision_function")
                )
                values[is_outage] = score - decision
        elif method == "predict" and outage_prediction is not None:
            values = values.astype(np.result_type(values, outage_prediction))
            values[is_outage] = outage_prediction
        elif method != "predict" and is_classifier(estimator):
            values[is_outage] = 1 / values.shape[1] if method == "predict_proba" else 0
        return StepFunction(grid.first_steps, values, is_outage)

    def compute_smoothed(
        self, method: str, chain: dict[str, Any], strength: float, outage_prediction: Any
    ) -> StepFunction:
        """Return a classifier's result under the Markov chain. In an outage it is uniform."""
        grid, outputs = self._apply_method(chain["method"], self.spans)
        classes = self.model.estimator_.classes_
        posteriors = smooth_outputs(
            chain, outputs, classes, grid, self.geometry, self.spans.starts, strength
        )
        posteriors[grid.is_outage] = 1 / len(classes)
        values = convert_posteriors(posteriors, method, classes)
        if method == "predict":
            values[grid.is_outage] = outage_prediction
        return StepFunction(grid.first_steps, values, grid.is_outage)

    def compute_multiscale(
        self, method: str, state: dict[str, Any], strength: float
    ) -> StepFunction:
        """Return a detector's result from all window sizes. An outage has the most normal score."""
        spans, causal = self.spans, self.geometry.causal
        scores = compute_anomaly_scores(state, self.score_windows, self.recordings, spans, causal)
        values = -smooth_scores(scores, spans, 0 if causal else strength).astype(float)
        if method != "score_samples":
            values -= self.model.offset_
        values = np.where(values < 0, -1, 1) if method == "predict" else values
        is_outage = spans.is_outage.repeat(spans.stops - spans.starts)
        return StepFunction(np.arange(len(values)), values, is_outage)

    def score_windows(self, spans: Spans) -> tuple[WindowGrid, np.ndarray]:
        """Return a detector's windows in ``spans`` and their scores, which are NaN in an outage."""
        grid, scores = self._apply_method("score_samples", spans)
        return grid, np.where(grid.is_outage, np.nan, scores)

    def _apply_method(self, method: str, spans: Spans) -> tuple[WindowGrid, np.ndarray]:
        grid = self.geometry.compute_grid(spans)
        may_be_unreliable = self.is_missing.any() or is_outlier_detector(self.model.estimator_)
        if may_be_unreliable and self.model.max_gap_ is not None:
            grid = grid._replace(is_outage=grid.is_outage | self._find_unreliable_windows(grid))
        return grid, apply_to_windows(self.model, method, self.recordings, grid.starts, grid.stops)

    def _find_unreliable_windows(self, grid: WindowGrid) -> np.ndarray:
        """Mask the windows without a value and, for a detector, those that were cut short."""
        run_starts, run_stops = find_runs(self.is_missing, self.recordings.offsets)
        is_unreliable = (
            np.append(0, run_stops)[run_starts.searchsorted(grid.starts, "right")] >= grid.stops
        )
        if is_outlier_detector(self.model.estimator_):
            is_whole = self.recordings.is_whole(grid.starts, grid.stops)
            is_short = grid.stops - grid.starts < self.geometry.size
            is_unreliable |= is_short & (self.geometry.causal | ~is_whole)
        return is_unreliable
