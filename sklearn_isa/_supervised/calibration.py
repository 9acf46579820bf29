"""Turning ridge scores into logits."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

# The center of a standard normal prior on the two parameters: the logarithm of the factor, and
# the coefficient of the log class frequencies. It decides where few examples can be held out.
_PRIOR_MEAN = np.array([np.log(8), 0])
_BOUNDS = [(np.log(0.1), np.log(1000)), (None, None)]


def fit_calibration(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, class_totals: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the factor and offsets that turn holdout ``scores`` (n, n_classes) into logits.

    The offsets are a multiple of ``log(class_totals)``, as a free one for each class would overfit.
    As in Platt scaling, the labels are smoothed, here by one example in all: scores without an
    error would otherwise drive the factor to infinity.
    """
    count, class_count = scores.shape
    targets = np.full(scores.shape, 1 / (class_count * (count + 1)))
    targets[np.arange(count), labels] += count / (count + 1)
    weights = weights[:, None] * count / (weights.sum() or 1)
    log_frequencies = np.log(class_totals / class_totals.sum())

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled, deviation = np.exp(parameters[0]) * scores, parameters - _PRIOR_MEAN
        log_probabilities = log_softmax(scaled + parameters[1] * log_frequencies, axis=1)
        errors = weights * (np.exp(log_probabilities) - targets)
        loss = deviation @ deviation / 2 - (weights * targets * log_probabilities).sum()
        return loss, deviation + np.array(
            [(errors * scaled).sum(), errors.sum(0) @ log_frequencies]
        )

    log_factor, slope = minimize(compute_loss_and_gradient, _PRIOR_MEAN, jac=True, bounds=_BOUNDS).x
    return float(np.exp(log_factor)), slope * log_frequencies
