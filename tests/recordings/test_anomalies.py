"""SlidingWindow around a detector."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy.spatial.distance import cdist
from sklearn.neighbors import LocalOutlierFactor

from sklearn_isa import ISADetector, ISATransformer, SlidingWindow
from sklearn_isa._recordings.multiscale import _compute_neighbor_distances
from tests.recordings.helpers import make_mean_pipeline


def make_detector(**params):
    views = "standard_lag1", "change_lag1_untrained"
    transformer = ISATransformer(8, views=views, max_epochs=0, device="cpu")
    return ISADetector(transformer, random_state=0, **params)


def make_signal(length, seed):
    phases = 0.21 * np.arange(length)[:, None] + [0, 1] + seed
    return np.sin(phases) + np.random.default_rng(seed).normal(0, 0.1, (length, 2))


@pytest.fixture(scope="module")
def model():
    return SlidingWindow(make_detector(max_samples=500)).fit([make_signal(6000, 0)])


def test_neighbor_distances_match_brute_force():
    rng = np.random.default_rng(0)
    queries, references = (rng.normal(size=(n, 3, 4)).astype(np.float32) for n in (20, 50))
    is_used, is_excluded = rng.random((20, 3)) < 0.7, rng.random((20, 50)) < 0.3
    is_used[:, 0], norms = True, np.square(references).sum(axis=2)
    actual = _compute_neighbor_distances(queries, references, norms, is_used, is_excluded, 3)
    for distance, query, used, excluded in zip(actual, queries, is_used, is_excluded, strict=True):
        candidates = references[~excluded][:, used].reshape((~excluded).sum(), -1)
        expected = np.sort(cdist([query[used].ravel()], candidates)[0])[:3].mean()
        assert distance == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("fault", ["spike", "stuck", "level", "frequency"])
def test_faults_of_any_duration_are_events(model, fault):
    x, steps = make_signal(3000, 1), slice(1500, 1501 if fault == "spike" else 1900)
    replacements = {"spike": 4, "stuck": 0.3, "level": x[steps, 0] + 1.5}
    x[steps, 0] = replacements.get(fault, np.sin(0.3 * np.arange(steps.stop - 1500)))
    table = pd.DataFrame(x, columns=["a", "b"]).assign(t=np.arange(3000) / 2)
    table_model = deepcopy(model).set_params(time="t", channels=["a", "b"])
    events = table_model.predict_segments(table)
    event = events.loc[events["score"].idxmax()]
    assert (
        675 <= event["start"] <= 750 <= (steps.stop - 1) / 2 <= event["end"] <= steps.stop / 2 + 75
    )
    assert event["score"] == -model.decision_function([x])[0].min()
    assert (events["label"] == -1).all()


def test_contamination_bounds_false_alarms_and_needs_no_new_fit(model):
    model, x = deepcopy(model), make_signal(6000, 2)
    (scores,) = model.score_samples([x])
    assert np.mean(model.predict([x])[0] == -1) <= 0.05
    offset = model.offset_
    model.set_params(estimator__contamination=0.5)
    assert model.estimator_.contamination == 0.5
    assert model.offset_ > offset
    np.testing.assert_allclose(model.decision_function([x])[0], scores - model.offset_)


def test_deployment_parameters_reach_the_fitted_transformer(model):
    model = deepcopy(model)
    model.set_params(estimator__transformer__backend="torch", estimator__transformer__hidden_size=3)
    assert model.estimator_.transformer_.backend == "torch"
    assert model.estimator_.transformer_.hidden_size == 8


@pytest.mark.parametrize("size", ["auto", 48])
@pytest.mark.parametrize("causal", [False, True])
def test_gaps_raise_no_alarm(size, causal):
    model = SlidingWindow(make_detector(contamination=0.01, max_samples=500), size, causal=causal)
    model.fit([make_signal(4000, 0)])
    x, is_near = make_signal(3000, 1), np.zeros(3000, bool)
    for start, length in zip(range(300, 3000, 400), (1, 3, 6, 12, 30, 100, 200), strict=True):
        x[start : start + length], is_near[start - 30 : start + length + 30] = np.nan, True
    (labels,) = model.predict([x])
    assert np.mean(labels[is_near] == -1) < 0.05
    assert (labels[2710:2900] == 1).all()
    np.testing.assert_allclose(
        model.score_samples([x])[0] - model.offset_, model.decision_function([x])[0], atol=1e-6
    )


def test_missing_channel_hides_no_fault_in_another(model):
    x = make_signal(2000, 1)
    x[500:1500, 1], x[1000:1100, 0] = np.nan, 0
    (labels,) = model.predict([x])
    assert (labels[1010:1090] == -1).all()
    assert np.mean(labels[400:800] == -1) < 0.05


def test_causal_scores_ignore_the_future_and_a_stream_agrees():
    model = SlidingWindow(make_detector(), causal=True).fit([make_signal(1000, 0)])
    x = make_signal(256, 1)
    (whole,) = model.score_samples([x])
    np.testing.assert_allclose(model.score_samples([x[:101]])[0], whole[:101], atol=1e-4)
    assert model.score_samples([x[-model.size_ :]])[0][-1] == pytest.approx(whole[-1], abs=1e-4)


@pytest.mark.parametrize("size", ["auto", 16])
def test_labeled_anomalies_are_not_learned(size):
    x, new = make_signal(3000, 0), make_signal(3000, 1)
    is_anomaly = np.arange(3000) % 750 >= 600
    x[is_anomaly] *= 2
    new[is_anomaly] *= 2
    estimator = (
        make_detector() if size == "auto" else make_mean_pipeline(LocalOutlierFactor(novelty=True))
    )
    model = SlidingWindow(estimator, size)
    rates = [
        np.mean(model.fit([x], y).predict([new])[0][is_anomaly] == -1)
        for y in (None, [np.where(is_anomaly, -1, 1)])
    ]
    assert rates[0] < 0.5 < 0.9 < rates[1]
    with pytest.raises(ValueError, match="1 at normal steps and -1"):
        model.fit([x], [is_anomaly])


@pytest.mark.parametrize("length", [3, 20, 300])
@pytest.mark.parametrize("causal", [False, True])
def test_short_recordings_give_finite_scores(length, causal):
    model = SlidingWindow(make_detector(), causal=causal).fit([make_signal(length, 0)])
    for scores in model.score_samples([make_signal(2, 1), make_signal(100, 1)]):
        assert np.isfinite(scores).all()


def test_stored_model_has_only_public_classes(model):
    data = skops.io.dumps(model)
    types = skops.io.get_untrusted_types(data=data)
    assert types == [
        f"sklearn_isa.{name}" for name in ("ISADetector", "ISATransformer", "SlidingWindow")
    ]
    x = [make_signal(300, 1)]
    np.testing.assert_array_equal(skops.io.loads(data, trusted=types).predict(x), model.predict(x))
