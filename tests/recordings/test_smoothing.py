"""What SlidingWindow learns from step labels: the size, the smoothing and the class frequencies."""

from itertools import product

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from sklearn_isa import SlidingWindow
from sklearn_isa._recordings.smoothing import _OUTLIER_PROBABILITY, _run_forward_backward
from tests.recordings.helpers import PriorClassifier, make_mean_pipeline


def make_recording(duration, length, noise=0.1, seed=0, class_count=2):
    y = np.arange(length) // duration % class_count
    return np.eye(class_count)[y] + np.random.default_rng(seed).normal(
        0, noise, (length, class_count)
    ), y


def count_segments(labels):
    return 1 + np.count_nonzero(np.diff(labels))


@pytest.mark.parametrize("causal", [False, True])
def test_posteriors_match_a_sum_over_all_paths(causal):
    rng = np.random.default_rng(0)
    probabilities, transitions = rng.dirichlet([1, 1, 1], 5), rng.dirichlet([1, 1, 1], 3)
    prior, expected = np.array([0.2, 0.3, 0.5]), np.zeros((5, 3))
    likelihoods = ((1 - _OUTLIER_PROBABILITY) * probabilities / prior + _OUTLIER_PROBABILITY) ** 0.5
    for index in range(5):
        for path in product(range(3), repeat=index + 1 if causal else 5):
            factors = [
                transitions[path[t - 1], path[t]] * likelihoods[t, path[t]]
                for t in range(1, len(path))
            ]
            expected[index, path[index]] += probabilities[0, path[0]] * np.prod(factors)
    _run_forward_backward(probabilities, transitions, prior, 0.5, causal)
    actual, expected = (
        each / each.sum(axis=1, keepdims=True) for each in (probabilities, expected)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("duration", "low", "high"), [(10, 4, 8), (300, 64, 150), (10_000, 500, 1024)]
)
def test_size_follows_the_duration_of_the_labels(duration, low, high):
    x, y = make_recording(duration, 20 * duration)
    model = SlidingWindow(make_mean_pipeline()).fit([x], [y])
    assert low <= model.size_ <= high
    assert model.score([x], [y]) > 0.92
    assert count_segments(model.predict([x])[0]) == 20
    sparse = np.where(np.arange(len(y)) % 3 == 0, y, np.nan)
    assert low <= model.fit([x], [sparse]).size_ <= high
    assert low / 2 <= SlidingWindow(make_mean_pipeline(Ridge())).fit([x], [y]).size_ * 2 <= high * 2


@pytest.mark.parametrize(
    "last", [LogisticRegression(), RidgeClassifier(), SVC(), KNeighborsClassifier()], ids=repr
)
def test_smoothing_removes_spurious_segments(last):
    (x, y), (new, _) = (make_recording(200, 3000, 1.3, seed, class_count=3) for seed in (0, 1))
    model = SlidingWindow(make_mean_pipeline(last), 8).fit([x], [y])
    (smoothed,) = model.predict([new])
    if hasattr(model, "decision_function"):
        np.testing.assert_array_equal(model.decision_function([new])[0].argmax(axis=1), smoothed)
    if hasattr(last, "decision_function") and hasattr(last, "predict_proba"):
        expected = softmax(model.decision_function([new])[0], axis=1)
        np.testing.assert_allclose(model.predict_proba([new])[0], expected)
    (plain,) = model.set_params(smoothing=None).predict([new])
    assert count_segments(smoothed) < count_segments(plain) / 3
    assert np.mean(smoothed == y) > np.mean(plain == y) + 0.04


def test_causal_smoothing_ignores_the_future():
    x, y = make_recording(30, 120, noise=1)
    model = SlidingWindow(make_mean_pipeline(), causal=True).fit([x], [y])
    frames = x[: model.size_]
    np.testing.assert_allclose(
        model.predict_proba([frames])[0][-1:], model.estimator_.predict_proba([frames])
    )
    x[:3] = x[50:80] = np.nan
    (whole,) = model.predict_proba([x])
    for length, rows in enumerate(model.predict_proba([x[:t] for t in range(1, 120)]), 1):
        np.testing.assert_allclose(rows, whole[:length], atol=1e-5)


def test_causal_regressor_uses_the_latest_frames_of_every_row():
    x = np.random.default_rng(0).normal(size=(75, 1))
    model = SlidingWindow(make_mean_pipeline(Ridge()), 16, causal=True).fit([x], [x.cumsum()])
    expected = model.estimator_.predict([x[max(stop - 16, 0) : stop] for stop in range(1, 76)])
    np.testing.assert_allclose(model.predict([x])[0], expected)


@pytest.mark.parametrize("smoothing", [None, "auto"])
@pytest.mark.parametrize("estimator", [PriorClassifier(), make_mean_pipeline(DummyClassifier())])
def test_probabilities_have_the_class_frequency_of_the_steps(estimator, smoothing):
    y = (np.arange(40_000) % 100 < 3).astype(int)
    model = SlidingWindow(estimator, 32, smoothing=smoothing, max_windows=500)
    (probabilities,) = model.fit([np.arange(40_000.0)], [y]).predict_proba([np.ones(2000)])
    assert probabilities[:, 1].mean() == pytest.approx(0.03, rel=0.1)


def test_class_weights_apply_once():
    y = (np.arange(4000) % 400 < 40).astype(int)
    last = LogisticRegression(class_weight="balanced")
    model = SlidingWindow(make_mean_pipeline(last), 8).fit([np.ones(4000)], [y])
    assert model.predict_proba([np.ones(500)])[0][250, 1] == pytest.approx(0.5, abs=0.05)


def test_sample_weights_apply_once():
    y = (np.arange(4000) % 400 < 40).astype(int)
    model = SlidingWindow(PriorClassifier(), 8).fit([np.ones(4000)], [y], [1 + 8 * y])
    assert model.predict_proba([np.ones(500)])[0][250, 1] == pytest.approx(0.5, abs=0.05)


def test_windows_keep_one_length_around_outages():
    x, y = make_recording(100, 400)
    x[:30] = x[120:150] = x[153:190] = np.nan
    flatten = FunctionTransformer(lambda X: np.stack(X).reshape(len(X), 32))
    model = SlidingWindow(make_pipeline(flatten, LogisticRegression()), 16).fit([x], [y])
    assert model.predict([x])[0][150:153].tolist() == [1, 1, 1]


def test_estimator_without_weights_gets_a_weighted_sample():
    x, y = make_recording(100, 4000)
    model = SlidingWindow(make_mean_pipeline(DummyClassifier()), 8).fit([x], [y], [1 + 3 * y])
    np.testing.assert_allclose(model.estimator_[-1].class_prior_, [0.2, 0.8], atol=0.01)


def test_window_count_grows_with_the_data():
    counts = [
        SlidingWindow(PriorClassifier(), 4)
        .fit(*([each] for each in make_recording(50, n)))
        .n_windows_
        for n in (1000, 10_000, 100_000)
    ]
    assert 990 < counts[0] <= 1000 < 3000 < counts[1] < 4000 < 10_000 < counts[2] < 12_000


@pytest.mark.parametrize("smoothing", [None, "auto"])
def test_outage_is_uninformative_and_does_not_affect_its_neighbors(smoothing):
    x, y = make_recording(100, 500)
    model = SlidingWindow(make_mean_pipeline(), 16, smoothing=smoothing).fit([x], [1 - y])
    x[120:180] = np.nan
    (probabilities,) = model.predict_proba([x])
    assert (probabilities[120:180] == 0.5).all()
    assert (model.decision_function([x])[0][120:180] == 0).all()
    assert (model.predict([x])[0][120:180] == 1).all()  # the most frequent class
    np.testing.assert_allclose(probabilities[180:], model.predict_proba([x[180:]])[0])
    assert len(model.predict_segments([np.full((3, 2), np.nan)])) == 0


def test_regressor_predicts_the_mean_in_an_outage():
    x, y = make_recording(100, 400)
    last = make_pipeline(FunctionTransformer(np.square), Ridge())  # 0.75 at the mean of x
    model = SlidingWindow(make_mean_pipeline(last), 8).fit([x[:, :1]], [y])
    x[50:90] = np.nan
    np.testing.assert_allclose(model.predict([x[:, :1]])[0][50:90], 0.5, atol=0.02)


def test_multi_output_probabilities_are_rejected():
    x, y = make_recording(50, 200)
    model = SlidingWindow(make_mean_pipeline(KNeighborsClassifier()), 8).fit([x], [np.c_[y, 1 - y]])
    assert model.predict([x[:10]])[0].tolist() == [[0, 1]] * 10
    with pytest.raises(ValueError, match="multi-output"):
        model.predict_proba([x[:10]])  # as many windows as targets
