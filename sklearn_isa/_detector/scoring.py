"""The scoring function. Training and new sequences go through the same one."""

from typing import Any

import numpy as np

from sklearn_isa._base.features import FeatureExtractor, wrap_arrays
from sklearn_isa._detector.calibration import estimate_gap, find_copies
from sklearn_isa._detector.neighbors import compute_distances, fit_scaling, scale_features
from sklearn_isa._detector.statistics import compute_statistics, compute_violations, fit_bounds
from sklearn_isa._input.matching import EQUALS
from sklearn_isa._input.ragged import Ragged, iter_slices_by_cost
from sklearn_isa._input.validation import Sequences

MAX_BATCH_ELEMENTS = 2**21
_VIOLATION_DISTANCE = 3  # for one margin; unrelated vectors are about 1.4 apart
_SCALING_BIAS = 0.4  # a score's gain, per fraction of the training data that depends on it
_N_PROBES = 12  # sequences that the tolerances are measured on
_MISSING_FRACTION, _TRUNCATED_FRACTION = 0.5, 0.15  # of a probe's steps
_MAX_LENGTH_RATIO = 1.2  # if training lengths vary more, a length beyond them is evidence


def fit_scoring(
    transformer: FeatureExtractor, channels: Any, sample: Sequences, is_idle: Any, n_neighbors: int
) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """Return the state for `compute_scores`, and each sequence's score and in-sample bias."""
    features, values = transformer.extract_features(sample, False), sample.take(slice(None))
    # An idle (frequent) sequence is repeated, so that its nearest neighbors are at distance 0.
    indices = np.arange(len(sample)).repeat(1 + is_idle * n_neighbors)
    vectors = scale_features(features[indices], scaling := fit_scaling(features))
    gap, norms = estimate_gap(vectors, indices), np.vecdot(vectors, vectors)
    state = {"scaling": scaling, "vectors": vectors, "norms": norms, "n_neighbors": n_neighbors}
    state |= _fit_tolerances(transformer, values, scaling)
    # A constant channel is measured in rounding errors, so that any real change is large.
    resolution = np.finfo(np.float32).eps * np.abs(channels.means) + 1e-12
    scales = np.where(channels.is_constant, resolution, channels.scales)
    state["channels"] = [np.array([channels.means, scales]), group_indicators(sample.channel_names)]
    statistics = compute_statistics(values, *state["channels"])[indices]
    state["bounds"], state["floor"] = fit_bounds(statistics, (n_neighbors - 1) * (gap + 1)), np.inf
    # A tolerance reduces a squared distance to the median at most, which is measured without one.
    few = np.arange(0, len(sample), len(sample) // _N_PROBES + 1)
    state["floor"] = np.exp(-2 * np.median(compute_scores(state, features[few], sample.take(few))))

    scores, biases = np.empty((2, len(sample)))
    for rows in iter_slices_by_cost(np.full(len(sample), sum(vectors.shape)), MAX_BATCH_ELEMENTS):
        positions = indices.searchsorted(np.arange(len(sample))[rows])
        lags = np.abs(indices[positions, None] - indices)
        squares = norms[positions, None] + norms - 2 * (vectors[positions] @ vectors.T)
        mask = (lags <= gap) | find_copies(squares)  # a new sequence has no overlap and no copy
        scores[rows] = compute_scores(state, features[rows], sample.take(rows), mask & (lags > 0))
        biases[rows] = _SCALING_BIAS * mask.mean(axis=1)
    return state, scores, biases


def compute_scores(state: dict, features: np.ndarray, batch: Ragged, mask: Any = False) -> Any:
    """Return a score for each sequence. ``mask``, (n_sequences, n_vectors), excludes vectors."""
    queries, vectors = scale_features(features, state["scaling"]), state["vectors"]
    ranks = np.where(mask, np.inf, state["norms"] - 2 * (queries @ vectors.T))
    squares = compute_distances(queries, vectors, ranks, state["n_neighbors"]) ** 2
    squares = np.clip(squares - _compute_tolerances(state, batch), state["floor"], squares)
    violations = compute_violations(compute_statistics(batch, *state["channels"]), state["bounds"])
    return -np.log(np.hypot(np.sqrt(squares), _VIOLATION_DISTANCE * violations) + 1e-3)


def _fit_tolerances(transformer: FeatureExtractor, sample: Ragged, scaling: np.ndarray) -> dict:
    """Measure how far the vectors of a few training sequences move when steps are removed."""
    variants = []
    for x in sample.split()[:: len(sample.lengths) // _N_PROBES + 1]:
        incomplete = x.copy()
        incomplete[: round(_MISSING_FRACTION * len(x))] = np.nan
        variants += [x, incomplete, x[: len(x) - round(_TRUNCATED_FRACTION * len(x))]]
    vectors = scale_features(transformer.extract_features(wrap_arrays(variants), False), scaling)
    shifts = np.array([np.square(vectors[i::3] - vectors[::3]).sum(axis=1).max() for i in (1, 2)])
    lengths = np.quantile(sample.lengths, [0.02, 0.98], method="inverted_cdf")
    shifts[1] *= np.interp(lengths[1] / lengths[0], (1, _MAX_LENGTH_RATIO), (1, 0))
    return {"shifts": shifts, "lengths": lengths, "missing": np.median(_measure_missing(sample))}


def _compute_tolerances(state: dict[str, Any], batch: Ragged) -> np.ndarray:
    """Return the squared distances that other gaps or lengths than in training account for."""
    missing = np.abs(_measure_missing(batch) - state["missing"]) / _MISSING_FRACTION
    ratios = np.abs(np.log(batch.lengths / batch.lengths.clip(*state["lengths"]))).clip(max=1)
    return state["shifts"][0] * missing + state["shifts"][1] * np.sqrt(ratios / _TRUNCATED_FRACTION)


def _measure_missing(batch: Ragged) -> np.ndarray:
    """Return each sequence's fraction of missing values. Isolated ones interpolate well."""
    is_missing = np.isnan(batch.values)
    counts = np.r_[0, np.count_nonzero(is_missing[1:] & is_missing[:-1], axis=1)]
    counts[batch.starts] = 0
    return np.add.reduceat(counts, batch.starts) / (batch.lengths * batch.values.shape[1])


def group_indicators(channel_names: Any) -> list[list[int]]:
    """Return the indices of each categorical column's indicator channels."""
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(() if channel_names is None else channel_names):
        if EQUALS in name:
            groups.setdefault(name.partition(EQUALS)[0], []).append(index)
    return list(groups.values())
