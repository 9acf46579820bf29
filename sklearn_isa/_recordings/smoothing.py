"""Smoothing of a classifier's windows with a hidden Markov model of the training labels.

The model is a dict of arrays, so that it can be stored: see `fit_markov_chain`.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import softmax

from sklearn_isa._base.inference import call_response_method
from sklearn_isa._recordings.durations import LabelRuns
from sklearn_isa._recordings.geometry import WindowGeometry, WindowGrid

_UNIFORM_TRANSITION_FRACTION = 0.1  # so that a transition that training lacks stays possible
_OUTLIER_PROBABILITY = 0.02  # that a window is uninformative, which bounds its evidence
_OBSERVATIONS_PER_WINDOW = 3  # independent observations in `size` steps of overlapping windows
_TYPICAL_LOG_ODDS = 8  # of the best class against the second, for an uncalibrated score
_MAX_PROBE_WINDOWS = 256


def fit_markov_chain(
    estimator: Any,
    windows: list[np.ndarray],
    targets: Any,
    weights: np.ndarray | None,
    labels: np.ndarray,
    runs: LabelRuns,
) -> dict[str, Any] | None:
    """Return the model for a fitted classifier, or None unless it has one target of 2+ classes.

    It was fitted on ``windows``, ``targets`` and ``weights``. ``runs.codes`` index ``labels``.
    The model's keys:

    - ``transitions`` (n_classes, n_classes): the probabilities for one step.
    - ``prior`` (n_classes,): the class frequencies of the steps.
    - ``class_weights`` (n_classes,): by which the estimator's odds deviate from the prior.
    - ``method``: the estimator's method that gives the evidence.
    - ``scale``: converts a decision function to log odds.
    """
    classes: Any = getattr(estimator, "classes_", None)
    if labels.ndim > 1 or not isinstance(classes, np.ndarray) or len(classes) < 2:
        return None
    count, index_by_class = len(classes), {label: i for i, label in enumerate(classes.tolist())}
    # Index `count` collects the labels that the estimator does not have.
    indices = np.array([index_by_class.get(label, count) for label in labels.tolist()])[runs.codes]
    pair_counts, is_pair = np.zeros((count + 1, count + 1)), np.diff(runs.recording_indices) == 0
    np.add.at(pair_counts, (indices[:-1][is_pair], indices[1:][is_pair]), 1)
    jumps = pair_counts[:count, :count]
    pseudocounts = _UNIFORM_TRANSITION_FRACTION * jumps.sum(axis=1, keepdims=True) + 1
    jumps += pseudocounts * (1 - np.eye(count)) / (count - 1)
    durations = np.bincount(indices, runs.durations, count + 1)[:count] + 1
    rates = np.bincount(indices, minlength=count + 1)[:count].clip(min=0.5) / durations
    transitions = np.diag(1 - rates) + (rates / jumps.sum(axis=1))[:, None] * jumps

    prior, probes = durations / durations.sum(), windows[:: len(windows) // _MAX_PROBE_WINDOWS + 1]
    chain = {"transitions": transitions, "prior": prior, "method": "predict", "scale": 1.0}
    totals = np.array(
        [np.sum((targets == label) * (1 if weights is None else weights)) for label in classes]
    )
    frequencies = np.where(totals > 0, totals / (totals.sum() or 1), prior)
    chain["class_weights"] = frequencies / prior * _get_class_weights(estimator, frequencies)
    if hasattr(estimator, "predict_proba"):
        chain["method"] = "predict_proba"
    elif hasattr(estimator, "decision_function"):
        scores = _as_class_scores(call_response_method(estimator, "decision_function", probes))
        if scores.shape[1] == count and (margin := np.diff(np.sort(scores))[:, -1].mean()) > 0:
            chain |= {"method": "decision_function", "scale": float(_TYPICAL_LOG_ODDS / margin)}
    return chain


def _get_class_weights(estimator: Any, prior: np.ndarray) -> np.ndarray:
    """Return the factors by which a ``class_weight`` parameter changes the predicted odds."""
    for name, value in estimator.get_params().items():
        if name.split("__")[-1] == "class_weight" and isinstance(value, str):
            return 1 / prior
        if name.split("__")[-1] == "class_weight" and isinstance(value, dict):
            return np.array([value.get(label, 1) for label in estimator.classes_]).clip(min=1e-9)
    return np.ones(len(prior))


def _as_class_scores(decisions: np.ndarray) -> np.ndarray:
    return np.c_[0 * decisions, decisions] if decisions.ndim == 1 else decisions


def smooth_outputs(
    chain: dict[str, Any],
    outputs: np.ndarray,
    classes: np.ndarray,
    grid: WindowGrid,
    geometry: WindowGeometry,
    span_starts: np.ndarray,
    strength: float,
) -> np.ndarray:
    """Convert the windows' outputs of ``chain["method"]`` to posteriors (n_windows, n_classes).

    They are conditioned on the whole span (forward-backward), or on its past if causal (forward).
    """
    if chain["method"] == "predict":
        outputs = outputs[:, None] == classes
    elif chain["method"] == "decision_function":
        outputs = softmax(chain["scale"] * _as_class_scores(outputs), axis=1)
    # Class weights apply once, to the result. In the evidence they would compound.
    posteriors = _normalize_rows(outputs / chain["class_weights"])
    transitions = np.linalg.matrix_power(chain["transitions"], geometry.stride)
    exponent = min(_OBSERVATIONS_PER_WINDOW * geometry.stride / geometry.size, 1) / strength
    # A window that starts its span restarts the chain. If causal, it contains all earlier ones.
    restarts = np.flatnonzero(np.isin(grid.starts, span_starts))
    for first, stop in pairwise([*restarts.tolist(), len(posteriors)]):
        if stop - first > 1:
            _run_forward_backward(
                posteriors[first:stop], transitions, chain["prior"], exponent, geometry.causal
            )
    return _normalize_rows(posteriors * chain["class_weights"])


def _normalize_rows(values: np.ndarray) -> np.ndarray:
    return values / values.sum(axis=1, keepdims=True)


def _run_forward_backward(
    probabilities: np.ndarray,
    transitions: np.ndarray,
    prior: np.ndarray,
    exponent: float,
    causal: bool,
) -> None:
    """Replace the probabilities (n_windows, n_classes) of consecutive windows by posteriors.

    The rows of the result are not normalized.
    """
    likelihoods = (1 - _OUTLIER_PROBABILITY) * probabilities / prior + _OUTLIER_PROBABILITY
    likelihoods = (likelihoods / likelihoods.max(axis=1, keepdims=True)) ** exponent
    probabilities[0] += 1e-6 * prior  # later windows can overrule a probability of zero
    for index in range(1, len(probabilities)):
        joint = probabilities[index - 1] @ transitions * likelihoods[index]
        probabilities[index] = joint / joint.sum()
    if causal:
        return
    message = np.ones(len(prior))
    for index in range(len(probabilities) - 1, 0, -1):
        message = transitions @ (message * likelihoods[index])
        message /= message.sum()
        probabilities[index - 1] *= message


def convert_posteriors(posteriors: np.ndarray, method: str, classes: np.ndarray) -> np.ndarray:
    """Return what ``predict``, ``predict_proba`` or ``decision_function`` gives for posteriors."""
    if method != "decision_function":
        return classes[posteriors.argmax(axis=1)] if method == "predict" else posteriors
    logits = np.log(posteriors.clip(min=np.finfo(float).tiny))
    return logits[:, 1] - logits[:, 0] if len(classes) == 2 else logits
