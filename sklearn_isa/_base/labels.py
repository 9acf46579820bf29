"""Validation of class labels."""

from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas
from sklearn.exceptions import DataConversionWarning

from sklearn_isa._input.conversion import as_array
from sklearn_isa._input.labels import normalize_labels
from sklearn_isa._utils.warning import warn


def is_missing_label(label: Any) -> bool:
    return label is None or label is getattr(get_pandas(), "NA", None) or label != label


def validate_labels(y: Any, name: str = "y") -> np.ndarray:
    """Return class labels as a 1-D array of text, integers, booleans or integral floats.

    The messages contain the phrases that scikit-learn's checks expect. Its own validation is not
    used because it changes the warning filters, which is not thread-safe.
    """
    if y is None:
        raise ValueError("This classifier requires y to be passed, but the target y is None.")
    labels = as_array(y)
    if labels.shape[1:] == (1,):
        warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning)
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"{name} should be a 1d array of labels, got shape {labels.shape}.")
    if labels.dtype.kind in "fO" and any(is_missing := list(map(is_missing_label, labels))):
        raise ValueError(f"{name} contains NaN or None at index {is_missing.index(True)}.")
    if labels.dtype == object:
        is_text = [isinstance(label, str) for label in labels]
        if any(is_text) and not all(is_text):
            text, other = labels[is_text.index(True)], labels[is_text.index(False)]
            raise ValueError(f"{name} mixes text and numbers, such as {text!r} and {other!r}.")
        labels = np.array(labels.tolist())
    is_float = labels.dtype.kind == "f"
    if is_float and not np.isfinite(labels).all():
        raise ValueError(f"{name} contains infinity at index {np.isinf(labels).argmax()}.")
    if labels.ndim != 1 or labels.dtype.kind in "cO" or (is_float and (labels % 1).any()):
        raise ValueError(
            f"Unknown label type: {name} must contain text or integers, but has continuous or "
            f"other values, such as {labels[:3].tolist()}. For a numeric target, use a regressor."
        )
    return labels


def find_classes(labels: np.ndarray) -> np.ndarray:
    """Return the sorted classes. Of equivalent spellings, the first one in ``labels`` is kept."""
    _, first_indices = np.unique(normalize_labels(labels), return_index=True)
    if len(first_indices) < 2:
        raise ValueError(f"2 or more classes are needed, got {len(first_indices)} class.")
    return np.sort(labels[first_indices])


def encode_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the index in ``classes`` of each label."""
    labels, keys = normalize_labels(labels), normalize_labels(classes)
    if len(unknown := labels[~np.isin(labels, keys)]):
        raise ValueError(f"y contains {np.unique(unknown)}, which is not in classes={classes}.")
    return keys.argsort()[np.sort(keys).searchsorted(labels)]
