"""Anomaly scores at several window sizes, for ``SlidingWindow(ISADetector())``.

At each size, a window has two distances to its nearest training windows: between their statistics,
and between their shapes. The detector's own score is one more. Each is standardized on the training
data, and a step's score is the mean of their ``arcsinh``. The fitted state is a dict of arrays.
"""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d

from sklearn_isa._input.imputation import fill_missing
from sklearn_isa._input.ragged import Ragged, compute_step_indices
from sklearn_isa._recordings.geometry import Spans, WindowGeometry, WindowGrid
from sklearn_isa._recordings.recordings import Recordings

_SIZES = (4, 16, 64, 128, 256)
_MAX_SHAPE_POINTS = 16
_MAX_REFERENCE_ELEMENTS = 2**22
_MAX_BLOCK_ELEMENTS = 2**20
_MAX_BLOCK_WINDOWS = 128  # their distances to 2,000 references fit in cache
_MIN_STATISTIC_STD = 0.02  # in standard deviations of the channel
_MAX_MISSING_FRACTION = 0.1  # of a window's channel, beyond twice that of the training data
_MAX_DETECTOR_SCORE = 5  # it is unbounded if a channel was constant in training
_SMOOTHING_STEPS = 16
_HOLDOUT_FRACTION = 0.2  # of the training steps, on each side of a calibration window
_CALIBRATION_SPAN_STEPS, _MAX_CALIBRATION_SPANS = 2048, 12
# Divided by the root of the number of training steps, and added to the threshold. A short
# recording shows only a part of the normal behavior.
_THRESHOLD_MARGIN = 22

# Returns the windows of the wrapped detector in some spans, and their `score_samples`.
DetectorScorer = Callable[[Spans], tuple[WindowGrid, np.ndarray]]


def fit_scales(
    detector: Any,
    score_detector: DetectorScorer,
    recordings: Recordings,
    spans: Spans,
    channel_scaling: np.ndarray,
    max_size: float,
    causal: bool,
) -> dict[str, Any] | None:
    """Return the state that `compute_anomaly_scores` reads, or None if the spans are too short.

    ``detector`` is a fitted `ISADetector`, and ``channel_scaling`` has the means and the scales.
    """
    rng, lengths = np.random.default_rng(0), spans.stops - spans.starts
    state = {"channel_scaling": channel_scaling, "n_neighbors": detector.n_neighbors, "scales": []}
    max_count = _MAX_REFERENCE_ELEMENTS // (_MAX_SHAPE_POINTS * recordings.n_channels)
    max_count = min(max_count, detector.max_samples or max_count)
    calibration_spans, reference_starts = _select_calibration_spans(spans), []
    for size in _SIZES:
        counts = np.maximum(lengths - size + 1, 0)
        if size > max_size or counts.sum() < 2 * (size + detector.n_neighbors):
            break
        positions = np.sort(rng.choice(counts.sum(), min(counts.sum(), max_count), replace=False))
        indices = counts.cumsum().searchsorted(positions, "right")
        reference_starts.append(positions + (spans.starts - counts.cumsum() + counts)[indices])
        state["scales"].append(
            _fit_references(recordings, reference_starts[-1], size, channel_scaling)
        )
    if not state["scales"]:
        return None

    components = []
    for scale, starts in zip(state["scales"], reference_starts, strict=True):
        radius = max(scale["size"], _HOLDOUT_FRACTION * lengths.sum())
        grid, distances = _compute_distances(
            state, scale, recordings, calibration_spans, causal, (starts, radius)
        )
        known = distances[np.isfinite(distances).all(axis=1)]
        known = known if len(known) else np.full((1, 2), np.finfo(np.float32).max)
        scale["moments"] = np.array([known.mean(axis=0), known.std(axis=0) + 1e-3])
        components.append((grid, _standardize_distances(distances, scale["moments"])))

    # The detector's thresholds describe new data. Its training windows score better than that,
    # because they overlap, so they are standardized by their own moments.
    median, tail = (
        np.exp(-copy(detector).set_params(contamination=c).offset_) for c in (0.5, 0.05)
    )
    state["detector_moments"] = np.array([median, (tail - median) / 1.645 + 0.05 * median])
    grid, scores = score_detector(calibration_spans)
    distances = np.exp(-scores[~np.isnan(scores)]) if not np.isnan(scores).all() else median
    moments = np.array([np.mean(distances), np.std(distances) + 1e-3])
    components.append((grid, _standardize_detector_scores(scores, moments)))
    scores = _combine_components(iter(components), calibration_spans, len(state["scales"]))
    scores = smooth_scores(scores, calibration_spans, 0 if causal else 1)
    state["quantiles"] = np.quantile(scores, np.linspace(0, 1, 1001))
    state["margin"] = _THRESHOLD_MARGIN / float(lengths.sum()) ** 0.5
    return state


def compute_threshold(state: dict[str, Any], contamination: float) -> float:
    """Return the score above which a step is an anomaly."""
    levels = np.linspace(0, 1, len(state["quantiles"]))
    return float(np.interp(1 - contamination, levels, state["quantiles"]) + state["margin"])


def compute_anomaly_scores(
    state: dict[str, Any],
    score_detector: DetectorScorer,
    recordings: Recordings,
    spans: Spans,
    causal: bool,
) -> np.ndarray:
    """Return a score for each step of ``spans``: 0 is typical, and higher is more anomalous."""

    def iter_components() -> Iterator[tuple[WindowGrid, np.ndarray]]:
        for scale in state["scales"]:
            grid, distances = _compute_distances(state, scale, recordings, spans, causal)
            yield grid, _standardize_distances(distances, scale["moments"])
        grid, scores = score_detector(spans)
        yield grid, _standardize_detector_scores(scores, state["detector_moments"])

    return _combine_components(iter_components(), spans, len(state["scales"]))


def smooth_scores(scores: np.ndarray, spans: Spans, strength: float) -> np.ndarray:
    """Replace the scores of each span by their moving average, in place."""
    if (width := round(strength * _SMOOTHING_STEPS)) > 1:
        for part in np.split(scores, (spans.stops - spans.starts).cumsum()[:-1]):
            part[:] = uniform_filter1d(part, width)
    return scores


def _select_calibration_spans(spans: Spans) -> Spans:
    """Cut long spans into pieces, and return a bounded number of them from all of the data."""
    counts = np.maximum((spans.stops - spans.starts) // _CALIBRATION_SPAN_STEPS, 1)
    pieces = spans.select(np.arange(len(counts)).repeat(counts))
    starts = pieces.starts + compute_step_indices(counts) * _CALIBRATION_SPAN_STEPS
    stops = starts + _CALIBRATION_SPAN_STEPS
    stops[counts.cumsum() - 1] = spans.stops
    step = -(-(stops - starts).sum() // (_CALIBRATION_SPAN_STEPS * _MAX_CALIBRATION_SPANS))
    return pieces._replace(starts=starts, stops=stops).select(np.arange(0, len(starts), step))


def _iter_descriptors(
    recordings: Recordings, starts: np.ndarray, size: int, channel_scaling: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield blocks of statistics and shapes (n_windows, n_channels, k), and missing fractions."""
    max_windows = min(
        max(_MAX_BLOCK_ELEMENTS // (size * recordings.n_channels), 1), _MAX_BLOCK_WINDOWS
    )
    for frames, block_starts, _ in recordings.iter_blocks(starts, starts + size, max_windows):
        frames = ((frames - channel_scaling[0]) / channel_scaling[1]).clip(-1e6, 1e6)
        windows = frames.astype(np.float32)[block_starts[:, None] + np.arange(size)]
        missing_fractions = np.isnan(windows).mean(axis=1)
        ragged = Ragged(windows.reshape(-1, frames.shape[1]), np.full(len(windows), size))
        windows = fill_missing(ragged, np.zeros(frames.shape[1])).values.reshape(windows.shape)
        windows = np.array(windows.swapaxes(1, 2), dtype=np.float32, order="C")
        means, changes = windows.mean(axis=2), np.abs(np.diff(windows))
        windows -= means[..., None]
        statistics = [means, windows.std(axis=2), windows.min(axis=2), windows.max(axis=2)]
        statistics += [changes.mean(axis=2), changes.max(axis=2)]
        shapes = windows.reshape(*means.shape, min(size, _MAX_SHAPE_POINTS), -1).mean(axis=3)
        yield np.stack(statistics, axis=2), shapes, missing_fractions


def _fit_references(
    recordings: Recordings, starts: np.ndarray, size: int, channel_scaling: np.ndarray
) -> dict[str, Any]:
    """Return the descriptors of the training windows of one size, and their scaling."""
    blocks = zip(*_iter_descriptors(recordings, starts, size, channel_scaling), strict=True)
    statistics, shapes, missing_fractions = map(np.concatenate, blocks)
    scaling = np.array([statistics.mean(axis=0), statistics.std(axis=0) + _MIN_STATISTIC_STD])
    # The mean keeps the channel's scale. Its own is so small that any drift would be an anomaly.
    scaling[:, :, 0] = [[0], [1]]
    return {
        "size": size,
        "scaling": scaling,
        "references": [_scale_statistics(statistics, scaling), shapes],
        "max_missing_fractions": _MAX_MISSING_FRACTION + 2 * missing_fractions.mean(axis=0),
    }


def _scale_statistics(statistics: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    return np.arcsinh((statistics - scaling[0]) / (2 * scaling[1]))


def _compute_distances(
    state: dict[str, Any],
    scale: dict[str, Any],
    recordings: Recordings,
    spans: Spans,
    causal: bool,
    exclusion: tuple[np.ndarray, float] | None = None,
) -> tuple[WindowGrid, np.ndarray]:
    """Return the windows of one size, and their distances (n_windows, 2): NaN if incomplete.

    ``exclusion`` has the starts of the references, and the radius within which they are ignored.
    """
    size = scale["size"]
    grid = WindowGeometry(size, max(size // 4, 2), causal).compute_grid(spans)
    is_complete = grid.stops - grid.starts == size
    distances, blocks = np.full((len(is_complete), 2), np.nan, np.float32), []
    starts, first = grid.starts[is_complete], 0
    norms = [np.vecdot(references, references) for references in scale["references"]]
    for statistics, shapes, missing_fractions in _iter_descriptors(
        recordings, starts, size, state["channel_scaling"]
    ):
        is_used, is_excluded = missing_fractions <= scale["max_missing_fractions"], None
        if exclusion is not None:
            lags = starts[first : first + len(shapes), None] - exclusion[0]
            is_excluded, first = np.abs(lags) < exclusion[1], first + len(shapes)
        queries = _scale_statistics(statistics, scale["scaling"]), shapes
        blocks.append(
            np.transpose(
                [
                    _compute_neighbor_distances(*arrays, is_used, is_excluded, state["n_neighbors"])
                    for arrays in zip(queries, scale["references"], norms, strict=True)
                ]
            )
        )
    distances[is_complete] = np.concatenate([distances[:0], *blocks])
    return grid, distances


def _compute_neighbor_distances(
    queries: np.ndarray,
    references: np.ndarray,
    norms: np.ndarray,
    is_used: np.ndarray,
    is_excluded: np.ndarray | None,
    n_neighbors: int,
) -> np.ndarray:
    """Return each query's mean distance to its nearest references, over the used channels.

    Descriptors are (n, n_channels, k), ``norms`` (n_references, n_channels) are squared, and
    ``is_used`` is (n_queries, n_channels). Ignoring a channel can only lower a distance.
    """
    weights, rows = is_used.astype(np.float32), np.arange(len(queries))
    masked = (-2 * queries * weights[..., None]).reshape(len(queries), -1)
    ranks = masked @ references.reshape(len(references), -1).T
    ranks += norms.sum(axis=1) if is_used.all() else weights @ norms.T
    if is_excluded is not None:
        ranks[is_excluded] = np.inf
    total = np.zeros(len(queries), np.float32)
    for _ in range(n_neighbors):
        # Recomputed exactly, because the rounding of `ranks` depends on the other queries.
        nearest = ranks.argmin(axis=1)
        differences = queries - references[nearest]
        distances = np.sqrt(np.vecdot(np.vecdot(differences, differences), weights))
        total += np.where(np.isinf(ranks[rows, nearest]), np.nan, distances)
        ranks[rows, nearest] = np.inf
    return total / n_neighbors


def _standardize_distances(distances: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return the sum of a window's two components, or NaN."""
    return np.arcsinh(((distances - moments[0]) / moments[1]).clip(min=0)).sum(axis=1)


def _standardize_detector_scores(scores: np.ndarray, moments: np.ndarray) -> np.ndarray:
    return np.arcsinh(((np.exp(-scores) - moments[0]) / moments[1]).clip(0, _MAX_DETECTOR_SCORE))


def _combine_components(
    components: Iterator[tuple[WindowGrid, np.ndarray]], spans: Spans, scale_count: int
) -> np.ndarray:
    """Average the windows' components at each step of the concatenated spans."""
    lengths = spans.stops - spans.starts
    totals, counts = np.zeros(lengths.sum(), np.float32), np.zeros(lengths.sum(), np.uint8)
    shifts = spans.starts - (lengths.cumsum() - lengths)
    for index, (grid, values) in enumerate(components):
        firsts = grid.first_steps - shifts[spans.starts.searchsorted(grid.first_steps, "right") - 1]
        repeats = np.diff(firsts, append=len(totals))
        totals += np.nan_to_num(values).astype(np.float32).repeat(repeats)
        counts += (np.uint8(1 + (index < scale_count)) * ~np.isnan(values)).repeat(repeats)
    # A step with few components, as in a short span, has a noisier mean: shrink it toward 0.
    totals /= np.maximum(counts, 4 * scale_count // 3)
    return totals
