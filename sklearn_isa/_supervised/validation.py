"""Validation of numeric targets, sample weights and class weights.

The messages contain the phrases that scikit-learn's checks expect. Its own validation is not used
because it changes the warning filters, which is not thread-safe.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sklearn_isa._base.labels import is_missing_label
from sklearn_isa._input.conversion import as_array
from sklearn_isa._input.labels import normalize_labels


def validate_targets(y: Any) -> np.ndarray:
    """Return float64 targets of shape (n_sequences,) or (n_sequences, n_targets)."""
    if y is None:
        raise ValueError("This regressor requires y to be passed, but the target y is None.")
    targets = _convert_to_finite_floats(y, "y")
    if targets.ndim not in (1, 2) or not targets.size:
        raise ValueError(
            "y must have shape (n_sequences,) or (n_sequences, n_targets), got shape "
            f"{targets.shape}."
        )
    return targets


def validate_sample_weight(sample_weight: Any, sequence_count: int) -> np.ndarray:
    """Return one non-negative float64 weight for each sequence."""
    if sample_weight is None:
        return np.ones(sequence_count)
    weights = _convert_to_finite_floats(sample_weight, "sample_weight")
    if weights.shape not in ((), (sequence_count,)):
        raise ValueError(
            "sample_weight must have one value for each sequence: expected shape "
            f"({sequence_count},), got {weights.shape}."
        )
    _check_weights(weights, "sample_weight")
    return np.broadcast_to(weights, sequence_count)


def compute_class_weights(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return one weight for each of ``classes``, whose sample weights add up to ``totals``."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.mean() / totals
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be a dict, 'balanced' or None, got {class_weight!r}.")
    keys = normalize_labels(np.array(list(class_weight), dtype=object)).tolist()
    weight_by_key = dict(zip(keys, class_weight.values(), strict=True))
    labels = normalize_labels(classes).tolist()
    # A fold may lack a class. An unknown key is an error only if it leaves a class without one.
    if (unknown := set(keys) - set(labels)) and set(labels) - set(keys):
        raise ValueError(
            f"class_weight has the key {min(unknown, key=repr)!r}, which is not among the classes "
            f"{classes.tolist()}."
        )
    weights = _convert_to_finite_floats([weight_by_key.get(k, 1) for k in labels], "class_weight")
    _check_weights(weights, "class_weight")
    return weights


def _check_weights(weights: np.ndarray, name: str) -> None:
    if weights.min() < 0:
        raise ValueError(
            f"{name} must not be negative, got {weights.min()} at index {weights.argmin()}."
        )
    if not weights.any():
        raise ValueError(f"{name} must contain a non-zero weight, but all weights are zero.")


def _convert_to_finite_floats(values: Any, name: str) -> np.ndarray:
    array = as_array(values)
    if array.dtype == object:
        array = np.where(np.vectorize(is_missing_label, [bool])(array), np.nan, array)
    try:
        if array.dtype.kind in "cmM":  # numpy would convert these silently
            raise TypeError(f"its dtype is {array.dtype}")
        array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must contain real numbers: {error}.") from None
    if not np.isfinite(array).all():
        location = tuple(np.argwhere(~np.isfinite(np.atleast_1d(array)))[0])
        cause = "NaN or None" if np.isnan(np.atleast_1d(array)[location]) else "infinity"
        raise ValueError(f"{name} contains {cause} at index {location[0]}.")
    return array
