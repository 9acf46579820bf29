"""The linear model, the forest and their inputs, against scikit-learn and brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.tree import ExtraTreeRegressor

from sklearn_isa._input.ragged import Ragged
from sklearn_isa._supervised import forest, ridge
from sklearn_isa._supervised.calibration import fit_calibration
from sklearn_isa._supervised.intervals import INTERVAL_COUNT, compute_interval_statistics
from sklearn_isa._supervised.kernel_ridge import cluster_rows, decompose_gram


def make_problem(count, width, informative_width=None):
    rng = np.random.default_rng(0)
    features = rng.normal(1, 1, (count, width)).astype(np.float32)
    coefficients = rng.normal(size=(informative_width or width, 2))
    targets = features[:, : len(coefficients)] @ coefficients + rng.normal(5, 1, (count, 2))
    weights = rng.uniform(0.3, 3, count)
    return features, ridge.RidgeProblem(
        lambda batch: [features[batch, :7], features[batch, 7:]],
        (7, width - 7),
        targets.__getitem__,
        weights / weights.mean(),
        np.ones(count, bool),
    )


@pytest.mark.parametrize(
    ("tuning_size", "max_system_size"),
    [(200, 200), (50, 200), (50, 60)],
    ids=["eigendecomposition", "dual", "primal"],
)
def test_ridge_matches_scikit_learn(tuning_size, max_system_size, monkeypatch):
    monkeypatch.setattr(ridge, "TUNING_SIZE", tuning_size)
    monkeypatch.setattr(ridge, "_MAX_SYSTEM_SIZE", max_system_size)
    monkeypatch.setattr(ridge, "_BATCH_SIZE", 32)
    features, problem = make_problem(120, 40)
    solution, scaling = ridge.fit_ridge(problem), ridge._fit_tuning_sample(problem)[0]
    scaled, targets = features.astype(float) * scaling.scales, problem.get_targets(slice(None))

    def fit_reference(indices):
        weights = problem.sample_weight[indices]
        return Ridge(solution.alpha).fit(scaled[indices], targets[indices], weights)

    indices = np.arange(120)
    actual = features @ solution.coefficients.T + solution.intercepts
    assert_allclose(actual, fit_reference(indices).predict(scaled), atol=2e-3)
    held_out = indices[solution.holdout.indices]
    expected = [fit_reference(indices != i).predict(scaled[[i]])[0] for i in held_out]
    assert_allclose(solution.holdout.predictions, expected, atol=5e-3)


def test_cluster_residuals_match_refitting():
    rng = np.random.default_rng(0)
    features, targets, clusters = rng.normal(size=(30, 50)), rng.normal(size=(30, 2)), np.arange(30)
    clusters %= 7
    actual = decompose_gram(features, targets, np.ones(30)).compute_holdout_residuals(3, clusters)
    design = np.c_[features, np.ones(30)]
    for cluster in range(7):
        is_test = clusters == cluster
        model = Ridge(3, fit_intercept=False).fit(design[~is_test], targets[~is_test])
        assert_allclose(actual[is_test], targets[is_test] - model.predict(design[is_test]))


def test_near_duplicates_share_a_cluster():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20, 30)).repeat(4, axis=0) + rng.normal(0, 0.1, (80, 30))
    root_weights = rng.uniform(0.1, 3, 80)
    clusters = cluster_rows(features * root_weights[:, None], root_weights).reshape(20, 4)
    assert (clusters == clusters[:, :1]).all()
    assert len(np.unique(clusters)) == 10


def test_informative_block_gets_the_largest_scale():
    _, problem = make_problem(400, 1024, informative_width=256)
    scales = ridge._fit_tuning_sample(problem)[0].scales.reshape(4, 256).mean(axis=1)
    assert scales[0] > 1.5 * scales[1:].max()


def test_sparse_scales_preserve_the_total_variance():
    scales = np.random.default_rng(0).uniform(0.5, 2, 5000).astype(np.float32)
    sparse = ridge._sparsify_scales(scales, 1000)
    assert 999 <= np.count_nonzero(sparse) <= 1000
    assert np.square(sparse).sum() == pytest.approx(np.square(scales).sum(), rel=0.03)


def test_calibration_recovers_factor_and_offsets():
    rng = np.random.default_rng(0)
    scores, frequencies = rng.normal(size=(8000, 4)), np.array([0.1, 0.1, 0.2, 0.6])
    labels = rng.multinomial(1, softmax(2.5 * scores + np.log(frequencies), axis=1)).argmax(axis=1)
    factor, offsets = fit_calibration(scores, labels, np.ones(8000), frequencies)
    assert factor == pytest.approx(2.5, rel=0.05)
    assert_allclose(offsets, np.log(frequencies), rtol=0.1)


def test_forest_matches_scikit_learns_trees():
    features, problem = make_problem(200, 10)
    targets = problem.get_targets(slice(150))
    fitted = forest.fit_forest(features[:150], targets, np.ones(150), 4, np.random.default_rng(0))
    trees = [
        ExtraTreeRegressor(min_samples_leaf=2, random_state=seed)
        for seed in np.random.default_rng(0).integers(2**31, size=4)
    ]
    expected = [tree.fit(features[:150], targets).predict(features) for tree in trees]
    assert_allclose(fitted.predict(features), np.mean(expected, axis=0))


def test_forest_follows_sample_weights():
    features, targets = np.zeros((300, 1), np.float32), np.arange(300.0)[:, None] % 3
    weights = np.resize([1.0, 3.0, 0.0], 300)
    fitted = forest.fit_forest(features, targets, weights, 20, np.random.default_rng(0))
    assert_allclose(fitted.predict(features[:1]), 0.75)


def test_interval_statistics_match_numpy():
    lengths = np.array([1, 5, 100])
    ragged = Ragged(np.random.default_rng(0).normal(size=(106, 2)).astype(np.float32), lengths)
    statistics = compute_interval_statistics(ragged)
    assert_allclose(statistics[:, -1], lengths)
    statistics = statistics[:, :-1].reshape(3, 3, INTERVAL_COUNT, 2)
    for actual, x in zip(statistics, ragged.split(), strict=True):
        for interval, values in ((2, x[-8:]), (6, x[:4]), (-1, x)):
            slope = np.polyfit(np.arange(len(values)), values, 1)[0] if len(x) > 1 else [0, 0]
            expected = values.mean(axis=0), values.std(axis=0), slope
            assert_allclose(actual[:, interval], expected, atol=1e-5)
