"""The estimators on CUDA, and the parts of the CUDA code that can be tested without a GPU."""

import multiprocessing
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest.mock import Mock

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import check_estimator
from skorch.callbacks import Callback, Freezer, LRScheduler
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.launches import count_launches
from sklearn_isa import ISATransformer, _backends
from sklearn_isa._autoencoder.loss import Autoencoder
from sklearn_isa._backends import choose_backend, torch_utils
from sklearn_isa._backends.numba.backend import NumbaBackend
from sklearn_isa._backends.reference import TorchBackend
from sklearn_isa._backends.triton import graph
from sklearn_isa._backends.triton.check import get_kernel_error
from sklearn_isa._training.batches import FrameCache
from tests.backends.test_reference_agreement import Case, make_problem, needs_triton

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
on_both_backends = pytest.mark.parametrize("backend", ["torch", "triton"])


@pytest.fixture
def unchecked_gpu(monkeypatch):
    """A process that has not yet checked the kernels. Without a GPU, the interpreter mocks one."""
    if not torch.cuda.is_available():
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(_backends, "get_cuda_error", lambda _: None)
        monkeypatch.setattr(_backends, "get_kernel_error", lambda _: get_kernel_error("cpu"))
    monkeypatch.setattr(_backends, "_reported_errors", set())
    get_kernel_error.cache_clear()
    yield
    get_kernel_error.cache_clear()


class PatchedKernel:
    """Wraps a kernel, and applies ``change`` to its argument ``name``."""

    def __init__(self, kernel, name, change):
        self.kernel, self.index, self.change = kernel, kernel.arg_names.index(name), change

    def __getitem__(self, grid):
        def launch(*arguments, **options):
            arguments = list(arguments)
            arguments[self.index] = self.change(arguments[self.index])
            self.kernel[grid](*arguments, **options)

        return launch


def assert_falls_back(cause):
    with pytest.warns(UserWarning, match=f"{cause}.*Using backend='torch'") as caught:
        chosen = [choose_backend("auto", "auto", fitting) for fitting in (True, False)]
    assert len(caught) == 1
    assert {(type(backend), backend.device) for backend in chosen} == {(TorchBackend, "cuda")}
    with pytest.raises(RuntimeError, match=cause):
        choose_backend("auto", "triton", fitting=True)


@needs_triton
def test_auto_selects_triton_after_kernel_check(unchecked_gpu):
    assert type(choose_backend("auto", "auto", fitting=True)).__name__ == "TritonBackend"
    assert type(choose_backend("auto", "torch", fitting=True)) is TorchBackend


@needs_triton
@pytest.mark.parametrize(
    ("kernel", "argument", "change", "cause"),
    [
        (
            "embedding_kernel.compute_statistics",
            "thresholds",
            lambda x: 1.01 * x,
            "features differ",
        ),
        ("training_kernels.backward", "recurrent", torch.neg, "gradients of encoder differ"),
        ("view_kernels.apply_views", "CHANNELS", lambda _: 3, "(Compilation|Interpreter)Error"),
    ],
    ids=["outputs", "gradients", "compiling"],
)
def test_a_wrong_kernel_is_not_used(unchecked_gpu, monkeypatch, kernel, argument, change, cause):
    from sklearn_isa._backends.triton import backend

    module, name = f"{backend.__package__}.{kernel}".rsplit(".", 1)
    patched = PatchedKernel(getattr(sys.modules[module], name), argument, change)
    monkeypatch.setattr(sys.modules[module], name, patched)
    assert_falls_back(f"(?s){cause}")


@needs_triton
def test_an_old_triton_is_not_used(unchecked_gpu, monkeypatch):
    monkeypatch.setattr("triton.__version__", "3.5.1")
    assert_falls_back(r"3\.6 or later, and this is 3\.5\.1")


def test_triton_may_be_absent(unchecked_gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert_falls_back("ModuleNotFoundError")


def test_small_predictions_use_the_cpu(unchecked_gpu):
    def choose_device(lengths, **parameters):
        return ISATransformer(**parameters)._choose_inference_backend(np.array(lengths)).device

    assert choose_device([40]) == choose_device([10**6]) == "cpu"
    assert choose_device([40] * 1000, backend="torch") == "cuda"
    assert choose_device([40], backend="torch", device="cuda") == "cuda"


@pytest.fixture
def unusable_gpu(monkeypatch):
    """A GPU that torch reports, and on which every allocation fails."""
    ones = torch.ones

    def fail_on_cuda(*arguments, device="cpu", **options):
        if str(device).startswith("cuda"):
            raise RuntimeError("CUDA error: no kernel image is available")
        return ones(*arguments, device=device, **options)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail_on_cuda)
    monkeypatch.setattr(torch_utils, "_usable_devices", set())


def test_unusable_gpu_falls_back_to_the_cpu(unusable_gpu, waves):
    expected = ISATransformer(max_epochs=0, device="cpu", random_state=0).fit(waves[0])
    with pytest.warns(UserWarning, match="no kernel image.*Using the CPU"):
        model = ISATransformer(max_epochs=0, random_state=0).fit(waves[0])
    assert_allclose(model.transform(waves[0]), expected.transform(waves[0]), rtol=0, atol=0)
    with pytest.raises(ValueError, match=r"device='cuda'.*no kernel image"):
        model.set_params(device="cuda").fit(waves[0])


def test_forked_child_falls_back_to_the_cpu_without_warning(unusable_gpu, monkeypatch):
    monkeypatch.setattr(_backends, "is_forked_child", lambda: True)
    assert isinstance(choose_backend("auto", "auto", fitting=True), NumbaBackend)


@needs_triton
@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("Triton Error [CUDA]: out of memory")]
)
def test_out_of_memory_does_not_disable_triton(unchecked_gpu, monkeypatch, error):
    with monkeypatch.context() as patch:
        patch.setattr(f"{get_kernel_error.__module__}._compute_results", Mock(side_effect=error))
        with pytest.raises(type(error)):
            choose_backend("auto", "auto", fitting=True)
    assert type(choose_backend("auto", "auto", fitting=True)).__name__ == "TritonBackend"


@needs_triton
def test_launches_stay_within_their_budgets():
    from sklearn_isa._backends.triton.backend import TritonBackend

    assert count_launches(TorchBackend())[0].operations <= 5000
    update, block = count_launches(TritonBackend("cpu"))
    assert update.launches["backward"] == 2
    assert update.launches.total() <= 150
    assert block.launches["compute_statistics"] == 1
    assert block.launches.total() <= 100


def test_update_has_no_host_transfer():
    """The meta device has no values: reading one, or mixing in a CPU tensor, raises."""
    state, sequences = make_problem(Case(lengths=(4, 2), missing_rate=0.3))
    module, indices = Autoencoder(state, TorchBackend("meta"), noise=0), np.arange(2)
    frame_cache = FrameCache(module.views, sequences, TorchBackend())
    frame_cache.device, frame_cache.frames, frame_cache.targets = (
        "meta",
        frame_cache.frames.to("meta"),
        frame_cache.targets.to("meta"),
    )
    module.set_gradients(module.make_batch(frame_cache, indices, indices, np.random.default_rng(0)))
    assert all(weight.grad.is_meta for weight in module.parameters())


@pytest.mark.gpu
@on_both_backends
def test_update_does_not_synchronize(waves, backend):
    class ForbidSynchronization(Callback):
        def on_batch_begin(self, net, **_):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
                torch.cuda.set_sync_debug_mode("error")

        def on_batch_end(self, net, **_):
            torch.cuda.set_sync_debug_mode("default")

    model = ISATransformer(
        max_epochs=3, noise=0.1, backend=backend, callbacks=[ForbidSynchronization()]
    )
    try:
        model.fit(waves[0])
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.gpu
@on_both_backends
def test_cuda_matches_the_cpu(waves, backend):
    X = [*waves[0], np.tile(waves[0][0], (20, 1))]
    X[1][2, 0] = np.nan
    model = ISATransformer(max_epochs=5, noise=0.1, device="cuda", backend=backend, random_state=0)
    assert next(model.fit(X).net_.module_.parameters()).is_cuda
    assert model.history_[-1]["train_loss"] < model.history_[0]["train_loss"]
    Z, scores, reconstructed = model.transform(X), model.score_samples(X), model.reconstruct(X)
    model.set_params(device="cpu", backend="auto")
    assert_allclose(Z, model.transform(X), atol=1e-4)
    assert_allclose(scores, model.score_samples(X), rtol=1e-3)
    assert_allclose(reconstructed[0], model.reconstruct(X)[0], atol=1e-3)


class FakeCUDAGraph(TorchDispatchMode):
    """A CUDA graph for the CPU: it repeats the captured operations on the same memory."""

    def capture_begin(self, **_):
        self.calls = []
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.append((func, args, kwargs or {}, func(*args, **kwargs or {})))
        return self.calls[-1][-1]

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, out in self.calls:
            if not func.is_view and isinstance(new := func(*args, **kwargs), torch.Tensor):
                out.data.copy_(new)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def graph_parameters(request, monkeypatch):
    """The parameters under which updates are captured."""
    if request.param == "cuda":
        return {"device": "cuda", "backend": "triton"}
    monkeypatch.setattr(torch.cuda, "CUDAGraph", FakeCUDAGraph)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(graph, "_get_capture_stream", lambda *_: None)
    monkeypatch.setattr(TorchBackend, "accelerate_update", graph.GraphedUpdate)
    return {"device": "cpu", "backend": "torch"}


class MutatingCallback(Callback):
    """Keeps a function of the weights, anneals alpha, and in the last epoch hooks a gradient."""

    def on_epoch_begin(self, net, **_):
        net.encoder_norm = net.module_.encoder.norm()
        net.module_.alpha /= 2
        if len(net.history) == 3:
            net.module_.head_output.register_hook(torch.neg)


@pytest.mark.parametrize(
    ("parameters", "max_cache_elements"),
    [
        ({"noise": 0.1, "early_stopping": True}, 2**26),
        ({"callbacks": [LRScheduler("StepLR", step_size=1), Freezer("encoder", at=2)]}, 2**26),
        ({"callbacks": [MutatingCallback()]}, 2**26),
        ({"optimizer": "rmsprop", "lr": 1e-3, "alpha": 1}, 400),
    ],
    ids=["noise and validation", "skorch's callbacks", "a custom callback", "several caches"],
)
def test_graph_matches_eager_training(
    waves, graph_parameters, parameters, max_cache_elements, monkeypatch
):
    def fit():
        model = ISATransformer(8, views=("level_lag1", "change:3"), max_epochs=3, batch_size=3)
        model.set_params(random_state=0, **graph_parameters, **parameters)
        return model.fit([x[::6] for x in waves[0]])

    replay, replays = torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(1) or replay(g))
    monkeypatch.setattr("sklearn_isa._training.batches._MAX_CACHE_ELEMENTS", max_cache_elements)
    monkeypatch.setattr(graph, "_STEP_MULTIPLE", 2)
    graphed = fit()
    assert len(replays) > 10
    monkeypatch.setattr(graph, "_N_WARMUP_UPDATES", 10**6)
    eager = fit()
    for actual, expected in zip(graphed.history_, eager.history_, strict=True):
        assert actual["train_loss"] == pytest.approx(expected["train_loss"], rel=1e-4)
    for name, weights in eager.weights_.items():
        assert_allclose(graphed.weights_[name], weights, atol=1e-3)


def test_failed_capture_falls_back_to_eager_training(waves, graph_parameters, monkeypatch):
    def fail_capture(*_, **__):
        raise RuntimeError("no capture here")

    model = ISATransformer(8, views=("level",), max_epochs=8, batch_size=8, random_state=0)
    expected = model.set_params(**graph_parameters).fit_transform(waves[0])
    monkeypatch.setattr(torch.cuda.CUDAGraph, "capture_begin", fail_capture)
    with pytest.warns(UserWarning, match="without a CUDA graph.*no capture here") as caught:
        model.fit(waves[0])
    assert len(caught) == 1
    assert_allclose(model.transform(waves[0]), expected, atol=1e-3)


@pytest.mark.gpu
def test_concurrent_fits_on_cuda(waves):
    def fit_transform(_):
        return ISATransformer(max_epochs=8, device="cuda", random_state=0).fit_transform(waves[0])

    expected = fit_transform(0)
    with ThreadPoolExecutor(3) as pool:
        for Z in pool.map(fit_transform, range(9)):
            assert_allclose(Z, expected, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*use of fork.. may lead to deadlocks:DeprecationWarning")
def test_a_forked_child_predicts_with_a_model_from_the_gpu(waves):
    X = waves[0] * 50
    model = ISATransformer(max_epochs=1, random_state=0).fit(waves[0])
    assert model._choose_inference_backend(np.array(list(map(len, X)))).device == "cuda"
    with multiprocessing.get_context("fork").Pool(1) as pool:
        Z = pool.apply_async(model.transform, [X]).get(timeout=120)
        refitted = pool.apply_async(model.fit_transform, [X]).get(timeout=120)
    assert_allclose(Z, model.transform(X), atol=1e-4)
    assert_allclose(refitted, model.set_params(device="cpu").fit_transform(X), atol=1e-4)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Sequence . contains only NaN")
@on_both_backends
def test_scikit_learns_checks_on_cuda(backend):
    model = ISATransformer(16, views=("level", "change:4"), max_epochs=1, backend=backend)
    check_estimator(model.set_params(device="cuda"), on_skip=None)


@pytest.mark.gpu
def test_a_model_from_the_gpu_loads_without_a_gpu(waves, tmp_path):
    model = ISATransformer(max_epochs=2, device="cuda").fit(waves[0])
    joblib.dump((model, waves[0], model.transform(waves[0])), tmp_path / "model")
    code = (
        "import joblib, sys; model, X, Z = joblib.load(sys.argv[1]);"
        "assert abs(model.transform(X) - Z).max() < 1e-4"
    )
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", code, tmp_path / "model"], env=environment, check=True)
