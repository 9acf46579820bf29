"""Connects the chains' numba kernels to autograd."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from sklearn_isa._backends.numba.layout import aligned_zeros
from sklearn_isa._backends.numba.simd import LANES
from sklearn_isa._backends.numba.threads import run_kernel
from sklearn_isa._baselines.hulm import numba_kernels as kernels


def _to_padded_odds(log_odds: Tensor) -> np.ndarray:
    """Return the odds, padded to a multiple of `LANES` with zeros, which change no sum."""
    odds = log_odds.detach().exp().float()
    return torch.nn.functional.pad(odds, (0, -odds.shape[1] % LANES)).contiguous().numpy()


def _run_chains(kernel: Any, chains: kernels.Chains, n_threads: int, *arrays: np.ndarray) -> None:
    def make_arguments(_: int) -> tuple[Any, ...]:
        return chains, aligned_zeros(kernels.N_SCRATCH_ROWS, chains.inputs.shape[1]), *arrays

    n_jobs, cost = len(chains.bounds) - 1, 32 * chains.inputs.size * len(chains.offsets)
    run_kernel(kernel, make_arguments, n_threads=n_threads, n_jobs=n_jobs, cost=cost)


class LogPartition(torch.autograd.Function):
    """The reference's `compute_log_partition`, for log odds whose exponential fits in float32."""

    @staticmethod
    def forward(ctx: Any, lengths: np.ndarray, n_threads: int, *log_odds: Tensor) -> Tensor:
        """``log_odds`` are ``input_terms``, ``offsets`` and ``coupling``, with H columns each."""
        ctx.n_threads, ctx.hidden_size = n_threads, log_odds[0].shape[1]
        ctx.chains = kernels.Chains(np.r_[0, lengths.cumsum()], *map(_to_padded_odds, log_odds))
        scores = np.empty((len(lengths), len(ctx.chains.offsets)))
        _run_chains(kernels.forward, ctx.chains, n_threads, scores)
        return torch.from_numpy(scores)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_scores: Tensor) -> tuple[Tensor | None, ...]:
        n_frames, width = ctx.chains.inputs.shape
        shapes = (n_frames,), (n_frames,), d_scores.shape, (len(d_scores),)
        buffers = [torch.zeros(*shape, width, dtype=torch.float32) for shape in shapes]
        arrays = (tensor.numpy() for tensor in (d_scores.float().contiguous(), *buffers))
        _run_chains(kernels.backward, ctx.chains, ctx.n_threads, *arrays)
        _, d_inputs, d_offsets, d_coupling = (buffer[..., : ctx.hidden_size] for buffer in buffers)
        return None, None, d_inputs, d_offsets.sum(0), d_coupling.sum(0, keepdim=True)
