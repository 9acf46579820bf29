import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from skorch.callbacks import Callback
from threadpoolctl import threadpool_limits

from sklearn_isa import HULMClassifier, LSTMClassifier
from sklearn_isa._baselines import classifier


@pytest.fixture(params=[LSTMClassifier, HULMClassifier])
def model(request):
    return request.param(16, max_epochs=3, batch_size=8, device="cpu", random_state=0)


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_learns_text_labels(model, waves, backend):
    X, y = waves[0], np.array(["slow", "fast"])[waves[1]]
    model.set_params(max_epochs=30, lr=0.05, backend=backend).fit(X[:30], y[:30])
    assert_array_equal(model.predict(X[30:]), y[30:])
    probabilities = model.predict_proba(X)
    assert_allclose(np.exp(model.predict_log_proba(X)), probabilities)
    assert_allclose(1 / (1 + np.exp(-model.decision_function(X))), probabilities[:, 1])


def test_lstm_matches_torch_lstm(waves):
    X, y = waves
    model = LSTMClassifier(5, max_epochs=2, random_state=0).fit(X, np.arange(len(y)) % 3)
    gates, output = torch.tensor(model.weights_["gates"][0]), model.weights_["output"]
    lstm = torch.nn.LSTM(3, 5).requires_grad_(False)
    parts = gates[5:-1].T, gates[:5].T, gates[-1], torch.zeros(20)
    for weight, part in zip(lstm.parameters(), parts, strict=True):
        weight.copy_(part)
    frames = np.concatenate(X)
    last = [lstm(torch.tensor((x - frames.mean(0)) / frames.std(0)).float())[0][-1] for x in X]
    expected = np.stack(last) @ output[:-1] + output[-1]
    assert_allclose(model.decision_function(X), expected, atol=1e-5)


def test_backends_give_the_same_trained_model(model, waves):
    kernel, plain = (
        model.set_params(backend=backend).fit(*waves).decision_function(waves[0])
        for backend in ("numba", "torch")
    )
    assert_allclose(kernel, plain, atol=1e-3)


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_scores_do_not_depend_on_batch_or_thread(model, waves, backend, monkeypatch):
    X = waves[0]
    together = model.set_params(backend=backend).fit(*waves).decision_function(X)
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda x: model.decision_function([x])[0], X))
    assert_allclose(alone, together, rtol=0, atol=1e-12)
    monkeypatch.setattr(classifier, "_MAX_BATCH_ELEMENTS", 2000)
    assert_allclose(model.decision_function(X), together, rtol=0, atol=1e-12)


def test_one_seed_gives_one_model_on_any_thread_count(model):
    X, y = np.random.default_rng(0).normal(size=(128, 60, 13)), np.arange(128) % 7
    model.set_params(hidden_size=64, batch_size=64, max_epochs=2)
    before, weights = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            with threadpool_limits(count):
                torch.set_num_threads(count)
                weights.append(model.fit(X, y).weights_)
    finally:
        torch.set_num_threads(before)
    np.testing.assert_equal(*weights)


def test_no_global_random_state_is_used(model, waves):
    def get_random_states():
        return np.random.get_state(), torch.get_rng_state().numpy()  # noqa: NPY002

    before = get_random_states()
    model.set_params(random_state=None).fit(*waves)
    np.testing.assert_equal(get_random_states(), before)


class InterruptingCallback(Callback):
    def on_epoch_end(self, net, **kwargs):
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_failed_fit_keeps_the_previous_model(model, waves, method):
    X, y = waves
    stored = pickle.dumps(model.fit(X, y))
    with pytest.raises(KeyboardInterrupt):
        getattr(model.set_params(callbacks=[InterruptingCallback()]), method)(
            [x + 0.1 for x in X], 1 - y
        )
    assert pickle.dumps(model.set_params(callbacks=None)) == stored


def test_set_params_does_not_change_the_fitted_structure(model, waves):
    expected = model.fit(*waves).predict_proba(waves[0])
    model.set_params(hidden_size=3, **({"window": 7} if hasattr(model, "window") else {}))
    assert_array_equal(model.predict_proba(waves[0]), expected)


def test_partial_fit_refuses_another_structure(model, waves):
    model.fit(*waves)
    for name in {"hidden_size", "window"} & set(model.get_params()):
        fitted = getattr(model, name)
        with pytest.raises(ValueError, match=f"cannot change {name}"):
            model.set_params(**{name: fitted + 1}).partial_fit(*waves)
        model.set_params(**{name: fitted})
    assert model.partial_fit(*waves).n_iter_ == 4


def test_partial_fit_learns_and_resumes_after_loading(model, waves):
    X, y = waves
    model.set_params(lr=0.05).partial_fit(X[::2], y[::2], classes=[1, 0])  # only class 0
    means = model.channel_means_.copy()
    loaded = pickle.loads(pickle.dumps(model))
    for _ in range(25):
        model.partial_fit(X, y)
        loaded.partial_fit(X, y)
    assert model.score(X, y) == 1
    assert_array_equal(model.channel_means_, means)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_label_errors(model, waves):
    X, y = waves
    with pytest.raises(ValueError, match="got 1 class"):
        model.fit(X, 0 * y)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, y)
    with pytest.raises(ValueError, match=r"y contains \[2\]"):
        model.partial_fit(X, y + 1, classes=[0, 1])
    with pytest.raises(ValueError, match="not the same"):
        model.fit(X, y).partial_fit(X, y, classes=[0, 1, 2])


def test_layout_units_and_gaps(model, waves):
    X, y = waves
    expected = model.fit(X, y).predict_proba(X)
    gapped, filled = X[0].copy(), X[0].copy()
    gapped[2], filled[2] = np.nan, (X[0][1] + X[0][3]) / 2
    assert_allclose(*model.predict_proba([gapped, filled]), atol=1e-6)
    with pytest.warns(UserWarning, match="entirely outside"):
        assert np.isfinite(model.predict_log_proba([X[0] * 1e30])).all()
    moved = [1e9 + 1e3 * x.T for x in X]
    model.set_params(channels_first=True).fit(moved, y)
    assert_allclose(model.predict_proba(moved), expected, atol=1e-4)


def test_early_stopping_ends_a_fit_to_noise(model, waves):
    y = np.random.default_rng(0).integers(2, size=40)
    model.set_params(early_stopping=True, validation_fraction=0.5, max_epochs=100, lr=0.1)
    assert model.fit(waves[0], y).n_iter_ < 100


def test_long_sequences_are_split_into_chunks(model, monkeypatch):
    rng = np.random.default_rng(0)
    X = [np.sin(speed * np.arange(20_000)) + rng.normal(0, 0.1, 20_000) for speed in (0.1, 2)]
    seen, scores = [], model._network_class.compute_scores

    def record_call(network, frame_cache, rows):
        seen.append(frame_cache.lengths[0, rows].sum())
        return scores(network, frame_cache, rows)

    monkeypatch.setattr(model._network_class, "compute_scores", record_call)
    monkeypatch.setattr(classifier, "_MAX_BATCH_ELEMENTS", 100_000)
    model.set_params(batch_size=4, max_epochs=10, lr=0.05).fit(X, [0, 1])
    assert_array_equal(model.predict(X), [0, 1])
    assert max(seen) <= 4 * 2048
    whole, *pieces = model.decision_function([X[0][:4099], *np.split(X[0][:4099], [1366, 2732])])
    assert whole == pytest.approx(np.mean(pieces))


@pytest.mark.gpu
def test_gpu_trains_and_agrees_with_the_cpu(model, waves):
    model.set_params(device="cuda", max_epochs=30, lr=0.05).fit(*waves)
    assert model.score(*waves) == 1
    on_gpu = model.predict_proba(waves[0])
    assert_allclose(model.set_params(device="cpu").predict_proba(waves[0]), on_gpu, atol=1e-4)
