"""Converts tensors for the training kernel, and connects it to autograd and to the optimizer."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, starmap
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.optim import Optimizer

from sklearn_isa._backends.interface import COUNT, Batch, Objective
from sklearn_isa._backends.numba.layout import pad_to_lanes, pad_units
from sklearn_isa._backends.numba.optimizer import (
    EMPTY,
    AdamHyperparameters,
    Parameter,
    prepare_parameter,
)
from sklearn_isa._backends.numba.steps import InputConfig
from sklearn_isa._backends.numba.training_kernels import BatchArrays
from sklearn_isa._backends.numba.update_kernel import UpdateConfig
from sklearn_isa._backends.numba.workspace import Workspace
from sklearn_isa._input.ragged import compute_offsets
from sklearn_isa._model.weights import DECODER_WEIGHTS, FEEDBACK_WEIGHTS, HEAD_WEIGHTS, WEIGHT_NAMES

# The progress bar advances only between kernel calls, so a call is limited to about 0.2 s.
_MAX_COST_PER_CALL = 2**33  # n_weights * n_steps
_MAX_UPDATES_PER_CALL = 256


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy(force=True)


def _to_batch_arrays(batch: Batch, hidden_size: int, alpha: float = 0.0) -> BatchArrays:
    """Return the batch's tensors as arrays, with zeroed ``errors`` and ``codes``."""
    arrays = {name: _to_numpy(t) for name, t in batch._asdict().items() if isinstance(t, Tensor)}
    arrays["errors"] = np.zeros((*batch.sample_weight.shape, 2))
    arrays["codes"] = np.zeros((*batch.sample_weight.shape, pad_to_lanes(hidden_size)), np.float32)
    return BatchArrays(InputConfig.from_views(batch.views), alpha=float(alpha), **arrays)


def _select_weights(weights: dict[str, Tensor], alpha: float) -> dict[str, Tensor]:
    """Return the weights that the loss depends on for this ``alpha``."""
    names = "encoder", *HEAD_WEIGHTS * (alpha < 1), *DECODER_WEIGHTS * (alpha > 0)
    return {name: weights[name] for name in names}


def _sum_losses(errors: np.ndarray, alpha: float, batch_sizes: Sequence[int]) -> list[list[float]]:
    """Return ``[loss, holistic, atomistic]`` for each batch, from the (V, B, 2) ``errors``."""
    holistic, atomistic = np.add.reduceat(errors.sum(0), compute_offsets(np.array(batch_sizes))).T
    with np.errstate(over="ignore"):  # the caller reports a loss that is not finite
        loss = (alpha * holistic + (1 - alpha) * atomistic).astype(np.float32)
    return np.stack([loss, holistic, atomistic], 1).tolist()


def _run_batch(
    workspace: Workspace, data: BatchArrays, weights: dict[str, Tensor], backward: bool
) -> list[Tensor]:
    """Run one batch. Return the weights' gradients if ``backward``."""
    arrays = {name: _to_numpy(weight) for name, weight in weights.items()}
    parameters = {
        name: Parameter(array, np.empty_like(array) if backward else EMPTY)
        for name, array in arrays.items()
    }
    hidden_size = weights["encoder"].shape[2] // 4
    workspace.run_batches(data, data.windows[..., COUNT], parameters, hidden_size, backward)
    return [torch.from_numpy(parameter.gradient) for parameter in parameters.values() if backward]


def decode_codes(
    workspace: Workspace, codes: Tensor, lengths: np.ndarray, weights: dict[str, Tensor]
) -> Tensor:
    """Implement `Backend.decode`."""
    hidden_size, width = codes.shape[2], weights["decoder_output"].shape[2]
    decoded = np.zeros((*lengths.shape, lengths.max(), width), np.float32)
    data = BatchArrays(codes=pad_units(codes.numpy(), hidden_size), decoded=decoded)
    parameters = {name: Parameter(_to_numpy(weights[name])) for name in DECODER_WEIGHTS}
    workspace.run_batches(data, lengths, parameters, hidden_size, backward=False)
    return torch.from_numpy(decoded)


def compute_losses(
    workspace: Workspace, batch: Batch, weights: dict[str, Tensor], alpha: float
) -> tuple[Tensor, Tensor]:
    """Implement `Backend.compute_losses`. One kernel call runs both passes."""
    selected = _select_weights(weights, alpha)
    data = _to_batch_arrays(batch, weights["encoder"].shape[2] // 4, alpha)
    gradients = _run_batch(workspace, data, selected, torch.is_grad_enabled())
    ((loss, _, _),) = _sum_losses(data.errors, alpha, data.sample_weight.shape[1:])
    errors = torch.from_numpy(data.errors)
    return _PrecomputedLoss.apply(loss, gradients, *selected.values()), errors


def iter_fused_updates(
    workspace: Workspace,
    batches: Iterable[Batch],
    objective: Objective,
    optimizer: Optimizer,
    adam: AdamHyperparameters,
) -> Iterator[list[float]]:
    """Implement `Backend.fuse_updates`."""
    weights, alpha, feedback_unit, limit = objective
    selected, hidden_size = _select_weights(weights, alpha), weights["encoder"].shape[2] // 4
    scales = np.array([feedback_unit if name in FEEDBACK_WEIGHTS else 1.0 for name in WEIGHT_NAMES])
    optimized_ids = set(map(id, optimizer.param_groups[0]["params"]))
    for name, weight in weights.items():
        is_trained = name in selected and weight.requires_grad and id(weight) in optimized_ids
        weight.grad = torch.empty_like(weight) if is_trained else None

    def train_group(group: list[Batch], learning_rates: list[float]) -> list[list[float]]:
        parameters = {
            name: Parameter(_to_numpy(weight))
            if weight.grad is None
            else prepare_parameter(optimizer, weight, weight.grad, len(group))
            for name, weight in selected.items()
        }
        windows = torch.cat([batch.windows for batch in group], 1)
        sample_weight = torch.cat([batch.sample_weight for batch in group], 1)
        joined = group[0]._replace(windows=windows, sample_weight=sample_weight)
        data = _to_batch_arrays(joined, hidden_size, alpha)
        batch_sizes = [batch.sample_weight.shape[1] for batch in group]
        config = UpdateConfig(scales, limit, adam, np.array(learning_rates, float))
        lengths = data.windows[..., COUNT]
        workspace.run_batches(data, lengths, parameters, hidden_size, True, batch_sizes, config)
        return _sum_losses(data.errors, alpha, batch_sizes)

    # A generator's loop variable would keep the last group, and so its frame cache, in memory.
    n_weights = sum(weight.numel() for weight in selected.values())
    groups = _iter_batch_groups(batches, optimizer, n_weights)
    return chain.from_iterable(starmap(train_group, groups))


def _iter_batch_groups(
    batches: Iterable[Batch], optimizer: Optimizer, n_weights: int
) -> Iterator[tuple[list[Batch], list[float]]]:
    """Yield groups of batches for one kernel call, with each batch's learning rate."""
    group: list[Batch] = []
    learning_rates, cost = list[float](), 0
    for batch in batches:
        is_full = cost > _MAX_COST_PER_CALL or len(group) == _MAX_UPDATES_PER_CALL
        if group and (is_full or batch.frames is not group[0].frames or batch.noise is not None):
            yield group, learning_rates
            group, learning_rates, cost = [], [], 0
        group.append(batch)
        learning_rates.append(optimizer.param_groups[0]["lr"])
        cost += n_weights * batch.sample_weight.shape[1] * batch.max_length
    yield group, learning_rates


class _PrecomputedLoss(torch.autograd.Function):
    """A loss whose gradients the kernel has already computed."""

    @staticmethod
    def forward(ctx: Any, loss: float, gradients: list[Tensor], *weights: Tensor) -> Tensor:
        ctx.gradients = gradients
        return torch.tensor(loss, dtype=torch.float32)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, factor: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient * factor for gradient in ctx.gradients)


class EncodeFunction(torch.autograd.Function):
    """Implements `Backend.encode`. To save memory, the backward pass recomputes the tapes."""

    @staticmethod
    def forward(ctx: Any, workspace: Workspace, batch: Batch, encoder: Tensor) -> Tensor:
        hidden_size = encoder.shape[2] // 4
        ctx.workspace, ctx.data = workspace, _to_batch_arrays(batch, hidden_size)
        ctx.save_for_backward(encoder)
        _run_batch(workspace, ctx.data, {"encoder": encoder}, backward=False)
        return torch.from_numpy(ctx.data.codes[..., :hidden_size].copy())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        data = ctx.data._replace(code_gradients=pad_units(gradient.numpy(), gradient.shape[2]))
        weights = {"encoder": ctx.saved_tensors[0]}
        return None, None, *_run_batch(ctx.workspace, data, weights, backward=True)
