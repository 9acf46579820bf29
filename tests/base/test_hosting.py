"""Behavior in a host process: forks, threads, torch's modes, and serving without torch."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone
from skorch.callbacks import Callback

import sklearn_isa
from sklearn_isa import (
    DTWVocabularyTransformer,
    HULMClassifier,
    ISAClassifier,
    ISARegressor,
    ISATransformer,
    LSTMClassifier,
    ShapeletTransformer,
)
from sklearn_isa._baselines.dtw import transformer as dtw

QUICK = {"max_epochs": 3, "batch_size": 8, "lr": 0.04, "device": "cpu", "random_state": 0}
NETWORKS = [
    ISATransformer(16, views=("standard", "change:8_lag2"), **QUICK),
    LSTMClassifier(16, **QUICK),
    HULMClassifier(16, **QUICK),
]
SHAPELET_MODELS = [
    ShapeletTransformer(4, device="cpu", random_state=0),
    *(
        cls(NETWORKS[0], n_shapelet_groups=4, device="cpu", random_state=0)
        for cls in (ISAClassifier, ISARegressor)
    ),
]


def get_class_name(estimator):
    return type(estimator).__name__


def compute_output(model, X):
    methods = "transform", "predict_proba", "predict"
    return next(getattr(model, name) for name in methods if hasattr(model, name))(X)


def run_script(code, payload):
    """Run code in a new interpreter, where ``payload`` arrives pickled on standard input."""
    root = Path(sklearn_isa.__file__).parents[1]
    environment = {**os.environ, "OMP_NUM_THREADS": "2", "PYTHONPATH": str(root)}
    environment["OMP_WAIT_POLICY"] = "PASSIVE"  # spinning workers are slow on a busy machine
    # With a GPU, autograd starts threads, and then refuses to run in a forked child.
    environment["CUDA_VISIBLE_DEVICES"] = ""
    command = [sys.executable, "-c", code]
    done = subprocess.run(
        command, input=pickle.dumps(payload), env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout, done.stderr.decode()
    return pickle.loads(done.stdout)


SERVER = """
import multiprocessing, pickle, sys, threading, torch

models, X, y = pickle.load(sys.stdin.buffer)
torch.set_num_threads(2)
torch.ones(10**6).exp().sum()  # starts the OpenMP workers, which a child does not inherit

def compute_outputs():
    methods = "transform", "score_samples", "predict_proba"
    return [getattr(m, name)(X) for m in models for name in methods if hasattr(m, name)]

def refit_models():
    for model in models:
        model.fit(X, y)
    return compute_outputs()

def run_after_main_exit():
    threading.main_thread().join()
    actual["late thread"] = compute_outputs()
    sys.stdout.buffer.write(pickle.dumps(actual))

actual = {"parent": refit_models()}
with multiprocessing.get_context("fork").Pool(1) as pool:
    actual["forked child"] = pool.apply_async(compute_outputs).get(120)
    actual["refit in a forked child"] = pool.apply_async(refit_models).get(120)
threading.Thread(target=run_after_main_exit).start()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_and_thread_after_main_exit_match_the_parent():
    X = np.sin(np.arange(60)[:, None] * np.random.default_rng(0).uniform(0.1, 0.3, (128, 1, 6)))
    models = [clone(model).set_params(batch_size=64, max_epochs=1) for model in NETWORKS]
    models += [clone(models[0]).set_params(backend="torch"), *map(clone, SHAPELET_MODELS[:2])]
    actual = run_script(SERVER, (models, X, np.arange(128) % 2))
    for context in ("forked child", "refit in a forked child", "late thread"):
        for result, expected in zip(actual[context], actual["parent"], strict=True):
            np.testing.assert_allclose(result, expected, atol=1e-4, err_msg=context)


SERVE = """
import pickle, sys

model, X = pickle.load(sys.stdin.buffer)
Z = model.transform(X), model.get_feature_names_out()
pickle.dumps(model), repr(model)
loaded = [name for name in ("torch", "skorch") if sys.modules.get(name)]
sys.stdout.buffer.write(pickle.dumps((Z, loaded)))
"""
NOT_INSTALLED = """
import sys
from importlib.machinery import PathFinder

find = PathFinder.find_spec
hidden = "torch", "skorch"
PathFinder.find_spec = lambda name, *rest: None if name in hidden else find(name, *rest)
"""


@pytest.mark.parametrize(
    ("device", "installed"), [("cpu", True), ("cpu", False), ("auto", False)], ids=str
)
def test_serving_needs_neither_torch_nor_skorch(waves, device, installed):
    model, X = (
        clone(NETWORKS[0]).fit(waves[0]),
        waves[0] * 20,
    )  # enough steps for "auto" to look for a GPU
    X[0] = np.where(X[0] > 50, np.nan, X[0])
    expected = model.transform(X), model.get_feature_names_out()
    code = SERVE if installed else NOT_INSTALLED + SERVE
    actual, loaded = run_script(code, (model.set_params(device=device), X))
    np.testing.assert_equal(actual, expected)
    assert loaded == []


PREDICT = """
import pickle, sys

models, X = pickle.load(sys.stdin.buffer)
predictions = [model.predict(X) for model in models]
loaded = [name for name in ("torch", "skorch") if sys.modules.get(name)]
sys.stdout.buffer.write(pickle.dumps((predictions, loaded)))
"""


def test_classifier_and_regressor_predict_without_torch(waves):
    models, X = [clone(model).fit(*waves) for model in SHAPELET_MODELS[1:]], waves[0]
    actual, loaded = run_script(PREDICT, (models, X))
    np.testing.assert_equal(actual, [model.predict(X) for model in models])
    assert loaded == []


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("estimator", NETWORKS, ids=get_class_name)
def test_another_thread_sees_the_old_model_until_a_refit_ends(waves, estimator, method):
    (X, y), seen = waves, []
    model = clone(estimator).fit(X, y)
    old = compute_output(model, X)

    class PredictingCallback(Callback):
        def on_epoch_end(self, net, **kwargs):
            with ThreadPoolExecutor(1) as pool:
                seen.append(pool.submit(compute_output, model, X).result())

    getattr(model.set_params(callbacks=[PredictingCallback()]), method)(
        [x + 0.05 for x in X], 1 - y
    )
    assert seen
    for result in seen:
        assert_array_equal(result, old)
    assert np.abs(compute_output(model, X) - old).max() > 0.01


@pytest.mark.parametrize(
    "estimator", [*NETWORKS, *SHAPELET_MODELS, DTWVocabularyTransformer()], ids=get_class_name
)
def test_running_call_is_unaffected_by_a_concurrent_refit(waves, estimator):
    X, y = waves
    model = clone(estimator).fit(X, y)
    old = compute_output(model, X)

    class RefittingSequence:
        """A sequence that has the model refitted while it is being read."""

        def __array__(self, dtype=None, copy=None):
            if model.n_channels_ == 3:
                model.fit([x[:, :2] for x in X[5:]], y[5:])
            return X[0]

    assert_array_equal(compute_output(model, [RefittingSequence(), *X[1:]]), old)
    assert model.n_channels_ == 2


def test_dtw_uses_its_old_vocabulary_during_a_refit(waves, monkeypatch):
    X, seen, choose = waves[0], [], dtw.choose_medoids
    model = DTWVocabularyTransformer(3, vocabulary="medoids", random_state=0).fit(X)
    old = model.transform(X)
    monkeypatch.setattr(
        dtw, "choose_medoids", lambda *payload: seen.append(model.transform(X)) or choose(*payload)
    )
    model.fit([x[:, :2] for x in X])
    assert_array_equal(seen, [old])


MODES = {
    "inference_mode": torch.inference_mode,
    "no_grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "default device": lambda: torch.device("meta"),
}


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("estimator", NETWORKS, ids=get_class_name)
def test_caller_torch_modes_have_no_effect_and_are_restored(waves, estimator, backend):
    X, y = waves[0][:16], waves[1][:16]

    def compute_results():
        model = clone(estimator).set_params(backend=backend, max_epochs=2).fit(X, y)
        actual = [compute_output(model.partial_fit(X, y), X)]
        if hasattr(model, "reconstruct"):
            actual += [model.score_samples(X), model.reconstruct(X)]
            actual.append(model.inverse_transform(actual[0]))
        return actual

    def get_torch_modes():
        product = torch.ones(1, 1, requires_grad=True) @ torch.ones(1, 1)
        return product.dtype, product.device, product.requires_grad, product.is_inference()

    expected = compute_results()
    for name, mode in MODES.items():
        with mode():
            before = get_torch_modes()
            np.testing.assert_equal(compute_results(), expected, err_msg=name)
            assert get_torch_modes() == before, name


@pytest.mark.parametrize("config", [{"prefer": "processes"}, {"backend": "loky"}], ids=str)
def test_dtw_runs_under_any_joblib_config(waves, config):
    model = DTWVocabularyTransformer(5, vocabulary="medoids", n_jobs=2, random_state=0)
    expected = model.fit_transform(waves[0])
    with joblib.parallel_config(**config):
        assert_array_equal(model.fit_transform(waves[0]), expected)
