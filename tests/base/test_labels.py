"""Validation and encoding of class labels."""

import numpy as np
import pandas as pd
import pytest

from sklearn_isa._base.labels import encode_labels, find_classes, validate_labels


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", float("nan"), "b"], "NaN or None at index 1"),
        (pd.Series([1, 2, None], dtype="Int64"), "NaN or None at index 2"),
        (pd.Series(["a", pd.NA], dtype="string"), "NaN or None at index 1"),
        (["a", 1], "mixes text and numbers"),
        ([0.5, 1.0], "Unknown label type"),
        ([0.0, np.inf], "infinity at index 1"),
        ([[0, 1], [1, 0]], "1d array"),
    ],
)
def test_invalid_labels_name_the_cause(y, message):
    with pytest.raises(ValueError, match=message):
        validate_labels(y)


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical])
def test_equivalent_spellings_are_one_class(container):
    labels = validate_labels(container(["z\u00e9", " b", "ze\u0301 ", "b", "B"]))
    classes = find_classes(labels)
    assert classes.tolist() == [" b", "B", "z\u00e9"]
    assert encode_labels(labels, classes).tolist() == [2, 0, 2, 0, 1]
