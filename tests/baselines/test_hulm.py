from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from sklearn_isa import HULMClassifier
from sklearn_isa._backends.numba.backend import NumbaBackend
from sklearn_isa._backends.reference import TorchBackend
from sklearn_isa._baselines.hulm.chain import compute_chain_scores
from sklearn_isa._baselines.hulm.reference import compute_log_partition
from sklearn_isa._baselines.networks import HULMNetwork, LabelledBatch


def make_random_weights(rng, size=3, n_channels=2, n_classes=3, window=1):
    initial = HULMNetwork.init_weights(rng, n_channels, n_classes, size, window)
    return {name: rng.normal(size=w.shape).astype(np.float32) for name, w in initial.items()}


def make_batch(device):
    frame_cache = SimpleNamespace(
        frames=torch.ones(5, 2, device=device),
        lengths=np.array([[2, 3]]),
        starts=np.array([[0, 2]]),
    )
    return LabelledBatch(frame_cache, np.arange(2), torch.tensor([0, 2], device=device))


def enumerate_paths(frames, weights, window):
    """Return log p(class | frames), from the energy of every joint path of the units."""
    w = {name: array.astype(float) for name, array in weights.items()}
    n_steps, size = len(frames), len(w["coupling"])
    padded = np.r_[[frames[0]] * window, frames][1:]
    stacked = np.array([[*padded[t : t + window].ravel(), 1] for t in range(n_steps)])
    z = np.array(list(product([0, 1], repeat=n_steps * size))).reshape(-1, n_steps, size)
    shared = z[:, 0] @ w["ends"][0] + z[:, -1] @ w["ends"][1]
    shared += (z[:, 1:] * z[:, :-1]).sum(1) @ w["coupling"]
    shared += (z * (stacked @ w["inputs"])).sum((1, 2))
    scores = logsumexp(shared[:, None] + z.sum(1) @ w["offsets"].T + w["intercepts"], axis=0)
    return scores - logsumexp(scores)


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("window", [1, 3])
@pytest.mark.parametrize(("input_scale", "weight_scale"), [(1, 1), (1e4, 1), (5, 6), (30, 60)])
def test_probabilities_equal_enumeration(backend, window, input_scale, weight_scale):
    rng = np.random.default_rng(0)
    X = [input_scale * rng.normal(size=(steps, 2)).astype(np.float32) for steps in (3, 1, 4, 2)]
    model = HULMClassifier(3, window=window, max_epochs=0, backend=backend, device="cpu")
    model.fit(X, [0, 1, 2, 0])
    model._views = replace(
        model._views, means=np.zeros(2), inverse_scales=np.ones(2), soft_clip_threshold=1e15
    )
    model.weights_ = make_random_weights(rng, window=window)
    model.weights_["offsets"] *= weight_scale
    model.weights_["coupling"] *= weight_scale
    expected = [enumerate_paths(frames, model.weights_, window) for frames in X]
    assert_allclose(model.predict_log_proba(X), expected, atol=1e-5)


def test_reference_gradients_equal_finite_differences():
    rng = np.random.default_rng(0)
    lengths = np.array([2, 35, 1])  # more than one checkpointed chunk
    arguments = [torch.tensor(rng.normal(size=s), requires_grad=True) for s in [(38, 2), (3, 2), 2]]
    assert torch.autograd.gradcheck(
        lambda input_terms, *rest: compute_log_partition(input_terms, lengths, *rest),
        arguments,
        fast_mode=True,
    )


@pytest.mark.parametrize("size", [1, 16, 37])
@pytest.mark.parametrize(("input_scale", "bound"), [(1, 1), (60, 9.9)])
def test_kernel_equals_reference_with_gradients(size, input_scale, bound):
    rng = np.random.default_rng(0)
    lengths = np.array([7, 1, 300, 2, 40])
    arrays = [
        input_scale * rng.normal(size=(lengths.sum(), size)),
        rng.uniform(-bound, bound, (4, size)),
        rng.uniform(-bound, bound, size),
    ]
    upstream = torch.tensor(rng.normal(size=(5, 4)))
    upstream -= upstream.mean(1, keepdim=True)
    single = [torch.tensor(array, dtype=torch.float32, requires_grad=True) for array in arrays]
    double = [tensor.detach().double().requires_grad_() for tensor in single]
    actual = compute_chain_scores(single[0], lengths, *single[1:], NumbaBackend(2))
    expected = compute_log_partition(double[0], lengths, *double[1:])
    assert_allclose(actual.detach(), (expected - expected.mean(1, True)).detach(), atol=5e-4)
    gradients = torch.autograd.grad(actual, single, upstream)
    for actual_gradient, expected_gradient in zip(
        gradients, torch.autograd.grad(expected, double, upstream), strict=True
    ):
        assert_allclose(actual_gradient, expected_gradient, atol=1e-4, rtol=1e-4)


def test_penalty_covers_the_weights_but_no_bias_and_no_validation_loss():
    weights = make_random_weights(np.random.default_rng(0))
    batch = make_batch("cpu")
    network = HULMNetwork(weights, TorchBackend(), l2_penalty=0.5)
    added = network.train()(batch)["loss"] - network.eval()(batch)["loss"]
    penalized = weights["inputs"][:-1], weights["offsets"], weights["coupling"]
    assert added.item() == pytest.approx(0.5 * sum(np.square(w).sum() for w in penalized))


def test_penalty_shrinks_the_weights(waves):
    unregularized, regularized = (
        HULMClassifier(8, l2_penalty=penalty, max_epochs=30, random_state=0).fit(*waves)
        for penalty in (0, 1)
    )
    assert (
        abs(regularized.weights_["inputs"][:-1]).sum()
        < abs(unregularized.weights_["inputs"][:-1]).sum() / 2
    )


def test_reference_saves_few_activations():
    n_steps, offsets = 320, torch.zeros(50, 8, requires_grad=True)
    saved_sizes = {}

    def record_tensor(tensor):
        saved_sizes[tensor.data_ptr()] = tensor.numel()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        scores = compute_log_partition(
            torch.zeros(n_steps, 8), np.array([n_steps]), offsets, offsets[0]
        )
    assert scores.requires_grad
    assert sum(saved_sizes.values()) < n_steps * offsets.numel() / 10


def test_update_has_no_host_transfer():
    network = HULMNetwork(
        make_random_weights(np.random.default_rng(0), window=2), TorchBackend(), 1
    )
    network.to("meta")(make_batch("meta"))["loss"].backward()
    assert all(weight.grad.is_meta for weight in network.parameters())


@pytest.mark.parametrize("bad", [{"window": 0}, {"window": 10**6}, {"l2_penalty": -1}])
def test_bad_parameters_are_named(waves, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        HULMClassifier(**bad).fit(*waves)
