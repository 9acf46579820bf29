"""Robustness to outliers, constant channels, offsets, many channels and missing values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from sklearn_isa import DTWVocabularyTransformer, HULMClassifier, ISATransformer, LSTMClassifier

TRAINING = {"max_epochs": 15, "batch_size": 16, "lr": 0.03, "random_state": 0}
NETWORKS = [
    ISATransformer(8, views=("standard", "level_lag1", "standard_change_lag1"), **TRAINING),
    LSTMClassifier(16, **TRAINING),
    HULMClassifier(16, **TRAINING),
]
ESTIMATORS = [*NETWORKS, DTWVocabularyTransformer(10, random_state=0)]


def get_class_name(estimator):
    return type(estimator).__name__


def compute_output(model, X):
    return model.transform(X) if hasattr(model, "transform") else model.predict_proba(X)


def make_classifier(estimator):
    return clone(make_pipeline(estimator, SVC()) if hasattr(estimator, "transform") else estimator)


def make_sines(seed, count=60):
    """Slow (0) or fast (1) waves of 30 steps and one channel."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 2
    X = np.sin((0.3 + y[:, None]) * np.arange(30) + rng.uniform(0, 6, (count, 1)))
    return (X + rng.normal(0, 0.05, X.shape))[:, :, None], y


@pytest.mark.parametrize("outlier", [-9999, 1e20])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=get_class_name)
def test_training_outlier_does_not_reduce_accuracy(estimator, outlier):
    X, y = make_sines(0)
    X[3, 7] = outlier
    if isinstance(estimator, DTWVocabularyTransformer):
        model = clone(estimator).fit(X)
        nearest = model.vocabulary_indices_[model.transform(make_sines(1)[0]).argmin(1)]
        assert_array_equal(y[nearest], y)
    else:
        assert make_classifier(estimator).fit(X, y).score(*make_sines(1)) == 1


@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize("estimator", NETWORKS, ids=get_class_name)
def test_sparse_channel_events_are_not_outliers(estimator, noise):
    def make_events(seed):
        rng, (X, y) = np.random.default_rng(seed), make_sines(seed)
        rare = rng.normal(0, noise, X.shape)
        rare[y == 1, rng.integers(22, 30, 30)] = 1
        return np.dstack([rng.permutation(X), rare]), y

    assert make_classifier(estimator).fit(*make_events(0)).score(*make_events(1)) >= 0.95


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=get_class_name)
def test_constant_training_channel_is_ignored(estimator):
    X, y = make_sines(0)
    constant, shifted, varying = (
        np.dstack([X, 0 * X + 101325 + shift]) for shift in (0, 5, 100 * X)
    )
    model = clone(estimator).fit(constant, y)
    with pytest.warns(UserWarning, match=r"Channel 1 .* 101325 to 101325. It is ignored"):
        assert_array_equal(compute_output(model, shifted), compute_output(model, constant))
    assert_array_equal(compute_output(model, varying), compute_output(model, constant))
    if hasattr(model, "score_samples"):
        assert_array_equal(model.score_samples(varying), model.score_samples(constant))


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=get_class_name)
def test_out_of_range_warning_names_channel_and_caller(estimator):
    def add_clock(start):
        clock = start + np.arange(X.size).reshape(X.shape)
        return [pd.DataFrame(x, columns=["wave", "clock"]) for x in np.dstack([X, clock])]

    X, y = make_sines(0)
    model, shifted = clone(estimator).fit(add_clock(0), y), add_clock(X.size)
    compute_output(model, add_clock(X.size - 1))  # one value within the range is enough
    methods = "transform", "score_samples", "reconstruct", "predict", "predict_proba"
    calls = [(name, [shifted]) for name in methods] + [("score", [shifted, y])]
    for name, arguments in [*calls, ("partial_fit", [shifted, y])]:
        if hasattr(model, name):
            with pytest.warns(UserWarning, match="Channel 'clock' is entirely outside") as caught:
                getattr(model, name)(*arguments)
            assert [warning.filename for warning in caught] == [__file__], name


@pytest.mark.parametrize("estimator", NETWORKS, ids=get_class_name)
def test_partial_fit_warns_on_distribution_shift(estimator):
    X, y = make_sines(0)
    X, events = np.dstack([X, 0 * X]), np.dstack([X, X > 0.9])
    model = clone(estimator).fit(X, y).partial_fit(2 * X, y)
    with pytest.warns(UserWarning, match="Channel 0 is mostly over 5 standard deviations"):
        model.partial_fit(100 * X, y)
    with pytest.warns(UserWarning, match="Channel 1 is ignored, because it was constant"):
        model.partial_fit(events, y)


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("view", ["change", "standard_change", "centred", "shape", "shape_change"])
def test_offset_invariant_views(view, backend):
    X, y = make_sines(0)
    moved = X + np.random.default_rng(0).uniform(-1e9, 1e9, (len(X), 1, 1))
    model = ISATransformer(8, views=(view, f"{view}:16_lag2"), pooling=("mean", "std", "roughness"))
    model.set_params(max_epochs=0, backend=backend, device="cpu", random_state=0)
    Z = model.fit_transform(moved)
    assert_allclose(Z, model.fit_transform(X), atol=0.01)
    assert SVC().fit(Z[:30], y[:30]).score(Z[30:], y[30:]) == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # it is noise
@pytest.mark.parametrize(("channels", "updates"), [(136, 200), (1024, 40)])
def test_many_channels_do_not_diverge(channels, updates):
    X = np.random.default_rng(0).normal(size=(16, 100, channels))
    model = ISATransformer(views=("level",), max_epochs=updates, batch_size=16, random_state=0)
    losses = [epoch["train_holistic_loss"] for epoch in model.fit(X).history_]
    assert losses[-1] < losses[0]
    assert max(losses) < 1.1 * channels  # predicting the mean has a loss of 1 per channel


def test_wide_decoder_reconstruction_matches_training_loss():
    X = np.repeat(make_sines(0, 16)[0], 40, axis=2)
    model = ISATransformer(8, views=("standard",), alpha=1, stop_feature=None, **TRAINING)
    error = np.square((model.set_params(max_epochs=100).fit(X).reconstruct(X) - X) / X.std())
    # One more epoch is one batch, whose loss is computed before the update.
    next_loss = model.partial_fit(X).history_[-1]["train_loss"]
    assert 40 * error.mean() == pytest.approx(next_loss, rel=1e-4)
    assert next_loss == pytest.approx(model.history_[-2]["train_loss"], rel=0.02)


def test_missing_values_do_not_increase_score():
    model = clone(NETWORKS[0]).set_params(max_epochs=60).fit(make_sines(0)[0])
    X = make_sines(1)[0]
    complete, empty, one_gap = model.score_samples(X), X.copy(), X.copy()
    empty[:, :-1] = one_gap[:, 10] = np.nan
    assert model.score_samples(empty).max() < np.median(complete)
    assert np.median(model.score_samples(one_gap) / complete) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("estimator", NETWORKS, ids=get_class_name)
def test_weight_decay_is_disabled(estimator):
    X, y = make_sines(0)
    X = np.dstack([X, 0 * X])  # the second channel's weights get no gradient
    model = clone(estimator).set_params(optimizer="adamw")
    if isinstance(model, HULMClassifier):
        name, unused_index = "inputs", 1
        model.set_params(l2_penalty=0)
    else:
        name = "encoder" if isinstance(model, ISATransformer) else "gates"
        unused_index = 0, model.hidden_size + 1
    trained = model.fit(X, y).weights_[name]
    initial = model.set_params(max_epochs=0).fit(X, y).weights_[name]
    assert initial[unused_index].all()
    assert_array_equal(trained[unused_index], initial[unused_index])
    assert np.abs(trained - initial).max() > 0.1
