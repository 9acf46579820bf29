"""Validation and encoding of step labels."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import get_pandas

from sklearn_isa._input.conversion import as_array
from sklearn_isa._input.labels import normalize_labels

UNLABELED = -1


class StepLabels(NamedTuple):
    """Labels as codes, which take 4 bytes per step even if the labels are text."""

    values: np.ndarray  # distinct and sorted: (n_values,) or (n_values, n_targets)
    codes: np.ndarray  # (n_steps,): an index into `values`, or UNLABELED


def encode_labels(parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> StepLabels:
    """Encode the concatenation of results of `read_step_labels`. Blank text is no label."""
    part_values: list[np.ndarray] = []
    part_codes = []
    for labels, is_labeled in parts:
        # Only the first label of each run is converted and sorted.
        is_start = np.r_[True, (labels[1:] != labels[:-1]).any(axis=tuple(range(1, labels.ndim)))]
        is_start[1:] |= is_labeled[1:] != is_labeled[:-1]
        is_start &= is_labeled
        values, codes = labels[:0], np.full(len(labels), UNLABELED, np.int32)
        if is_start.any():
            typed = concatenate_labels([labels[is_start]], len(part_values))
            values, inverse = _find_unique(typed)
            codes[is_labeled] = inverse[is_start.cumsum()[is_labeled] - 1]
        part_values.append(values)
        part_codes.append(codes)

    values, inverse = _find_unique(normalize_labels(concatenate_labels(part_values)))
    if values.dtype.kind == "U" and values.ndim == 1 and values[0] == "":
        values, inverse = values[1:], inverse - 1
    mappings = np.split(inverse, np.cumsum(list(map(len, part_values))))
    for codes, mapping in zip(part_codes, mappings, strict=False):
        codes[:] = np.append(mapping, UNLABELED)[codes]
    return StepLabels(values, np.concatenate(part_codes))


def _find_unique(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(labels, axis=0 if labels.ndim == 2 else None, return_inverse=True)


def decode_weights(weights: StepLabels, is_required: np.ndarray) -> np.ndarray:
    """Return a weight for each code. Where not ``is_required``, a missing weight is 0."""
    values = weights.values
    is_valid = (
        values.ndim == 1 and values.dtype.kind in "biuf" and 0 <= values[0] <= values[-1] < np.inf
    )
    if not is_valid or (weights.codes[is_required] == UNLABELED).any():
        raise ValueError("sample_weight must be one finite, non-negative number for each step.")
    return np.append(values, 0).astype(float)[weights.codes]


def compute_baseline(targets: np.ndarray, weights: np.ndarray | None, is_class: bool) -> np.ndarray:
    """Return the best constant prediction: the most frequent class, or the mean target."""
    if not is_class:
        return np.average(targets.reshape(len(targets), -1), axis=0, weights=weights)
    classes, inverse = _find_unique(targets)
    return classes[[np.bincount(inverse, weights).argmax()]]


def check_row_order(X: Any, y: Any) -> None:
    """Reject a pandas ``y`` whose index has rows of X at other positions."""
    index_type = getattr(get_pandas(), "Index", ())
    x_index, y_index = getattr(X, "index", None), getattr(y, "index", None)
    if not (isinstance(x_index, index_type) and isinstance(y_index, index_type)):
        return
    is_comparable = len(x_index) == len(y_index) and x_index.nlevels == y_index.nlevels
    if is_comparable and not x_index.equals(y_index) and y_index.isin(x_index).any():
        raise ValueError(
            f"The index of the labels or weights starts with {list(y_index[:5])}, and differs in "
            f"order from that of the rows, {list(x_index[:5])}. Pass y.loc[X.index], or "
            "y.to_numpy() if the order is already that of the rows."
        )


def read_step_labels(item: Any, length: int, location: str) -> tuple[np.ndarray, np.ndarray]:
    """Return labels of shape (length,) or (length, n_targets), and a mask of the labeled steps.

    A scalar is the label of every step.
    """
    # As objects, or numpy would convert a NaN among strings to the label "nan".
    labels = np.array(item, dtype=object) if isinstance(item, list | tuple) else as_array(item)
    if labels.ndim > 2 or labels.shape[:1] not in ((), (length,)):
        raise ValueError(
            f"{location} has {length} steps, but its labels have shape {labels.shape}. "
            "Use None or NaN for a step without a label."
        )
    is_missing, labels = np.ma.getmaskarray(labels), np.asarray(labels)
    if labels.dtype == object:
        is_missing = is_missing | np.reshape(list(map(_is_missing, labels.flat)), labels.shape)
        labels = np.where(is_missing, np.nan, labels)  # pd.NA cannot be compared
    elif labels.dtype.kind == "f":
        is_missing = is_missing | np.isnan(labels)
    is_labeled = ~is_missing.any(axis=1) if labels.ndim == 2 else ~is_missing
    return np.broadcast_to(labels, (length, *labels.shape[1:])), np.broadcast_to(is_labeled, length)


def _is_missing(label: Any) -> bool:
    return label is None or label is getattr(get_pandas(), "NA", None) or label != label


def concatenate_labels(parts: list[np.ndarray], first_index: int = 0) -> np.ndarray:
    """Concatenate each recording's non-missing labels, in a dtype that scikit-learn accepts."""
    typed_parts = []
    index_by_is_text: dict[bool, int] = {}
    for index, part in enumerate(parts, first_index):
        if len(part):
            elements = part.flat if part.dtype == object else part.flat[:1]
            index_by_is_text |= {issubclass(kind, str): index for kind in set(map(type, elements))}
            typed_parts.append(np.array(part.tolist()) if part.dtype == object else part)
    if not typed_parts:
        raise ValueError("No step has both a label and a value.")
    if len(index_by_is_text) > 1:
        raise ValueError(
            f"y mixes text (sequence {index_by_is_text[True]}) with numbers (sequence "
            f"{index_by_is_text[False]}). Use None or NaN for a step without a label."
        )
    return np.concatenate(typed_parts)
