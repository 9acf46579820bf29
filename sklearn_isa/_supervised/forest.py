"""Extremely randomized trees, grown by scikit-learn and kept as plain arrays.

A stored forest therefore does not depend on the version of scikit-learn that grew it.
"""

__lazy_modules__ = ["sklearn.tree"]

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from sklearn_isa._backends.numba.threads import count_threads
from sklearn_isa._input.ragged import compute_offsets
from sklearn_isa._supervised.kernel_ridge import divide_or_one

_MAX_EXAMPLES_PER_TREE = 4096
_MAX_SPLIT_CANDIDATES = 256
_MIN_LEAF_SIZE = 2
_FOLD_COUNT = 5
_TREES_PER_FOLD = 8


class Forest(NamedTuple):
    """The nodes of all trees, end to end. The field names are keys in stored models."""

    roots: np.ndarray  # (n_trees,)
    columns: np.ndarray  # (n_nodes,): the feature that a node tests
    thresholds: np.ndarray  # (n_nodes,)
    children: np.ndarray  # (n_nodes, 2): at most the threshold, and above it. A leaf is its own.
    values: np.ndarray  # (n_nodes, n_targets), used only at leaves

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the mean over the trees, with shape (n_sequences, n_targets)."""
        rows = np.arange(len(features))[:, None]
        nodes = np.tile(self.roots, (len(features), 1))
        while True:
            is_above = features[rows, self.columns[nodes]] > self.thresholds[nodes]
            nodes, parents = self.children[nodes, is_above.view(np.int8)], nodes
            if np.array_equal(nodes, parents):
                return self.values[nodes].mean(axis=1)


def fit_forest(
    features: np.ndarray,
    targets: np.ndarray,
    sample_weight: np.ndarray,
    tree_count: int,
    rng: np.random.Generator,
) -> Forest:
    """Grow trees on float32 ``features`` and on ``targets`` of shape (n, n_targets)."""

    def fit_tree(seed: int) -> tuple[Any, np.ndarray]:
        indices = _resample_by_weight(sample_weight, np.random.default_rng(seed))
        estimator = ExtraTreeRegressor(
            min_samples_leaf=_MIN_LEAF_SIZE,
            max_features=min(_MAX_SPLIT_CANDIDATES, features.shape[1]),
            random_state=seed,
        )
        sample = columns.take(indices, axis=1).T
        tree = estimator.fit(sample, targets[indices], check_input=False).tree_
        # A leaf's value is the weighted mean of all its examples, whether resampled or not.
        leaves = tree.apply(features)
        totals = np.bincount(leaves, sample_weight, tree.node_count)
        sums = [np.bincount(leaves, sample_weight * each, tree.node_count) for each in targets.T]
        return tree, divide_or_one(np.stack(sums, axis=1), totals[:, None])

    columns = np.ascontiguousarray(features.T)  # a split reads one feature
    with ThreadPoolExecutor(count_threads()) as executor:
        seeds = rng.integers(2**31, size=tree_count).tolist()
        trees, values = zip(*executor.map(fit_tree, seeds), strict=True)
    node_counts = np.array([tree.node_count for tree in trees])
    roots = compute_offsets(node_counts)
    children = np.vstack([np.c_[tree.children_left, tree.children_right] for tree in trees])
    own_indices = np.arange(len(children))[:, None]
    children = np.where(children < 0, own_indices, children + roots.repeat(node_counts)[:, None])
    return Forest(
        roots,
        np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int32),
        np.concatenate([tree.threshold for tree in trees]),
        children.astype(np.int32),
        np.concatenate(values),
    )


def _resample_by_weight(sample_weight: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the example indices for one tree. Equal weights give each index at most once.

    Passing weights to scikit-learn would make it change the warning filters, on several threads.
    """
    order = rng.permutation(np.flatnonzero(sample_weight))
    count, totals = min(len(order), _MAX_EXAMPLES_PER_TREE), sample_weight[order].cumsum()
    return order[totals.searchsorted((np.arange(count) + 0.5) * totals[-1] / count)]


def cross_predict_forest(
    features: np.ndarray,
    targets: np.ndarray,
    sample_weight: np.ndarray,
    clusters: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Predict each example by a small forest that has seen no example of its cluster."""
    predictions, folds = np.zeros_like(targets), clusters % _FOLD_COUNT
    for fold in np.unique(folds):
        is_test = folds == fold
        if not is_test.all():
            weights = np.where(is_test, 0, sample_weight)
            forest = fit_forest(features, targets, weights, _TREES_PER_FOLD, rng)
            predictions[is_test] = forest.predict(features[is_test])
    return predictions
