"""Calling any estimator on batches of sequences, for `SlidingWindow`, inspection and plotting."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_clusterer, is_regressor

from sklearn_isa._input.conversion import as_array
from sklearn_isa._input.sources import Source
from sklearn_isa._utils.parameters import check_choice

_MAX_BATCH_ELEMENTS = 2**22
_MAX_BATCH_SIZE = 512  # a pipeline converts each sequence to thousands of features
# Continuous outputs come first: probabilities saturate, and labels rarely change.
_RESPONSE_METHODS = ("decision_function", "predict_proba", "transform", "score_samples", "predict")


def find_input_estimator(estimator: Any) -> Any:
    """Return the estimator that reads X, looking inside pipelines, searches and ensembles."""
    if hasattr(estimator, "channels_first"):
        return estimator
    inner = [getattr(estimator, name, None) for name in ("best_estimator_", "estimator")]
    for name in ("steps", "transformer_list", "transformers", "estimators"):
        if isinstance(members := getattr(estimator, name, None), list):
            inner += [member[1] for member in members]
    return next(
        (find_input_estimator(member) for member in inner if hasattr(member, "fit")), estimator
    )


def read_frames(source: Source, index: int) -> np.ndarray:
    """Return one sequence with its trailing missing frames, read-only: it may be a view of X."""
    frames = source.read(slice(index, index + 1)).view()
    frames.flags.writeable = False
    return frames


def find_observed_steps(frames: np.ndarray) -> np.ndarray:
    """Return a mask of shape (n_steps,) that is True where any channel is not NaN."""
    is_missing = np.ones(len(frames), dtype=bool)
    for channel in frames.T:
        is_missing &= np.isnan(channel)
        if not is_missing.any():
            break
    return ~is_missing


def compute_batch_size(elements_per_sequence: int) -> int:
    """Return the number of sequences per batch, between 1 and `_MAX_BATCH_SIZE`."""
    return min(max(_MAX_BATCH_ELEMENTS // elements_per_sequence, 1), _MAX_BATCH_SIZE)


def select_response_method(estimator: Any, name: str = "auto", *, per_step: bool = False) -> str:
    """Validate ``response_method``, and resolve "auto" to a method that the estimator has.

    "auto" is ``predict`` for a regressor, and otherwise the first of `_RESPONSE_METHODS`. With
    ``per_step=True`` the output is to be scored or plotted along a recording, so ``transform`` is
    excluded, and "auto" is ``predict`` for a classifier and a clusterer too.
    """
    candidates = [method for method in _RESPONSE_METHODS if not per_step or method != "transform"]
    available = [method for method in candidates if hasattr(estimator, method)]
    if not available:
        raise TypeError(f"{type(estimator).__name__} has none of the methods {candidates}.")
    check_choice("response_method", name, ["auto", *available])
    if name != "auto":
        return name
    predicts_labels = per_step and (is_classifier(estimator) or is_clusterer(estimator))
    prefers_predict = "predict" in available and (predicts_labels or is_regressor(estimator))
    return "predict" if prefers_predict else available[0]


def call_response_method(estimator: Any, method: str, batch: Any) -> np.ndarray:
    """Return the estimator's output as an array with one row per sequence."""
    output = getattr(estimator, method)(batch)
    if method == "predict_proba" and isinstance(output, list) and np.ndim(output[0]) == 2:
        raise ValueError(
            f"{type(estimator).__name__}.predict_proba returned one array for each of "
            f"{len(output)} targets, and multi-output probabilities are not supported. Use "
            "predict, or fit one model for each target."
        )
    result = as_array(output.toarray() if hasattr(output, "toarray") else output)
    if result.shape[:1] != (len(batch),):
        raise ValueError(
            f"{type(estimator).__name__}.{method} returned shape {result.shape} for {len(batch)} "
            "sequences, expected one row per sequence."
        )
    return result
