"""The linear model of both estimators, fitted in bounded memory on any number of sequences.

The first `TUNING_SIZE` examples set the scale of each feature and alpha. If there are more, one
Cholesky factorization of at most `_MAX_SYSTEM_SIZE` unknowns then fits all of them.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.linalg.blas import ssyrk
from sklearn.utils import gen_batches

from sklearn_isa._supervised.kernel_ridge import (
    KernelRidge,
    cluster_rows,
    compute_inverse_noise,
    compute_relevance,
    decompose_gram,
    divide_or_one,
    sum_squares,
)

TUNING_SIZE = 1024
_MAX_SYSTEM_SIZE = 6144
_MAX_DUAL_ELEMENTS = 3 * 2**25
_MAX_HOLDOUT_SIZE = 2048
_BATCH_SIZE = 1024
_RELEVANCE_STEP_COUNT = 2
_MIN_ALPHA_PER_EXAMPLE = 1e-6  # keeps a float32 Gram matrix positive definite
# Leave-one-out on the tuning sample often picks almost no penalty. That overfits as the number of
# examples approaches the number of features.
_MIN_SQUARE_SYSTEM_ALPHA = 0.3


class RidgeProblem(NamedTuple):
    """n examples in random order. The features are computed on demand, a batch at a time."""

    extract_blocks: Callable[[slice], list[np.ndarray]]  # float32, each (batch size, block width)
    block_variances: tuple[float, ...]  # each block's initial share of the total variance
    get_targets: Callable[[slice], np.ndarray]  # (batch size, n_targets)
    sample_weight: np.ndarray  # (n,), positive with a mean of 1
    is_scored: np.ndarray  # (n,): whether an example's holdout error is meaningful
    holds_out_clusters: bool = False  # False is leave-one-out


class Holdout(NamedTuple):
    """Predictions for some examples, each by a model that was fitted without it."""

    indices: slice
    predictions: np.ndarray  # (n_indices, n_targets)
    clusters: np.ndarray | None = None  # (n_indices,): examples that were held out together


class RidgeSolution(NamedTuple):
    coefficients: np.ndarray  # (n_targets, n_features), for the blocks side by side
    intercepts: np.ndarray  # (n_targets,)
    alpha: float
    holdout: Holdout


class _Scaling(NamedTuple):
    """Maps features to ``(features - means) * scales``, and centers the targets."""

    means: np.ndarray
    scales: np.ndarray
    target_means: np.ndarray


def fit_ridge(problem: RidgeProblem) -> RidgeSolution:
    """Fit the linear model, with the holdout predictions that calibrate or weight it."""
    scaling, coefficients, alpha, holdout = _fit_tuning_sample(problem)
    intercepts = scaling.target_means
    if (count := len(problem.sample_weight)) > TUNING_SIZE:
        alpha = max(alpha, _MIN_ALPHA_PER_EXAMPLE * count)
        if not problem.holds_out_clusters:
            alpha = max(alpha, _MIN_SQUARE_SYSTEM_ALPHA * min(count / _MAX_SYSTEM_SIZE, 1) ** 2)
        solve = _solve_dual if count <= _MAX_SYSTEM_SIZE else _solve_primal
        max_columns = _MAX_DUAL_ELEMENTS // count if solve is _solve_dual else _MAX_SYSTEM_SIZE
        scaling = scaling._replace(scales=_sparsify_scales(scaling.scales, max_columns - 1))
        # The last examples, because the scaling has seen the targets of the first.
        held_out = slice(max(count - _MAX_HOLDOUT_SIZE, count // 2), count)
        solution, residuals = solve(problem, scaling, alpha, held_out)
        coefficients = np.zeros_like(coefficients)
        coefficients[scaling.scales > 0], intercepts = solution[:-1], intercepts + solution[-1]
        if not problem.holds_out_clusters:
            residuals /= np.sqrt(problem.sample_weight[held_out, None])
            holdout = Holdout(held_out, problem.get_targets(held_out) - residuals)
    coefficients = np.ascontiguousarray(coefficients.T * scaling.scales, dtype=np.float64)
    return RidgeSolution(coefficients, intercepts - coefficients @ scaling.means, alpha, holdout)


def _fit_tuning_sample(problem: RidgeProblem) -> tuple[_Scaling, np.ndarray, float, Holdout]:
    """Return the scaling, the coefficients (n_features, n_targets) of scaled features and alpha."""
    sample = slice(0, min(len(problem.sample_weight), TUNING_SIZE))
    weights, is_scored = problem.sample_weight[sample], problem.is_scored[sample]
    root_weights, blocks = np.sqrt(weights), problem.extract_blocks(sample)
    widths, features = [block.shape[1] for block in blocks], np.hstack(blocks)
    del blocks
    means = np.einsum("i,ij->j", weights / weights.sum(), features).astype(np.float32)
    features -= means
    features *= root_weights[:, None].astype(np.float32)
    targets = problem.get_targets(sample)
    target_means = np.average(targets, axis=0, weights=weights)
    centered_targets = (targets - target_means) * root_weights[:, None]
    scales = np.ones(features.shape[1], np.float32)

    def rescale_features(factors: np.ndarray) -> None:
        variance = sum_squares(features) @ np.square(factors) / weights.sum()
        factors = (factors / np.sqrt(variance or 1)).astype(np.float32)
        np.multiply(features, factors, out=features)
        np.multiply(scales, factors, out=scales)

    def fit_kernel_ridge() -> tuple[KernelRidge, float]:
        ridge = decompose_gram(features, centered_targets, root_weights)
        return ridge, ridge.select_alpha(clusters, is_scored)

    block_sums = np.add.reduceat(sum_squares(features), np.cumsum(widths) - widths)
    factors = np.sqrt(divide_or_one(np.array(problem.block_variances), block_sums))
    rescale_features(factors.repeat(widths))
    clusters = cluster_rows(features, root_weights) if problem.holds_out_clusters else None
    for _ in range(_RELEVANCE_STEP_COUNT):
        rescale_features(compute_relevance(features, *fit_kernel_ridge()))
    rescale_features(compute_inverse_noise(features, centered_targets))
    ridge, alpha = fit_kernel_ridge()
    dual_coefficients = ridge.compute_dual_coefficients(alpha)
    # In float64, because at a small alpha the dual coefficients are large and cancel.
    coefficients = sum(
        features[batch].T @ dual_coefficients[batch] for batch in gen_batches(len(features), 128)
    )
    residuals = ridge.compute_holdout_residuals(alpha, clusters) / root_weights[:, None]
    holdout = Holdout(sample, targets - residuals, clusters)
    return _Scaling(means, scales, target_means), np.asarray(coefficients), alpha, holdout


def _sparsify_scales(scales: np.ndarray, max_count: int) -> np.ndarray:
    """Set all but ``max_count`` scales to zero, and raise the rest to preserve inner products.

    This is systematic sampling, with a probability that is proportional to the scale.
    """
    if len(scales) <= max_count:
        return scales
    probabilities = np.minimum(scales * (max_count / scales.sum(dtype=np.float64)), 1)
    is_kept = np.diff(np.floor(probabilities.cumsum()), prepend=0) > 0
    return np.where(is_kept, scales / np.sqrt(probabilities), 0).astype(np.float32)


def _iter_design_batches(
    problem: RidgeProblem, scaling: _Scaling
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield batches with their weighted design matrices and targets.

    A design matrix has the features whose scale is positive, and then the constant feature.
    """
    columns = np.flatnonzero(scaling.scales)
    for batch in gen_batches(len(problem.sample_weight), _BATCH_SIZE):
        root_weights = np.sqrt(problem.sample_weight[batch, None])
        design = np.ones((len(root_weights), len(columns) + 1), np.float32)
        features = np.hstack(problem.extract_blocks(batch)).take(columns, axis=1)
        features -= scaling.means[columns]
        np.multiply(features, scaling.scales[columns], out=design[:, :-1])
        design *= root_weights.astype(np.float32)
        yield batch, design, (problem.get_targets(batch) - scaling.target_means) * root_weights


def _factorize_gram(gram: np.ndarray, alpha: float) -> tuple[np.ndarray, bool]:
    """Add alpha to the diagonal, and overwrite the lower triangle with its Cholesky factor."""
    gram[np.diag_indices_from(gram)] += alpha
    return cho_factor(gram, lower=True, overwrite_a=True, check_finite=False)


def _solve_dual(
    problem: RidgeProblem, scaling: _Scaling, alpha: float, held_out: slice
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of the design matrix, and weighted leave-one-out residuals."""
    count, column_count = len(problem.sample_weight), np.count_nonzero(scaling.scales) + 1
    design = np.empty((count, column_count), np.float32)
    targets = np.empty((count, len(scaling.target_means)), np.float32)
    for batch, batch_design, batch_targets in _iter_design_batches(problem, scaling):
        design[batch], targets[batch] = batch_design, batch_targets
    gram = np.zeros((count, count), np.float32, order="F")
    for columns in gen_batches(column_count, _BATCH_SIZE):  # short calls, for Ctrl-C
        gram = ssyrk(1, design[:, columns].T, 1, gram, trans=True, lower=True, overwrite_c=True)
    factor = _factorize_gram(gram, alpha)
    dual_coefficients = cho_solve(factor, targets, check_finite=False)
    # The last rows' diagonal of the inverse depends only on the last block of the factor.
    corner = factor[0][held_out, held_out]
    identity = np.eye(len(corner), dtype=np.float32)
    diagonal = sum_squares(solve_triangular(corner, identity, lower=True, check_finite=False))
    return design.T @ dual_coefficients, dual_coefficients[held_out] / diagonal[:, None]


def _solve_primal(
    problem: RidgeProblem, scaling: _Scaling, alpha: float, held_out: slice
) -> tuple[np.ndarray, np.ndarray]:
    """Return the same as `_solve_dual`, without keeping the design matrix."""
    column_count = np.count_nonzero(scaling.scales) + 1
    gram = np.zeros((column_count, column_count), np.float32, order="F")
    moments = np.zeros((column_count, len(scaling.target_means)))
    last_designs, last_targets = [], []
    for batch, design, targets in _iter_design_batches(problem, scaling):
        gram = ssyrk(1, design.T, 1, gram, lower=True, overwrite_c=True)
        moments += design.T @ targets.astype(np.float32)
        if batch.stop > held_out.start:
            last_designs.append(design[max(held_out.start - batch.start, 0) :])
            last_targets.append(targets[max(held_out.start - batch.start, 0) :])
    factor = _factorize_gram(gram, alpha)
    coefficients = cho_solve(factor, moments.astype(np.float32), check_finite=False)
    residuals = []
    for design, targets in zip(last_designs, last_targets, strict=True):
        whitened = solve_triangular(factor[0], design.T, lower=True, check_finite=False)
        complements = np.maximum(1 - sum_squares(whitened), np.finfo(np.float32).eps)
        residuals.append((targets - design @ coefficients) / complements[:, None])
    return coefficients, np.concatenate(residuals)
