"""Seeds, budgets, stopping and failure."""

import pickle
import random
import signal
import weakref
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping, LRScheduler
from threadpoolctl import threadpool_info

from sklearn_isa import HULMClassifier, ISATransformer, LSTMClassifier
from sklearn_isa._autoencoder import fitting
from sklearn_isa._backends import choose_backend
from sklearn_isa._baselines import classifier
from sklearn_isa._training import batches
from sklearn_isa._training.config import UpdateBudget


def make_small_transformer(**parameters):
    defaults = {
        "views": ("level", "change:8"),
        "max_epochs": 12,
        "device": "cpu",
        "random_state": 0,
    }
    defaults |= {"hidden_size": 8, "alpha": 0.3, "lr": 0.03, "batch_size": 32}
    return ISATransformer(**defaults | parameters)


class FailingCallback(Callback):
    def __init__(self, error):
        self.error = error

    def on_epoch_end(self, net, **kwargs):
        if self.error is KeyboardInterrupt:
            signal.raise_signal(signal.SIGINT)
        raise self.error


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_one_seed_gives_one_model_in_any_joblib_backend(backend):
    X = list(np.random.default_rng(0).normal(size=(80, 60, 12)).cumsum(1))
    model = make_small_transformer(hidden_size=48, noise=0.1, batch_size=64, max_epochs=2)
    split = (np.arange(64), np.arange(64, 80))
    with joblib.parallel_config(backend):
        search = GridSearchCV(model, {"alpha": [0.3]}, cv=[split] * 2, n_jobs=2, refit=False).fit(X)
    direct = model.fit(X[:64]).score(X[64:])
    assert [search.cv_results_[f"split{i}_test_score"][0] for i in (0, 1)] == [direct] * 2


def test_no_global_seed_or_thread_setting_changes(waves):
    def get_global_state():
        legacy = np.random.get_state()  # noqa: NPY002
        seeds = random.getstate(), legacy[1].tolist(), legacy[2], torch.get_rng_state().tolist()
        return seeds, torch.get_num_threads(), [lib["num_threads"] for lib in threadpool_info()]

    make_small_transformer().fit(waves[0])  # loads the libraries
    before = get_global_state()
    make_small_transformer(random_state=None, noise=0.1).fit_transform(waves[0])
    assert get_global_state() == before


@pytest.mark.parametrize(
    "change",
    [
        {"alpha": 0.9},
        {"stop_feature": None},
        {"gamma": 1.0},
        {"max_epochs": 13},
        {"batch_size": 8},
        {"lr": 0.02},
        {"optimizer": "rmsprop"},
        {"early_stopping": True},
        {"noise": 0.3},
        {"random_state": 1},
    ],
    ids=str,
)
def test_each_parameter_has_an_effect(waves, change):
    model = make_small_transformer(stop_feature="tanh")
    before = model.fit_transform(waves[0])
    assert np.abs(model.set_params(**change).fit_transform(waves[0]) - before).max() > 1e-4


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("hidden_size", 0),
        ("alpha", 1.5),
        ("alpha", float("nan")),
        ("gamma", 0),
        ("stop_feature", "cubic"),
        ("views", ()),
        ("views", ("level", "level")),
        ("views", ("level:0",)),
        ("views", ("level_lag0",)),
        ("views", ("level_untrained",)),
        ("pooling", ("median",)),
        ("scale_output", "no"),
        ("store_optimizer", "no"),
        ("max_epochs", -1),
        ("max_epochs", "all"),
        ("lr", 0),
        ("optimizer", "sgd"),
        ("noise", -1),
        ("device", "tpu"),
        ("device", "cuda:99"),
        ("backend", "triton"),
    ],
)
def test_invalid_parameter_is_named_in_the_error(waves, name, value):
    with pytest.raises(ValueError, match=name):
        make_small_transformer(**{name: value}).fit(waves[0])


def test_auto_means_cuda_whenever_there_is_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr("sklearn_isa._backends.get_cuda_error", lambda _: None)
    assert choose_backend(ISATransformer().device, "torch", fitting=True).device == "cuda"


def test_history_records_each_epochs_mean_loss(waves, capsys):
    seen = []

    class RecordingCallback(Callback):
        def on_batch_end(self, net, batch, loss, **kwargs):
            seen.append((float(loss), batch.sample_weight.shape[1]))

    model = make_small_transformer(
        max_epochs=30, batch_size=16, callbacks=[RecordingCallback()], verbose=1
    ).fit(waves[0])
    assert isinstance(model.net_, NeuralNet)
    losses, sizes = np.reshape(seen, (30, 3, 2)).T
    assert (sizes.sum(0) == 40).all()
    history = pd.DataFrame(model.history_)
    np.testing.assert_allclose(history.train_loss, np.average(losses, 0, sizes))
    halves = 0.3 * history.train_holistic_loss + 0.7 * history.train_atomistic_loss
    np.testing.assert_allclose(history.train_loss, halves, rtol=1e-5)
    assert history.train_loss[29] < 0.8 * history.train_loss[0]
    assert "90/90" in capsys.readouterr().err


@pytest.mark.parametrize(("count", "updates"), [(8, 20), (40, 30), (80, 60), (400, 80)])
def test_auto_epochs_respect_the_update_budget(count, updates, monkeypatch):
    for name, value in {"_N_PASSES": 3, "_MIN_UPDATES": 20, "_MAX_UPDATES": 80}.items():
        monkeypatch.setattr(fitting, name, value)
    monkeypatch.setattr(classifier, "_AUTO_BUDGET", UpdateBudget(3, 20, 80))
    X, y = np.ones((count, 2, 1)), np.arange(count) % 2
    for model in (ISATransformer(1, views=("standard",)), LSTMClassifier(1), HULMClassifier(1)):
        history = model.set_params(batch_size=4).fit(X, y).history_
        assert sum(epoch["train_batch_count"] for epoch in history) == updates
        assert len(history) >= 10


def test_data_larger_than_the_frame_cache_is_all_trained_on(waves, monkeypatch):
    X, y = waves

    def compute_mean_score():
        models = (
            make_small_transformer(max_epochs=20, batch_size=4, random_state=seed)
            for seed in range(4)
        )
        return np.mean([model.fit(X).score(X) for model in models])

    whole = compute_mean_score()
    held, seen, build = [], [], batches.FrameCache.__init__

    def record_call(frame_cache, views, sequences, backend):
        build(frame_cache, views, sequences, backend)
        held.append(len(sequences.lengths))

    class RecordingCallback(Callback):
        def on_batch_begin(self, net, batch, **kwargs):
            for row, label in zip(batch.indices, batch.labels.tolist(), strict=True):
                start, length = batch.frame_cache.starts[0, row], batch.frame_cache.lengths[0, row]
                seen.append((batch.frame_cache.frames[start : start + length].numpy(), label))

    monkeypatch.setattr(batches, "_MAX_CACHE_ELEMENTS", 400)
    assert compute_mean_score() == pytest.approx(whole, rel=0.15)
    monkeypatch.setattr(batches.FrameCache, "__init__", record_call)
    model = LSTMClassifier(
        4, max_epochs=1, batch_size=4, callbacks=[RecordingCallback()], device="cpu"
    )
    model.set_params(random_state=0).fit(X, y)
    assert max(held) < 20
    assert len(seen) == len(X)
    for x, label in zip(X, y, strict=True):
        x = (x - model.channel_means_) / model.channel_scales_
        assert [k for z, k in seen if z.shape == x.shape and np.allclose(z, x, atol=1e-5)] == [
            label
        ]


def test_prefetching_keeps_at_most_two_frame_caches(waves, monkeypatch):
    frames, alive, build = [], [], batches.FrameCache.__init__

    def record_call(frame_cache, *arguments):
        build(frame_cache, *arguments)
        frames.append(weakref.ref(frame_cache.frames))
        alive.append(sum(reference() is not None for reference in frames))

    monkeypatch.setattr(batches, "_MAX_CACHE_ELEMENTS", 600)
    monkeypatch.setattr(batches.FrameCache, "__init__", record_call)
    make_small_transformer(batch_size=4).fit(waves[0])
    assert len(frames) > 4 * 12
    assert max(alive) == 2


def test_early_stopping_keeps_the_best_epoch():
    X = list(np.random.default_rng(0).normal(size=(12, 8, 2)))
    seen = []

    class RecordingCallback(Callback):
        def on_epoch_end(self, net, **kwargs):
            seen.append(net.module_.export_weights()["encoder"])

    model = make_small_transformer(
        max_epochs=300, lr=0.1, early_stopping=True, callbacks=[RecordingCallback()]
    ).fit(X)
    best = np.argmin([epoch["valid_loss"] for epoch in model.history_])
    assert best < model.n_iter_ - 1 < 299
    np.testing.assert_array_equal(model.weights_["encoder"], seen[best])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # it stops at once
def test_custom_early_stopping_and_scheduler(waves):
    scheduler = LRScheduler("StepLR", step_size=1, gamma=0.5)
    stopper = EarlyStopping(patience=2, threshold=0.9)
    model = make_small_transformer(
        max_epochs=50, lr=0.008, callbacks=[scheduler, ("stop", stopper)]
    ).fit(waves[0])
    assert [epoch["event_lr"] for epoch in model.history_] == pytest.approx([8e-3, 4e-3, 2e-3])
    assert b"torch" not in pickle.dumps(model)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_failed_fit_raises_and_keeps_the_previous_model(waves, method, error):
    X, model = (
        waves[0],
        make_small_transformer(callbacks=[FailingCallback(error)], early_stopping=True),
    )
    with pytest.raises(error):
        getattr(model, method)(X)
    with pytest.raises(NotFittedError):
        model.transform(X)

    before = model.set_params(callbacks=None).fit_transform(X)
    with pytest.raises(error):
        getattr(model.set_params(callbacks=[FailingCallback(error)]), method)(
            [2 * x for x in X[:1]] + X[1:]
        )
    np.testing.assert_array_equal(model.transform(X), before)


def test_divergence_error_names_the_learning_rate(waves):
    model = make_small_transformer(lr=1e30)
    with pytest.raises(ValueError, match=r"non-finite.*lr"):
        model.fit(waves[0])
    assert not hasattr(model, "weights_")


def test_running_out_of_gpu_memory_names_the_batch_size(waves):
    with pytest.raises(torch.OutOfMemoryError, match="batch_size=32"):
        make_small_transformer(callbacks=[FailingCallback(torch.OutOfMemoryError)]).fit(waves[0])


def test_partial_fit_learns_and_keeps_its_first_scaling(waves):
    X, model = waves[0], make_small_transformer(batch_size=4)
    first = model.partial_fit(X[:20]).score(X)
    means = model.channel_means_.copy()
    for _ in range(15):
        model.partial_fit(X[20:]).partial_fit(X[:20])
    assert model.n_iter_ == 31
    assert model.score(X) > 0.8 * first
    np.testing.assert_array_equal(model.channel_means_, means)
    with pytest.warns(UserWarning, match="Channel 2 is entirely outside"):
        model.partial_fit([x + np.array([0, 0, 100]) for x in X])
    with pytest.raises(ValueError, match="cannot change hidden_size"):
        model.set_params(hidden_size=9).partial_fit(X)


def test_model_that_predicts_only_the_means_warns(waves):
    for method in ("fit", "fit_transform"):
        with pytest.warns(ConvergenceWarning, match="channel means") as caught:
            getattr(make_small_transformer(lr=1e-9), method)(waves[0])
        assert caught[0].filename == __file__, method


@pytest.mark.parametrize(
    ("estimator", "hidden_size", "expected"),
    [(ISATransformer, 8, 0.015), (ISATransformer, 128, 0.00375), (LSTMClassifier, 128, 0.005)],
)
def test_auto_learning_rate_falls_with_hidden_size(waves, estimator, hidden_size, expected):
    assert estimator(hidden_size, max_epochs=0).fit(*waves).net_.lr == pytest.approx(expected)


def test_wide_paper_model_converges_with_the_default_learning_rate():
    rng = np.random.default_rng(0)
    X = np.sign(np.sin(np.arange(100)[:, None] / 9 + rng.uniform(0, 6, (16, 1, 6))))
    model = ISATransformer(128, views="standard", pooling="last", optimizer="rmsprop")
    model.set_params(max_epochs=40, device="cpu", random_state=0).fit(X)
    losses = [epoch["train_loss"] for epoch in model.history_]
    assert max(losses) < 2 * losses[0]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize("estimator", [ISATransformer, LSTMClassifier, HULMClassifier])
def test_fit_that_exceeds_memory_is_refused(waves, estimator, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**6))
    with pytest.raises(ValueError, match=r"hidden_size=4096 .* needs about [\d,]+ bytes"):
        estimator(4096, device="cpu").fit(*waves)


def test_fitted_arrays_are_read_only(waves):
    model = make_small_transformer(max_epochs=0).fit(waves[0])
    arrays = [*model.weights_.values(), model.channel_means_, model.channel_scales_]
    assert not any(array.flags.writeable for array in arrays)
