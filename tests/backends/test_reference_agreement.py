"""Compares every backend with the reference implementation, run in float64 on the CPU."""

import sys
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pytest
import torch

from sklearn_isa._backends.interface import COUNT, Objective
from sklearn_isa._backends.numba import workspace
from sklearn_isa._backends.numba.backend import NumbaBackend
from sklearn_isa._backends.numba.update_kernel import N_FINISHED
from sklearn_isa._backends.reference import TorchBackend
from sklearn_isa._backends.torch_utils import to_device
from sklearn_isa._input.imputation import fill_missing
from sklearn_isa._input.ragged import Ragged, Windows
from sklearn_isa._model.quantiles import make_identity_tables
from sklearn_isa._model.state import POOLINGS, AutoencoderState
from sklearn_isa._model.views import VIEW_TRANSFORMS, Views
from sklearn_isa._model.weights import init_weights
from sklearn_isa._training.batches import FrameCache

needs_triton = pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")


class Case(NamedTuple):
    views: tuple[str, ...] = ("level_lag1",)
    lengths: tuple[int, ...] = (3,)
    hidden_size: int = 16
    n_channels: int = 3
    stop_feature: str | None = "linear"
    alpha: float = 0.3
    noise: float = 0.0
    missing_rate: float = 0.0
    n_pieces: int = 16


# The interpreter takes about 20 ms for a step of a sequence, so these are small.
CASES = {
    "two views": Case(("standard", "change:3_lag1_untrained"), (2, 4), hidden_size=32),
    "one step": Case(lengths=(1, 1), stop_feature=None),
    "one channel, lags": Case(("shape_lag2",), (6,), n_channels=1, stop_feature="tanh"),
    "odd widths": Case(hidden_size=21, n_channels=17, stop_feature="exp", n_pieces=64),
    "one unit, no head": Case(hidden_size=1, n_channels=16, stop_feature=None, alpha=1),
    "many channels, no decoder": Case(hidden_size=40, n_channels=70, alpha=0),
    "wide": Case(hidden_size=128, n_channels=5),
    "gaps and noise": Case(lengths=(5,), noise=0.3, missing_rate=0.3),
}
ALL_TRANSFORMS = tuple(
    f"{transform}{suffix}" for transform in VIEW_TRANSFORMS for suffix in ("", ":7_lag3")
)
SHARDS = Case(
    ("level_lag1", "standard_change:9_lag2"), tuple(range(1, 71)), 24, 4, missing_rate=0.1
)
LARGE_CASES = {
    "shards": SHARDS,
    "long": Case(ALL_TRANSFORMS, (1500, 300, 2), n_channels=2),
    "most channels": Case(lengths=(4, 2), n_channels=4096),
    "64 units": Case(lengths=(40, 9), hidden_size=64, n_channels=13),
    "100 units": Case(lengths=(40, 9), hidden_size=100, n_channels=13),
    "above Triton's size limit": Case(hidden_size=130),
}
ON_GPU = [pytest.param(f"{name} cuda", marks=pytest.mark.gpu) for name in ("triton", "torch")]
COMPILED = ["numba cpu", *ON_GPU]
INTERPRETED = pytest.param("triton cpu", marks=[needs_triton, pytest.mark.interpreted])


@pytest.fixture(params=[*COMPILED, INTERPRETED])
def backend(request):
    name, device = request.param.split()
    if name == "triton":
        from sklearn_isa._backends.triton.backend import TritonBackend

        return TritonBackend(device)
    return NumbaBackend() if name == "numba" else TorchBackend(device)


@cache
def make_problem(case):
    """Return a state whose weights are all random, and sequences with a large offset."""
    rng, n_channels = np.random.default_rng(0), case.n_channels
    tables = make_identity_tables(len(case.views), n_channels, case.n_pieces)
    knots, knot_values, slopes = tables.swapaxes(0, 1)
    knots[:] = np.sort(rng.normal(size=knots.shape), axis=1)
    slopes[:] = rng.uniform(0.5, 2, slopes.shape)
    knot_values[:] = knots[:, :1]
    knot_values[:, 1:] += (np.diff(knots, axis=1) * slopes[:, :-1]).cumsum(1)
    means, inverse_scales, std_epsilon = rng.uniform(0.5, 1, (3, n_channels))
    views = Views(
        case.views,
        means + 1e6,
        inverse_scales,
        std_epsilon / 100,
        tables,
        soft_clip_threshold=2.0,
        stride=2,
    )
    views = replace(views, stop_feature=case.stop_feature, gamma=1.5)
    weights = init_weights(rng, views, case.hidden_size)
    for view in views.trained_indices:
        encoder = weights["encoder"][view]
        encoder += rng.normal(0, 0.3 / len(encoder) ** 0.5, encoder.shape)
    thresholds = rng.uniform([[-1], [0.5]], [[1], [5]], (len(views), 2, 4 * case.hidden_size))
    state = AutoencoderState(views, POOLINGS, case.alpha, weights, thresholds.astype(np.float32))
    values = rng.normal(1e6, 2, (sum(case.lengths), n_channels))
    values[rng.random(values.shape) < case.missing_rate] = np.nan
    return state, Ragged(values, np.array(case.lengths))


def make_batch_and_weights(backend, case, float64):
    """Windows begin and end inside the longer sequences."""
    (state, sequences), rng = make_problem(case), np.random.default_rng(1)
    views, dtype = state.views, torch.float64 if float64 else torch.float32

    def to_tensor(array):
        return torch.tensor(array.astype(np.float32), dtype=dtype, device=backend.device)

    frame_cache = FrameCache(views, sequences, backend)
    starts = frame_cache.lengths // 4
    lengths = np.minimum(frame_cache.lengths - starts - frame_cache.lengths // 6, 60)
    column_weights = to_tensor(rng.random((len(views), 2, views.n_inputs)))
    windows = Windows(np.arange(len(case.lengths)), starts, lengths)
    batch = frame_cache.make_batch(windows, rng.random(lengths.shape), column_weights)
    batch = batch._replace(frames=batch.frames.to(dtype), targets=batch.targets.to(dtype))
    if case.noise:
        noise = rng.normal(0, case.noise, (*lengths.shape, batch.max_length, views.n_inputs))
        batch = batch._replace(noise=to_tensor(noise))
    return batch, {name: to_tensor(w).requires_grad_() for name, w in state.weights.items()}


def compute_features(backend, case, float64=False, **changes):
    state, sequences = make_problem(case)
    out = np.full((len(case.lengths), state.n_features), np.nan, np.float32)
    backend.compute_features(
        replace(state, **changes), fill_missing(sequences, state.views.means), out
    )
    blocks = torch.from_numpy(out).unflatten(1, (-1, case.hidden_size))
    names = np.array([name for _, name in state.layout])
    return {name: blocks[:, names == name] for name in names}


def compute_losses(backend, case, float64=False, edit=lambda batch: batch):
    with backend.execution_context(training=True):
        batch, weights = make_batch_and_weights(backend, case, float64)
        loss, errors = backend.compute_losses(edit(batch), weights, case.alpha)
        (2 * loss).backward()
    gradients = {name: w.grad for name, w in weights.items() if w.grad is not None}
    return {"loss": loss.detach(), "errors": errors, **gradients}


def compute_codes(backend, case, float64=False):
    with backend.execution_context(training=True):
        batch, weights = make_batch_and_weights(backend, case, float64)
        codes = backend.encode(batch, weights["encoder"])
        codes.exp().sum().backward()
    return {"codes": codes.detach(), "gradient": weights["encoder"].grad}


def compute_predictions(backend, case, float64=False):
    with backend.execution_context():
        batch, weights = make_batch_and_weights(backend, case, float64)
        codes, lengths = backend.encode(batch, weights["encoder"]), batch.windows[..., COUNT].cpu()
        decoded = backend.decode(codes, lengths.numpy(), weights).cpu()
        errors = backend.compute_losses(batch, weights, case.alpha)[1]
    is_valid = torch.arange(batch.max_length) < lengths[..., None]
    return {"codes": codes, "decoded": decoded[is_valid], "errors": errors}


# With torch's default eps, rounding would set the direction of a near-zero gradient.
OPTIMIZERS = {
    "adamw": partial(torch.optim.AdamW, betas=(0.8, 0.9), eps=0.1, weight_decay=0),
    "rmsprop": partial(torch.optim.RMSprop, alpha=0.9, eps=0.1),
}
FEEDBACK_SCALE, GRADIENT_LIMIT = 0.25, 0.5


def run_updates(backend, case, float64=False, optimizer="adamw", fused=True):
    """Train on four batches of different sizes and rates, in two calls, with one matrix frozen."""
    with backend.execution_context(training=True):
        full, weights = make_batch_and_weights(backend, case, float64)
        weights["decoder_code"].requires_grad_(False)
        optimizer, totals = OPTIMIZERS[optimizer](weights.values()), []
        objective = Objective(weights, case.alpha, FEEDBACK_SCALE, GRADIENT_LIMIT)

        def iter_batches(indices):
            for index in indices:
                optimizer.param_groups[0]["lr"] = 0.001 * (1 + index)
                subset = slice(index * len(case.lengths) // 5, None)
                yield full._replace(
                    windows=full.windows[:, subset], sample_weight=full.sample_weight[:, subset]
                )

        def update_once(batch):
            optimizer.zero_grad()
            scaled = {name: weights[name].clone() for name in ("decoder_gates", "decoder_hidden")}
            for matrix in scaled.values():
                matrix[:, case.hidden_size :] *= FEEDBACK_SCALE
            loss, errors = backend.compute_losses(batch, weights | scaled, case.alpha)
            loss.backward()
            torch.nn.utils.clip_grad_value_(weights.values(), GRADIENT_LIMIT)
            backend.step_optimizer(optimizer)
            return [loss.item(), *errors.sum((0, 1)).tolist()]

        initial = {name: w.detach().clone() for name, w in weights.items()}
        for part in map(iter_batches, ([2], [0, 1, 3])):
            if fused and not float64:
                totals += backend.fuse_updates(part, objective, optimizer)
            else:
                totals += map(update_once, part)
    results = {"totals": torch.tensor(totals, dtype=torch.float32)}
    for name, weight in weights.items():
        results |= {name: weight.detach(), f"{name} moved": (weight != initial[name]).any().float()}
        results |= {f"{name} {key}": value for key, value in optimizer.state[weight].items()}
    return results


def assert_match(results, expected_results, tolerance=2e-5):
    assert results.keys() == expected_results.keys()
    for name, expected in expected_results.items():
        assert results[name].shape == expected.shape, name
        error = (results[name].cpu() - expected.cpu()).abs().max()
        # The steep ramp of "rise" and the cubed deviation of "skew" amplify float32 rounding.
        scale = 10 if name in ("rise", "skew") else expected.abs().max()
        assert error <= tolerance * scale + 1e-9, name


parametrize_methods = pytest.mark.parametrize(
    "method", [compute_features, compute_losses, compute_codes, compute_predictions]
)


@parametrize_methods
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_results_match_reference(backend, method, case):
    assert_match(method(backend, case), method(TorchBackend(), case, float64=True))


@parametrize_methods
@pytest.mark.parametrize("case", LARGE_CASES.values(), ids=LARGE_CASES)
@pytest.mark.parametrize("backend", COMPILED, indirect=True)
def test_large_results_match_reference(backend, method, case):
    assert_match(method(backend, case), method(TorchBackend(), case, float64=True))


@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        (Case(ALL_TRANSFORMS, (23,), n_channels=5), np.float64),
        (Case(("shape_change", "centred:290"), (600, 1), n_channels=1, n_pieces=64), np.float32),
    ],
    ids=["all transforms", "several tiles"],
)
def test_frames_match_reference(backend, case, dtype):
    state, (values, lengths) = make_problem(case)
    values = values.astype(dtype, order="F")
    values[5, 0] = 1e30
    with backend.execution_context():
        frames = backend.apply_views(state.views, Ragged(values, lengths))
    expected = TorchBackend().apply_views(state.views, Ragged(values, lengths))
    torch.testing.assert_close(frames.cpu(), expected, rtol=1e-6, atol=2e-6)


def test_output_scaling_matches_reference_at_maximum_scale(backend):
    case = Case(lengths=(6,))
    raw = np.empty((1, make_problem(case)[0].n_features), np.float32)
    TorchBackend().compute_features(*make_problem(case), raw)
    scaling = np.concatenate([raw + 1e-3, np.full_like(raw, 500)])
    actual, expected = (
        compute_features(b, case, output_scaling=scaling) for b in (backend, TorchBackend())
    )
    assert expected["mean"].max() < -0.4
    # A float32 state is off by up to 3e-7, and TF32 would make that 3e-4.
    for name in ("mean", "max", "trend", "bend", "last"):
        torch.testing.assert_close(actual[name], expected[name], rtol=0, atol=500 * 3e-7)


@pytest.mark.parametrize("backend", [INTERPRETED, ON_GPU[0]], indirect=True)
def test_chunked_triton_features_are_bitwise_identical(backend, monkeypatch):
    from sklearn_isa._backends.triton import backend as module

    case, chunks = Case(("shape_lag1", "change:4"), (10, 2), n_channels=6), []
    full, frames = compute_features(backend, case), module._DeviceSequences.compute_frames
    monkeypatch.setattr(module, "_MAX_FRAME_ELEMENTS", 60)
    monkeypatch.setattr(
        module._DeviceSequences, "compute_frames", lambda *a: chunks.append(a) or frames(*a)
    )
    assert_match(compute_features(backend, case), full, tolerance=0)
    assert len(chunks) == 4


def test_empty_windows_do_not_affect_results(backend):
    def pad_batch(batch):
        windows, sample_weight = (
            torch.cat([t, 0 * t], 1) for t in (batch.windows, batch.sample_weight)
        )
        return batch._replace(
            windows=windows, sample_weight=sample_weight, max_length=batch.max_length + 2
        )

    actual = compute_losses(backend, Case(), edit=pad_batch)
    actual["errors"], padding = actual["errors"].split(1, 1)
    assert not padding.any()
    assert_match(actual, compute_losses(TorchBackend(), Case(), float64=True))


def test_results_do_not_depend_on_batch(backend):
    state, (values, lengths) = make_problem(Case(lengths=(1, 4, 2)))

    def compute_last_results(sequences):
        features = np.empty((len(sequences.lengths), state.n_features), np.float32)
        backend.compute_features(state, sequences, features)
        with backend.execution_context():
            weights = {name: to_device(w, backend.device) for name, w in state.weights.items()}
            frame_cache, indices = (
                FrameCache(state.views, sequences, backend),
                np.arange(len(features)),
            )
            batch = frame_cache.make_batch(
                Windows(indices, 0, frame_cache.lengths), frame_cache.lengths, torch.empty(0, 0, 0)
            )
            codes = backend.encode(batch, weights["encoder"])
            decoded = backend.decode(codes, frame_cache.lengths, weights)
        return features[-1], codes[0, -1], decoded[0, -1, :2]

    single = compute_last_results(Ragged(values[-2:], lengths[-1:]))
    torch.testing.assert_close(
        single, compute_last_results(Ragged(values, lengths)), rtol=0, atol=0
    )


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("case", [*CASES.values(), SHARDS], ids=[*CASES, "shards"])
def test_fused_updates_match_torch_optimizer_and_equal_unfused_updates(case, optimizer):
    fused = run_updates(NumbaBackend(), case, optimizer=optimizer)
    assert_match(fused, run_updates(TorchBackend(), case, float64=True, optimizer=optimizer), 1e-4)
    single = run_updates(NumbaBackend(), case, optimizer=optimizer, fused=False)
    torch.testing.assert_close(fused, single, rtol=0, atol=0)


@pytest.mark.parametrize("phase", [0, 1])
def test_worker_resumes_after_barrier_timeout(phase, monkeypatch):
    expected, kernel, timeouts = run_updates(NumbaBackend(1), SHARDS), workspace.run_updates, []

    def time_out_once(control, jobs, *arguments):
        delay = int(len(timeouts) == 1)  # simulates another thread's unfinished job
        jobs.progress[1:2, phase, N_FINISHED] -= delay
        timeouts.append(kernel(control, jobs, *arguments))
        jobs.progress[1:2, phase, N_FINISHED] += delay
        return timeouts[-1]

    time_out_once.signatures = kernel.signatures
    monkeypatch.setattr(workspace, "run_updates", time_out_once)
    torch.testing.assert_close(run_updates(NumbaBackend(1), SHARDS), expected, rtol=0, atol=0)
    assert timeouts == [False, True, False]


@pytest.mark.parametrize(
    "method", [compute_features, compute_losses, compute_codes, compute_predictions, run_updates]
)
@pytest.mark.parametrize("max_tape_elements", [2**24, 2**15], ids=["whole shards", "a few windows"])
def test_numba_results_do_not_depend_on_thread_count(method, max_tape_elements, monkeypatch):
    monkeypatch.setattr(
        "sklearn_isa._backends.numba.workspace._MAX_TAPE_ELEMENTS", max_tape_elements
    )
    monkeypatch.setattr("sklearn_isa._backends.numba.threads._MIN_COST_PER_THREAD", 1)
    one, *others = (method(NumbaBackend(n), SHARDS) for n in (1, 2, 5))
    assert_match(one, method(TorchBackend(), SHARDS, float64=True))
    for results in others:
        torch.testing.assert_close(results, one, rtol=0, atol=0)
