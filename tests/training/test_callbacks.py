"""Skorch's callbacks and the net, in every estimator that trains one."""

import pickle
import signal

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone
from skorch.callbacks import (
    Callback,
    Checkpoint,
    EarlyStopping,
    EpochScoring,
    Freezer,
    InputShapeSetter,
    LoadInitState,
    LRScheduler,
    ProgressBar,
    TrainEndCheckpoint,
)

from sklearn_isa import HULMClassifier, ISATransformer, LSTMClassifier
from sklearn_isa._backends.numba import workspace

LR = 0.04


@pytest.fixture(params=[ISATransformer, LSTMClassifier, HULMClassifier])
def model(request):
    model = request.param(8, max_epochs=3, batch_size=8, lr=LR, device="cpu", random_state=0)
    return model.set_params(views=("standard",)) if hasattr(model, "views") else model


class LearningRateRecorder(Callback):
    def __init__(self):
        self.seen = []  # a fit's shallow copy shares this list

    def on_grad_computed(self, net, **kwargs):
        self.seen.append(net.optimizer_.param_groups[0]["lr"])


def call_partial_fit(model, X, y):
    return model.partial_fit(X, y, *([] if hasattr(model, "transform") else [[0, 1]]))


@pytest.mark.parametrize(("step_every", "updates_per_rate"), [("epoch", 5), ("batch", 1)])
def test_schedule_continues_across_partial_fits(model, waves, step_every, updates_per_rate):
    rates = LearningRateRecorder()
    scheduler = LRScheduler("StepLR", step_size=1, gamma=0.9, step_every=step_every)
    model.set_params(callbacks=[scheduler, rates])
    for _ in range(3):
        call_partial_fit(model, *waves)
    assert rates.seen == pytest.approx(LR / 2 * 0.9 ** (np.arange(15) // updates_per_rate))


def test_scheduler_class_replaces_the_built_in_schedule(model, waves):
    seen = []
    for scheduler in (LRScheduler, LRScheduler(), ("mine", LRScheduler)):
        rates = LearningRateRecorder()
        model.set_params(callbacks=[scheduler, rates]).fit(*waves)
        seen.append(rates.seen)
    assert seen[0] == seen[1] == seen[2]
    assert np.ptp(np.reshape(seen[0], (3, 5)), axis=1).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "stopper",
    [EarlyStopping, EarlyStopping(), EarlyStopping("train_loss", patience=1, threshold=0.9)],
    ids=["class", "instance", "impatient"],
)
def test_partial_fit_skips_early_stopping(model, waves, stopper):
    model.set_params(callbacks=[stopper])
    for _ in range(3):
        call_partial_fit(model, *waves)
    assert [epoch["train_batch_count"] for epoch in model.history_] == [5, 5, 5]


@pytest.mark.parametrize(("early_stopping", "total"), [(False, 5), (True, 6)])
def test_progress_bar_total_is_the_batch_count(model, waves, early_stopping, total):
    seen = []

    class Bar(ProgressBar):
        def on_epoch_end(self, net, **kwargs):
            seen.append((self.pbar_.n, self.pbar_.total))
            super().on_epoch_end(net, **kwargs)

    model.set_params(callbacks=[Bar()], early_stopping=early_stopping).fit(*waves)
    assert seen == [(total, total)] * 3


@pytest.mark.parametrize(
    ("parameters", "channels", "cache_elements"),
    [
        ({}, 3, 2**25),
        ({"optimizer": "rmsprop", "lr": 0.005, "alpha": 1, "batch_size": 7}, 3, 2**25),
        ({"noise": 0.1, "early_stopping": True}, 3, 2**25),
        ({"batch_size": 4}, 21, 9000),
    ],
    ids=["defaults", "rmsprop", "noise and validation", "a wide decoder, several frame_caches"],
)
def test_batch_callback_gives_identical_output(
    waves, parameters, channels, cache_elements, monkeypatch
):
    monkeypatch.setattr("sklearn_isa._training.batches._MAX_CACHE_ELEMENTS", cache_elements)
    X, recorder = [np.tile(x, channels // 3) for x in waves[0]], LearningRateRecorder()
    model = ISATransformer(8, max_epochs=15, device="cpu", random_state=0, **parameters)
    alone, history = model.fit_transform(X), model.history_
    assert_array_equal(model.set_params(callbacks=[recorder]).fit_transform(X), alone)
    assert len(recorder.seen) == sum(epoch["train_batch_count"] for epoch in history)
    for watched, fused_epoch in zip(model.history_, history, strict=True):
        assert {**watched, "dur": 0} == pytest.approx({**fused_epoch, "dur": 0}, rel=1e-12)


def test_epoch_without_batch_callbacks_is_one_kernel_call(waves, monkeypatch):
    run, sizes = workspace.Workspace.run_batches, []
    monkeypatch.setattr(
        workspace.Workspace, "run_batches", lambda *a: sizes.extend(a[6:7]) or run(*a)
    )
    model = ISATransformer(8, max_epochs=30, lr=LR, device="cpu", random_state=0)
    model.set_params(callbacks=[Freezer("head_output", at=20)]).fit(waves[0])
    assert sizes == [[14, 13, 13]] * 30


class MutatingCallback(Callback):
    """Modifies the net before training, and has no batch event."""

    def __init__(self, mutate):
        self.mutate = mutate

    def on_train_begin(self, net, **kwargs):
        self.mutate(net)


def get_first_weight(net):
    return next(net.module_.parameters())


@pytest.mark.parametrize(
    "register",
    [
        lambda net: net.module_.register_forward_hook,
        lambda net: get_first_weight(net).register_hook,
        lambda net: get_first_weight(net).register_post_accumulate_grad_hook,
        lambda net: net.optimizer_.register_step_post_hook,
    ],
    ids=["module", "gradient", "weight", "optimizer"],
)
def test_hook_is_called_on_every_update(model, waves, register):
    calls = []
    model.set_params(
        callbacks=[MutatingCallback(lambda net: register(net)(lambda *_: calls.append(1)))]
    )
    model.fit(*waves)
    assert len(calls) == 15


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "mutate",
    [
        lambda net: net.optimizer_.param_groups[0].update(weight_decay=1.0),
        lambda net: net.optimizer_.param_groups[0].update(betas=(0.5, 0.7), eps=0.01),
        lambda net: net.optimizer_.param_groups[0]["params"].pop(0),
        lambda net: get_first_weight(net).requires_grad_(False),
        lambda net: setattr(net, "optimizer_", torch.optim.SGD(net.module_.parameters())),
    ],
    ids=["decay", "constants", "fewer weights", "frozen", "another optimizer"],
)
def test_modified_optimizer_matches_the_torch_backend(model, waves, mutate):
    def fit_weights(**parameters):
        return get_first_weight(model.set_params(**parameters).fit(*waves).net_).detach()

    plain = fit_weights()
    changed = fit_weights(callbacks=[MutatingCallback(mutate)])
    assert (changed - plain).abs().max() > 0.02
    torch.testing.assert_close(changed, fit_weights(backend="torch"), rtol=0, atol=1e-3)


def test_net_predictions_equal_the_estimators(model, waves):
    X = waves[0]
    net = model.fit(*waves).net_
    if hasattr(model, "transform"):
        assert_array_equal(net.predict(X), model.transform(X))
        with pytest.raises(ValueError, match="no probabilities"):
            net.predict_proba(X)
    else:
        assert_array_equal(net.predict(X), model.predict(X))
        assert_array_equal(net.predict_proba(X), model.predict_proba(X))


def test_scoring_callback_is_refused_by_name(waves):
    with pytest.raises(ValueError, match="scoring callbacks"):
        LSTMClassifier(callbacks=[EpochScoring("accuracy")]).fit(*waves)


@pytest.mark.parametrize(
    ("callbacks", "error", "message"),
    [
        ([InputShapeSetter()], ValueError, "InputShapeSetter"),
        ([print], TypeError, "must contain skorch callbacks"),
        (EarlyStopping(), TypeError, "must be a list"),
        ([("a", Callback), ("a", Callback)], ValueError, "'a' more than once"),
    ],
)
def test_inapplicable_callbacks_are_refused(model, waves, callbacks, error, message):
    with pytest.raises(error, match=message):
        model.set_params(callbacks=callbacks).fit(*waves)


def make_callback(event, action):
    """Return a callback that calls ``action(net)`` at ``event``."""
    return type("Action", (Callback,), {event: lambda self, net, **_: action(net)})()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("event", "batch_counts"),
    [("on_epoch_end", [5, 5]), ("on_epoch_begin", [5]), ("on_batch_end", [5, 1])],
)
def test_callback_stops_training_by_keyboard_interrupt(model, waves, event, batch_counts):
    def stop_in_second_epoch(net):
        if len(net.history) == 2:
            raise KeyboardInterrupt

    model.set_params(callbacks=[make_callback(event, stop_in_second_epoch)]).fit(*waves)
    assert [epoch["train_batch_count"] for epoch in model.history_] == batch_counts


def test_sigint_inside_a_callback_aborts_the_fit(model, waves):
    callback = make_callback("on_epoch_end", lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[callback]).fit(*waves)
    assert not hasattr(model, "history_")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("event", ["on_train_begin", "on_epoch_begin", "on_batch_begin"])
@pytest.mark.parametrize("rate", [0.003, LR])
@pytest.mark.parametrize("through_set_params", [False, True])
def test_callback_that_sets_the_learning_rate_ends_the_schedule(
    model, waves, event, rate, through_set_params
):
    def set_rate(net):
        if through_set_params:
            net.set_params(lr=rate)
        else:
            net.optimizer_.param_groups[0]["lr"] = rate

    rates = LearningRateRecorder()
    model.set_params(callbacks=[make_callback(event, set_rate), rates]).fit(*waves)
    assert rates.seen == [rate] * 15


def test_checkpoint_restores_the_epoch_that_a_callable_monitor_chose(model, waves, tmp_path):
    weights = []

    def monitor(net):
        weights.append(get_first_weight(net).detach().clone())
        return net.history[-1, "valid_loss"] > 0 and len(net.history) == 2

    checkpoint = Checkpoint(monitor, load_best=True, dirname=tmp_path)
    model.set_params(callbacks=[checkpoint]).fit(*waves)
    assert not torch.equal(weights[1], weights[2])
    assert torch.equal(get_first_weight(model.net_), weights[1])


def test_checkpoint_pickles_the_net(model, waves, tmp_path):
    checkpoint = Checkpoint(None, dirname=tmp_path, f_pickle="net.pkl")
    model.set_params(callbacks=[checkpoint], verbose=1).fit(*waves)
    loaded = pickle.loads((tmp_path / "net.pkl").read_bytes())
    assert torch.equal(get_first_weight(loaded), get_first_weight(model.net_))


def test_checkpoint_does_not_undo_partial_fit(model, waves, tmp_path):
    checkpoint = Checkpoint("train_loss_best", load_best=True, dirname=tmp_path)
    X, y = waves
    before = get_first_weight(model.set_params(callbacks=[checkpoint]).fit(X, y).net_)
    call_partial_fit(model, [x[::-1] for x in X], 1 - y)
    assert not model.history_[-1]["train_loss_best"]
    assert not torch.equal(get_first_weight(model.net_), before)


def test_load_init_state_resumes_with_a_new_schedule(model, waves, tmp_path):
    checkpoint, rates = TrainEndCheckpoint(dirname=tmp_path), LearningRateRecorder()
    model.set_params(callbacks=[checkpoint, LoadInitState(checkpoint), rates])
    assert [model.fit(*waves).n_iter_ for _ in range(2)] == [3, 6]
    assert rates.seen[:15] == rates.seen[15:]


def test_plateau_scheduler_with_callable_monitor_continues_across_partial_fits(model, waves):
    rates = LearningRateRecorder()
    scheduler = LRScheduler("ReduceLROnPlateau", lambda net: len(net.history), patience=0)
    for _ in range(4):
        call_partial_fit(model.set_params(callbacks=[scheduler, rates], batch_size=40), *waves)
    assert rates.seen == pytest.approx(LR / 2 * np.array([1, 1, 0.1, 0.01]))


def test_fit_does_not_modify_the_callbacks(model, waves, tmp_path):
    checkpoint = TrainEndCheckpoint(dirname=tmp_path)
    callbacks = [EarlyStopping(load_best=True), LRScheduler(), Freezer("output"), ProgressBar()]
    callbacks += [checkpoint, LoadInitState(checkpoint)]
    expected = [dict(vars(callback)) for callback in callbacks]
    model.set_params(callbacks=callbacks).fit(*waves)
    assert list(map(vars, callbacks)) == expected


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["stop", "EarlyStopping"])
def test_nested_callback_parameters(model, waves, name):
    stopper = EarlyStopping("train_loss", patience=9, threshold=0.99)
    model.set_params(callbacks=[("stop", stopper) if name == "stop" else stopper])
    key = f"callbacks__{name}__patience"
    assert model.get_params()[key] == 9
    assert clone(model.set_params(**{key: 1})).fit(*waves).n_iter_ == 2
    assert (model.get_params()[key], stopper.patience) == (1, 9)
    assert model.set_params(**{f"callbacks__{name}": None}).fit(*waves).n_iter_ == 3
    with pytest.raises(ValueError, match=f"callbacks are named .'{name}'"):
        model.set_params(callbacks__other__patience=1)
