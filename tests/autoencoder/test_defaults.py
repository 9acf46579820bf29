"""The defaults on real speech, used as the README uses them."""

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from sklearn_isa import ISATransformer
from sklearn_isa.datasets import load_japanese_vowels


@pytest.fixture(scope="module")
def vowels():
    data = load_japanese_vowels()
    train, test = (np.flatnonzero(data.is_test == part) for part in (False, True))
    X, X_test = ([data.data[row] for row in rows] for rows in (train, test))
    model = make_pipeline(ISATransformer(random_state=0), SVC()).fit(X, data.target[train])
    return model, X_test, data.target[test]


def test_speaker_accuracy_without_a_scaler(vowels):
    model, X, y = vowels
    assert model.score(X, y) >= 0.96  # MiniRocket gets 0.95, with a scaler and C=10


def test_accuracy_with_three_labels_per_class(vowels):
    model, X, y = vowels
    few, rng = make_pipeline(FrozenEstimator(model[0]), SVC(C=10)), np.random.default_rng(0)
    draws = [
        np.concatenate([rng.permutation(np.flatnonzero(y == label))[:3] for label in set(y)])
        for _ in range(5)
    ]
    splits = [(rows, np.setdiff1d(np.arange(len(y)), rows)) for rows in draws]
    assert cross_val_score(few, X, y, cv=splits).mean() >= 0.75
