"""The step of torch's AdamW and RMSprop as a kernel that updates the torch optimizer's state."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer, RMSprop

from sklearn_isa._backends.numba.jit import kernel, subroutine
from sklearn_isa._backends.numba.simd import LANES, fma, load_masked, sqrt, store_masked
from sklearn_isa._backends.torch_utils import has_step_hooks

_UNSUPPORTED_OPTIONS = ("weight_decay", "momentum", "centered", "amsgrad", "maximize")
EMPTY = np.empty((0, 0, 0), np.float32)


class AdamHyperparameters(NamedTuple):
    """RMSprop is treated as Adam without the first moment and without bias correction."""

    beta1: float
    beta2: float
    eps: float

    @classmethod
    def from_optimizer(cls, optimizer: Optimizer) -> Self | None:
        """Return None if the kernel cannot replace this optimizer, as after a callback's edit."""
        group, *other_groups = optimizer.param_groups
        if other_groups or has_step_hooks(optimizer) or any(map(group.get, _UNSUPPORTED_OPTIONS)):
            return None
        if not all(w.is_contiguous() and w.dtype is torch.float32 for w in group["params"]):
            return None
        if type(optimizer) is RMSprop:
            return cls(0.0, float(group["alpha"]), float(group["eps"]))
        if type(optimizer) is AdamW:
            return cls._make(map(float, (*group["betas"], group["eps"])))
        return None


class Parameter(NamedTuple):
    """Weights and their optimizer state, each (V, rows, columns) or `EMPTY`.

    Frozen weights have no ``exp_avg_sq``, and RMSprop has no ``exp_avg``.
    """

    weights: np.ndarray
    gradient: np.ndarray = EMPTY
    exp_avg: np.ndarray = EMPTY
    exp_avg_sq: np.ndarray = EMPTY
    n_steps: int = 0  # optimizer steps before this kernel call


def prepare_parameter(
    optimizer: Optimizer, weight: Tensor, gradient: Tensor, n_steps: int
) -> Parameter:
    """Return numpy views of a weight and its state, and add ``n_steps`` to its step count."""
    state, is_adam = optimizer.state[weight], isinstance(optimizer, AdamW)
    names = ("exp_avg", "exp_avg_sq") if is_adam else ("square_avg",)
    if not state:
        state["step"] = weight.new_zeros(())
        state.update({name: torch.zeros_like(weight) for name in names})
    exp_avg = _as_3d_array(state["exp_avg"]) if is_adam else EMPTY
    exp_avg_sq, step = _as_3d_array(state[names[-1]]), state["step"].numpy()
    arrays = _as_3d_array(weight), _as_3d_array(gradient.contiguous()), exp_avg, exp_avg_sq
    parameter = Parameter(*arrays, int(step))
    step += n_steps
    return parameter


def _as_3d_array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)[(None,) * (3 - tensor.ndim)]


def step_with_kernel(optimizer: Optimizer, adam: AdamHyperparameters) -> None:
    """Replace ``optimizer.step()``."""
    (group,) = optimizer.param_groups
    for weight in group["params"]:
        if weight.grad is not None:
            parameter = prepare_parameter(optimizer, weight, weight.grad, 1)
            _update_parameter(parameter, adam, float(group["lr"]))


@kernel
def _update_parameter(parameter: Parameter, adam: AdamHyperparameters, lr: float) -> None:
    for view in range(len(parameter.weights)):
        apply_optimizer_step(parameter, view, range(parameter.weights.shape[1]), adam, lr, 0)


@subroutine
def apply_optimizer_step(
    parameter: Parameter, view: int, rows: range, adam: AdamHyperparameters, lr: float, update: int
) -> None:
    """Update ``rows`` of a view, in step ``parameter.n_steps + update + 1``."""
    weights, gradients = parameter.weights[view], parameter.gradient[view]
    exp_avg_sq, is_adam, correction = parameter.exp_avg_sq[view], len(parameter.exp_avg) > 0, 1.0
    if is_adam:
        n_steps = float(parameter.n_steps + update + 1)
        lr, correction = lr / (1 - adam.beta1**n_steps), (1 - adam.beta2**n_steps) ** -0.5
    for row in rows:
        for j in range(0, weights.shape[1], LANES):
            count = weights.shape[1] - j
            mean = gradient = load_masked(gradients, row, j, count)
            square = load_masked(exp_avg_sq, row, j, count) * adam.beta2
            square = fma(gradient * (1 - adam.beta2), gradient, square)
            store_masked(exp_avg_sq, row, j, count, square)
            if is_adam:
                previous = load_masked(parameter.exp_avg[view], row, j, count)
                mean = fma(gradient - previous, 1 - adam.beta1, previous)
                store_masked(parameter.exp_avg[view], row, j, count, mean)
            direction = mean / fma(sqrt(square), correction, adam.eps)
            updated = fma(direction, -lr, load_masked(weights, row, j, count))
            store_masked(weights, row, j, count, updated)
