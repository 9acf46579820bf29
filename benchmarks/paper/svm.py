"""The RBF-kernel SVM that evaluates every feature representation."""

from functools import cache
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.data import Split

# Each gamma is divided by the mean squared distance. On a tie, the earlier candidate is selected.
_GAMMA_VALUES = (1.0, 0.25, 0.0625, 4.0)
_C_VALUES = (100.0, 10.0, 1000.0)

# Squared distances to the training vectors, (n_sequences, n_train), and labels, (n_sequences,).
LabeledDistances = tuple[np.ndarray, np.ndarray]


class Accuracy(NamedTuple):
    """Test and validation accuracy in %."""

    test: float
    valid: float = np.nan


class SVMEvaluator:
    """Evaluate SVMs on one split. The squared distances are computed once for all of them."""

    def __init__(
        self, features: np.ndarray, target: np.ndarray, split: Split, standardize: bool = True
    ) -> None:
        scaler = StandardScaler(with_std=standardize).fit(features[split.train])
        train, test = (scaler.transform(features[indices]) for indices in (split.train, split.test))
        self.train_distances = euclidean_distances(train, squared=True)
        self.test_distances = euclidean_distances(test, train, squared=True)
        self.train_target, self.test_target = target[split.train], target[split.test]
        self.is_valid = np.isin(split.train, split.valid)

    def compute_test_accuracy(self, gamma: float, C: float) -> float:
        train = self.train_distances, self.train_target
        return _fit_and_score(train, (self.test_distances, self.test_target), gamma, C)

    def tune_and_score(self) -> Accuracy:
        """Select gamma and then C on the validation split, and refit on the whole training split.

        If the validation split is empty, the first candidate of each is used.
        """
        mean_distance = float(self.train_distances.mean()) or 1.0
        gammas = [gamma / mean_distance for gamma in _GAMMA_VALUES]
        if not self.is_valid.any():
            return Accuracy(self.compute_test_accuracy(gammas[0], _C_VALUES[0]))
        inner_train, valid = (
            (self.train_distances[np.ix_(mask, ~self.is_valid)], self.train_target[mask])
            for mask in (~self.is_valid, self.is_valid)
        )
        validate = cache(lambda gamma, C: _fit_and_score(inner_train, valid, gamma, C))

        def select_best(candidates: list[tuple[float, float]]) -> tuple[float, float]:
            scores = Parallel(-1, prefer="threads")(delayed(validate)(*c) for c in candidates)
            return candidates[int(np.argmax(scores))]

        gamma, _ = select_best([(gamma, _C_VALUES[0]) for gamma in gammas])
        best = select_best([(gamma, C) for C in _C_VALUES])
        return Accuracy(self.compute_test_accuracy(*best), validate(*best))


def _fit_and_score(
    train: LabeledDistances, test: LabeledDistances, gamma: float, C: float
) -> float:
    svm = SVC(C=C, kernel="precomputed").fit(np.exp(-gamma * train[0]), train[1])
    return 100 * svm.score(np.exp(-gamma * test[0]), test[1])
