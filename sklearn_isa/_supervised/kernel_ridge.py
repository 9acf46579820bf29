"""Ridge regression on a sample small enough for an eigendecomposition of its Gram matrix.

Every function takes centered features (n, n_features) and targets (n, n_targets) whose rows are
multiplied by ``root_weights``, the square roots of the sample weights. The intercept is the
coefficient of one more feature that is constant at 1. scikit-learn's ``RidgeCV`` has no closed
form for folds, and does not expose the decomposition that `compute_relevance` reuses.
"""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.linalg import orth
from scipy.spatial.distance import squareform

# For features whose variances add up to 1.
ALPHAS = np.logspace(-4, 1, 11)
DEFAULT_ALPHA = 0.01

_RELEVANCE_BLOCK_SIZE = 256
_RELEVANCE_EXPONENT = 1.5
_MAX_RELEVANCE_RATIO = 10.0
_MIN_UNEXPLAINED_VARIANCE = 0.1
_MEAN_CLUSTER_SIZE = 8


class KernelRidge(NamedTuple):
    """The eigendecomposition of a Gram matrix, which solves ridge regression for any alpha."""

    eigenvalues: np.ndarray  # (n,)
    eigenvectors: np.ndarray  # (n, n)
    projected_targets: np.ndarray  # (n, n_targets)

    def compute_dual_coefficients(self, alpha: float) -> np.ndarray:
        return self.eigenvectors @ (self.projected_targets / (self.eigenvalues + alpha)[:, None])

    def compute_holdout_residuals(self, alpha: float, clusters: np.ndarray | None) -> np.ndarray:
        """Return each row's residuals under a fit without its cluster, or without itself."""
        residuals, inverses = self.compute_dual_coefficients(alpha), 1 / (self.eigenvalues + alpha)
        if clusters is None:
            return residuals / (np.square(self.eigenvectors) @ inverses)[:, None]
        for cluster in np.unique(clusters):
            is_member = clusters == cluster
            rows = self.eigenvectors[is_member]
            residuals[is_member] = np.linalg.solve(rows * inverses @ rows.T, residuals[is_member])
        return residuals

    def select_alpha(self, clusters: np.ndarray | None, is_scored: np.ndarray) -> float:
        """Return the one of `ALPHAS` with the least holdout error on the ``is_scored`` rows."""
        if not is_scored.any():
            return DEFAULT_ALPHA
        residuals = (self.compute_holdout_residuals(alpha, clusters) for alpha in ALPHAS)
        return float(ALPHAS[np.argmin([np.square(each[is_scored]).sum() for each in residuals])])


def decompose_gram(
    features: np.ndarray, targets: np.ndarray, root_weights: np.ndarray
) -> KernelRidge:
    gram = features @ features.T + np.outer(root_weights, root_weights)
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    return KernelRidge(np.maximum(eigenvalues, 0), eigenvectors, eigenvectors.T @ targets)


def compute_relevance(features: np.ndarray, ridge: KernelRidge, alpha: float) -> np.ndarray:
    """Return a factor for each feature: one step of automatic relevance determination.

    Ridge is a Gaussian process, and the step raises its marginal likelihood. It compares the
    squared coefficients of a block of adjacent features with what the prior expects of them.
    """
    roots = np.sqrt(ridge.eigenvalues + alpha)
    whitened = (ridge.eigenvectors / roots).T.astype(np.float32) @ features
    coefficients = (ridge.projected_targets / roots[:, None]).T.astype(np.float32) @ whitened
    blocks = np.arange(features.shape[1]) // _RELEVANCE_BLOCK_SIZE
    actual, expected = (np.bincount(blocks, sum_squares(each)) for each in (coefficients, whitened))
    ratios = divide_or_one(actual * expected.sum(), expected * actual.sum())
    ratios = ratios.clip(1 / _MAX_RELEVANCE_RATIO, _MAX_RELEVANCE_RATIO)
    return ratios[blocks] ** (_RELEVANCE_EXPONENT / 2)


def compute_inverse_noise(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return a factor for each feature that equalizes the variance which targets do not explain.

    For classes, that is the variance within classes.
    """
    explained = sum_squares(orth(targets).T.astype(np.float32) @ features)
    return (1 + _MIN_UNEXPLAINED_VARIANCE - divide_or_one(explained, sum_squares(features))) ** -0.5


def cluster_rows(features: np.ndarray, root_weights: np.ndarray) -> np.ndarray:
    """Return a cluster index for each row, which related sequences tend to share.

    Histories of one machine, or overlapping windows, predict one another's targets. Holding out
    whole clusters estimates the error on a new machine or recording instead.
    """
    if len(features) < 4 * _MEAN_CLUSTER_SIZE:
        return np.arange(len(features))
    gram = features @ features.T / np.outer(root_weights, root_weights)
    distances = np.sqrt(np.maximum(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram, 0))
    tree = linkage(squareform(distances, checks=False), "ward")
    return fcluster(tree, len(features) // _MEAN_CLUSTER_SIZE, "maxclust")


def sum_squares(matrix: np.ndarray) -> np.ndarray:
    """Return the sum of squares of each column, in float64."""
    return np.einsum("ij,ij->j", matrix, matrix).astype(np.float64)


def divide_or_one(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, np.ones(np.shape(numerator)), where=denominator > 0)
