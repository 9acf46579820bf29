"""The prediction methods that all classifiers share."""

from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin

from sklearn_isa._base.estimator import SequenceEstimator


class SoftmaxClassifier(ClassifierMixin, SequenceEstimator):
    """A classifier whose probabilities are the softmax of one score for each class."""

    classes_: np.ndarray

    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the scores whose softmax is `predict_proba`.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            Sequences of any lengths.

        Returns
        -------
        scores : ndarray of shape (n_sequences, n_classes) or (n_sequences,)
            With two classes, only the log odds of ``classes_[1]``.
        """
        scores = self._compute_scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class of each sequence.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            Sequences of any lengths.

        Returns
        -------
        y : ndarray of shape (n_sequences,)
            Labels from ``classes_``.
        """
        model = self._get_snapshot()
        return model.classes_[model._compute_scores(X).argmax(axis=1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate the probability of each class.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            Sequences of any lengths.

        Returns
        -------
        probabilities : ndarray of shape (n_sequences, n_classes)
            In the order of ``classes_``.
        """
        return softmax(self._compute_scores(X), axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Estimate the log probability of each class, which is finite even where it is tiny.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            Sequences of any lengths.

        Returns
        -------
        log_probabilities : ndarray of shape (n_sequences, n_classes)
            In the order of ``classes_``.
        """
        return log_softmax(self._compute_scores(X), axis=1)

    def _compute_scores(self, X: Any) -> np.ndarray:
        """Validate X, and return scores of shape (n_sequences, n_classes)."""
        raise NotImplementedError
