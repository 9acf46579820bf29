"""ISAClassifier and ISARegressor as users call them."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_isa import ISAClassifier, ISARegressor, ISATransformer, SlidingWindow
from sklearn_isa._supervised import ridge
from sklearn_isa.datasets import load_japanese_vowels
from sklearn_isa.inspection import occlusion_importance

both_estimators = pytest.mark.parametrize("estimator_class", [ISAClassifier, ISARegressor])


def make_small_transformer():
    return ISATransformer(16, views=("standard",), max_epochs=0)


def make_small_model(estimator_class=ISAClassifier, **parameters):
    defaults = {"transformer": make_small_transformer(), "n_shapelet_groups": 8, "random_state": 0}
    return estimator_class(**defaults | parameters)


def compute_output(model, X):
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


def make_noisy_levels(count, seed, positive_share=0.5):
    """Return sequences whose classes overlap, their labels, and the true probabilities of 1."""
    rng = np.random.default_rng(seed)
    y = (rng.random(count) < positive_share).astype(int)
    X = rng.normal(size=(count, 16, 1)) + 0.5 * y[:, None, None]
    log_odds = 8 * (X.mean(axis=(1, 2)) - 0.25) + np.log(positive_share / (1 - positive_share))
    return X, y, expit(log_odds)


@pytest.fixture(scope="module")
def vowels():
    X, y = load_japanese_vowels(return_X_y=True)
    return X[:270], y[:270], X[270:], y[270:]


def test_default_classifier_is_accurate_and_calibrated(vowels):
    X, y, X_test, y_test = vowels
    model = ISAClassifier(random_state=0).fit(X, y)
    probabilities = model.predict_proba(X_test)
    assert model.score(X_test, y_test) > 0.98
    assert log_loss(y_test, probabilities) < 0.08
    assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(X_test))


def test_one_example_per_class(vowels):
    X, y, X_test, y_test = vowels
    models = [ISAClassifier(random_state=0).fit(X[i::30], y[i::30]) for i in range(0, 30, 6)]
    assert np.mean([model.score(X_test, y_test) for model in models]) > 0.6
    losses = [log_loss(y_test, model.predict_proba(X_test)) for model in models]
    assert np.mean(losses) < 0.6 * np.log(9)


@pytest.mark.parametrize("positive_share", [0.5, 0.1])
def test_probabilities_approach_the_true_ones(positive_share):
    X, y, _ = make_noisy_levels(600, 0, positive_share)
    X_test, _, expected = make_noisy_levels(600, 1, positive_share)
    model = make_small_model().fit(X, y)
    actual = model.predict_proba(X_test)[:, 1]
    assert np.abs(actual - expected).mean() < 0.08
    assert_allclose(expit(model.decision_function(X_test)), actual)


def test_balanced_class_weight_equalizes_recall():
    X, y, _ = make_noisy_levels(600, 0, positive_share=0.1)
    X_test, y_test, _ = make_noisy_levels(600, 1)
    plain, balanced = (
        make_small_model(class_weight=option).fit(X, y).predict(X_test)
        for option in (None, "balanced")
    )
    assert plain[y_test == 1].mean() < 0.5
    assert balanced[y_test == 1].mean() > 0.7 < 1 - balanced[y_test == 0].mean()


@pytest.mark.parametrize(
    "convert",
    [
        lambda y: np.array(["fast", "slow"])[y].tolist(),
        lambda y: y.astype(bool),
        lambda y: pd.Series(y, index=np.arange(len(y))[::-1]).map({0: "a", 1: "b"}),
        lambda y: pd.Categorical(y * 5),
    ],
    ids=["text", "boolean", "series", "categorical"],
)
def test_label_types_give_the_same_model(waves, convert):
    X, y = waves
    model = make_small_model().fit(X, convert(y))
    assert model.predict(X).tolist() == list(convert(y))
    assert_array_equal(model.predict_proba(X), make_small_model().fit(X, y).predict_proba(X))


@both_estimators
def test_weights_equal_repetition_in_any_order(waves, estimator_class):
    X, y = waves
    weights = np.arange(40) % 3
    repeated = np.random.default_rng(0).permutation(np.arange(40).repeat(weights))
    expected = make_small_model(estimator_class).fit([X[i] for i in repeated], y[repeated])
    actual = make_small_model(estimator_class).fit(X, y, sample_weight=weights)
    assert_allclose(compute_output(actual, X), compute_output(expected, X), atol=1e-6)


@both_estimators
def test_heavier_weight_decides_between_conflicting_labels(waves, estimator_class):
    X, y = waves
    model = make_small_model(estimator_class)
    model.fit(X + X, np.r_[y, 1 - y], sample_weight=np.repeat([1, 9], 40))
    assert_array_equal(model.predict(X).round(), 1 - y)


def test_class_of_zero_weight_is_absent(waves):
    X, y = waves
    y = np.r_[2, y[1:]]
    assert make_small_model().fit(X, y, sample_weight=y < 2).classes_.tolist() == [0, 1]


@both_estimators
def test_rounding_and_units_barely_change_the_model(waves, estimator_class):
    X, y = waves
    converted = [(x * 1000).astype(np.float32) for x in X]
    expected, actual = (
        compute_output(make_small_model(estimator_class).fit(each[:30], y[:30]), each[30:])
        for each in (X, converted)
    )
    assert_allclose(actual, expected, atol=0.02)


@both_estimators
@pytest.mark.parametrize("max_system_size", [400, 150], ids=["dual", "primal"])
def test_large_input_sorted_by_class(estimator_class, max_system_size, monkeypatch):
    monkeypatch.setattr(ridge, "TUNING_SIZE", 64)
    monkeypatch.setattr(ridge, "_MAX_SYSTEM_SIZE", max_system_size)
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [250, 100, 8])
    X, X_test = np.sin(np.arange(30) * (0.3 + 0.4 * y[:, None])) + rng.normal(0, 0.1, (2, 358, 30))
    model = make_small_model(estimator_class).fit(X, y)
    assert_array_equal(model.predict(X_test).round(), y)


@both_estimators
def test_output_is_independent_of_the_batch(waves, estimator_class):
    X, y = waves
    model = make_small_model(estimator_class).fit(X[:30], y[:30])
    separately = np.concatenate([compute_output(model, [x]) for x in X])
    assert_allclose(separately, compute_output(model, X), rtol=0, atol=1e-12)


@both_estimators
def test_constant_input_predicts_the_prior(estimator_class):
    X, y = np.ones((8, 20, 2)), np.arange(8) < 2
    predictions = make_small_model(estimator_class).fit(X, y).predict(X)
    assert_allclose(predictions, 0 if estimator_class is ISAClassifier else 0.25, atol=1e-6)


@both_estimators
def test_frozen_transformer_is_not_refitted(waves, estimator_class):
    X, y = waves
    transformer = make_small_transformer().fit(X)
    model = make_small_model(
        estimator_class, transformer=FrozenEstimator(transformer), n_shapelet_groups=0
    ).fit(X[:10], y[:10])
    assert_array_equal(model.transformer_.transform(X), transformer.transform(X))
    assert model.shapelet_transformer_ is None
    assert model.score(X[10:], y[10:]) > 0.8


@both_estimators
def test_named_channels_and_channels_first(waves, estimator_class):
    X, y = waves
    expected = compute_output(make_small_model(estimator_class).fit(X, y), X)
    frames = [pd.DataFrame(x, columns=["a", "b", "c"]) for x in X]
    model = make_small_model(estimator_class).fit(frames, y)
    assert_array_equal(compute_output(model, [f[["c", "a", "b"]] for f in frames]), expected)
    transposed = [x.T for x in X]
    model = make_small_model(estimator_class, channels_first=True).fit(transposed, y)
    assert_array_equal(compute_output(model, transposed), expected)


@both_estimators
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": None}, "requires y"),
        ({"y": [0, 1]}, "inconsistent numbers of samples"),
        ({"y": [0, 1, np.nan, 1] * 10}, "NaN .* at index 2"),
        ({"y": [0, 1, None, 1] * 10}, "NaN .* at index 2"),
        ({"sample_weight": [1, 2]}, r"sample_weight .* \(40,\), got \(2,\)"),
        ({"sample_weight": [1, 1, 1, -1] * 10}, "negative, got -1.0 at index 3"),
        ({"sample_weight": [1, np.nan] * 20}, "sample_weight contains NaN"),
        ({"sample_weight": [0] * 40}, "all weights are zero"),
    ],
)
def test_failed_fit_names_the_cause_and_changes_nothing(waves, estimator_class, arguments, message):
    X, y = waves
    model = make_small_model(estimator_class).fit(X, y)
    expected = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit([x[:, :2] for x in X], **{"y": y} | arguments)
    assert pickle.dumps(model) == expected


@pytest.mark.parametrize(
    ("y", "parameters", "message"),
    [
        (["a"] * 40, {}, "1 class"),
        (np.linspace(0, 1, 40), {}, "continuous"),
        (["a", "b", None, "a"] * 10, {}, "NaN or None at index 2"),
        (["a", "b", np.nan, "a"] * 10, {}, "NaN or None at index 2"),
        ([0, 1] * 20, {"class_weight": {0: -1}}, "class_weight"),
        ([0, 1] * 20, {"class_weight": {"1": 5}}, "class_weight has the key '1'"),
        ([0, 1] * 20, {"class_weight": "equal"}, "class_weight"),
        ([0, 1] * 20, {"n_shapelet_groups": -1}, "n_shapelet_groups"),
    ],
)
def test_invalid_labels_and_parameters(waves, y, parameters, message):
    with pytest.raises(ValueError, match=message):
        make_small_model(**parameters).fit(waves[0], y)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["low", "high"] * 20, "y must contain real numbers"),
        (np.arange(40).astype("datetime64[D]"), "y must contain real numbers"),
        ([0, np.inf] * 20, "infinity at index 1"),
        (pd.array([1, None] * 20, "Int64"), "NaN .* at index 1"),
        (np.zeros((40, 2, 2)), r"got shape \(40, 2, 2\)"),
    ],
)
def test_invalid_targets(waves, y, message):
    with pytest.raises(ValueError, match=message):
        make_small_model(ISARegressor).fit(waves[0], y)


def test_regressor_fits_targets_of_different_units():
    rng = np.random.default_rng(0)
    frequencies = rng.uniform(0.2, 1, 200)
    X = [np.sin(f * np.arange(rng.integers(30, 60)))[:, None] for f in frequencies]
    y = np.c_[1e-9 * frequencies, [1e9 + 1e6 * x[-1, 0] for x in X], np.full(200, 3.0)]
    predictions = make_small_model(ISARegressor).fit(X[:150], y[:150]).predict(X[150:])
    assert r2_score(y[150:, :2], predictions[:, :2], multioutput="raw_values").min() > 0.95
    assert_array_equal(predictions[:, 2], 3)


@both_estimators
def test_warning_filters_are_not_changed(waves, estimator_class, monkeypatch):
    X, y = waves
    model = make_small_model(estimator_class).fit(X, y)  # imports and compilation come first
    expected = model.predict(X)
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        actual = model.fit(X, y, sample_weight=np.ones(40)).predict(X)
    assert_array_equal(actual, expected)


@both_estimators
def test_device_of_a_fitted_model_can_change(waves, estimator_class):
    X, y = waves
    model = make_small_model(estimator_class, transformer=None).fit(X, y)
    expected = model.predict(X)
    with pytest.warns(UserWarning, match="cuda:99"):
        assert_array_equal(model.set_params(device="cuda:99").predict(X), expected)
    model.set_params(device="cpu")
    assert model.transformer_.device == model.shapelet_transformer_.device == "cpu"


@both_estimators
def test_grid_search_over_a_pipeline(waves, estimator_class):
    pipeline = make_pipeline(make_small_model(estimator_class))
    grid = {f"{pipeline.steps[0][0]}__transformer__hidden_size": [4, 16]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(*waves)
    assert search.best_score_ > 0.8
    assert search.best_estimator_[0].transformer_.hidden_size in search.best_params_.values()


@both_estimators
def test_sliding_window_labels_each_step(estimator_class):
    y = np.arange(1200) // 150 % 2
    noise = np.random.default_rng(0).normal(0, 0.1, (2, 1200, 1))
    train, test = np.sin((0.3 + y).cumsum())[:, None] + noise
    model = SlidingWindow(make_small_model(estimator_class), size=16).fit([train], [y])
    assert np.mean(model.predict([test])[0].round() == y) > 0.95


@both_estimators
def test_occlusion_finds_the_informative_channel(estimator_class):
    y = np.arange(60) % 2
    X = np.random.default_rng(0).normal(size=(60, 24, 2))
    X[:, :, 1] = 0.1 * X[:, :, 1] + np.sin(np.arange(24) * (0.3 + y[:, None]))
    result = occlusion_importance(make_small_model(estimator_class).fit(X, y), X[:6])
    by_channel = np.abs(np.concatenate(result)).mean(axis=0)
    assert by_channel[1] > 3 * by_channel[0]
