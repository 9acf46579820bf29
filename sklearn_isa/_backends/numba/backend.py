"""The CPU backend. `compute_features` must run without torch, so torch is imported lazily."""

from __future__ import annotations

__lazy_modules__ = [
    "sklearn_isa._backends.numba.optimizer",
    "sklearn_isa._backends.numba.training",
    "sklearn_isa._backends.numba.workspace",
    "sklearn_isa._backends.torch_utils",
    "torch",
    "torch.optim",
]

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from sklearn_isa._backends.interface import Backend, Batch, Objective
from sklearn_isa._backends.numba import embedding_kernel, view_kernels
from sklearn_isa._backends.numba.embedding_kernel import TILE_ROWS, PackedModel, Scratch
from sklearn_isa._backends.numba.layout import aligned_zeros, pad_to_lanes
from sklearn_isa._backends.numba.optimizer import AdamHyperparameters, step_with_kernel
from sklearn_isa._backends.numba.threads import count_threads, run_kernel
from sklearn_isa._backends.numba.training import (
    EncodeFunction,
    compute_losses,
    decode_codes,
    iter_fused_updates,
)
from sklearn_isa._backends.numba.view_kernels import PackedViews, SequenceBatch
from sklearn_isa._backends.numba.workspace import Workspace
from sklearn_isa._backends.torch_utils import reset_torch_modes
from sklearn_isa._input.ragged import Ragged, compute_offsets
from sklearn_isa._model.state import AutoencoderState
from sklearn_isa._model.views import Views


def _estimate_view_cost(views: Views, sequences: Ragged) -> int:
    """Return the time to compute the views' frames, in equivalent multiply-adds."""
    return 16 * len(views) * len(sequences.values) * pad_to_lanes(views.n_channels)


class NumbaBackend(Backend):
    """Not thread-safe: each call of an estimator's method creates its own instance."""

    max_block_elements = 2**23

    def __init__(self, n_threads: int | None = None) -> None:
        self.n_threads = n_threads or count_threads()

    def compute_features(self, state: AutoencoderState, sequences: Ragged, out: np.ndarray) -> None:
        views = state.get_cached("numba views", lambda: PackedViews.from_views(state.views))
        model = state.get_cached("numba model", lambda: PackedModel.from_state(state))
        order = np.argsort(-sequences.lengths, kind="stable")
        batch = SequenceBatch.from_ragged(sequences, state.views, order)

        def make_arguments(_: int) -> tuple[Any, ...]:
            return batch, views, model, Scratch.from_state(state, min(len(order), TILE_ROWS)), out

        cost = _estimate_view_cost(state.views, sequences)
        cost += int(batch.lengths.sum()) * model.encoder[0].size
        options = {"n_threads": self.n_threads, "n_jobs": batch.lengths.size, "cost": cost}
        run_kernel(embedding_kernel.compute_features, make_arguments, **options)

    def execution_context(self, training: bool = False) -> AbstractContextManager[Any]:
        # Torch's idle OpenMP workers would spin on the cores that the kernels need, and its
        # reductions round differently for each thread count.
        return reset_torch_modes("cpu", training, one_thread=True)

    def apply_views(self, views: Views, sequences: Ragged) -> Tensor:
        batch = SequenceBatch.from_ragged(sequences, views, np.arange(len(sequences.lengths)))
        packed, offsets = PackedViews.from_views(views), compute_offsets(batch.lengths)
        out = np.empty((batch.lengths.sum(), views.n_channels), np.float32)

        def make_arguments(_: int) -> tuple[Any, ...]:
            affine = aligned_zeros(2, packed.scaling.shape[1], dtype=np.float64)
            return batch, packed, offsets, affine, out

        cost = _estimate_view_cost(views, sequences)
        options = {"n_threads": self.n_threads, "n_jobs": offsets.size, "cost": cost}
        run_kernel(view_kernels.apply_views, make_arguments, **options)
        return torch.from_numpy(out)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.n_threads,)  # a pickled net does not need the workspace

    @cached_property
    def _workspace(self) -> Workspace:
        return Workspace(self.n_threads)

    def encode(self, batch: Batch, encoder: Tensor) -> Tensor:
        return EncodeFunction.apply(self._workspace, batch, encoder)

    def decode(self, codes: Tensor, lengths: np.ndarray, weights: dict[str, Tensor]) -> Tensor:
        return decode_codes(self._workspace, codes, lengths, weights)

    def compute_losses(
        self, batch: Batch, weights: dict[str, Tensor], alpha: float
    ) -> tuple[Tensor, Tensor]:
        return compute_losses(self._workspace, batch, weights, alpha)

    def step_optimizer(self, optimizer: Optimizer) -> None:
        # The same kernel as in `fuse_updates`, so a read-only callback leaves results bitwise
        # equal.
        if adam := AdamHyperparameters.from_optimizer(optimizer):
            step_with_kernel(optimizer, adam)
        else:
            optimizer.step()

    def fuse_updates(
        self, batches: Iterable[Batch], objective: Objective, optimizer: Optimizer
    ) -> Iterator[list[float]] | None:
        adam = AdamHyperparameters.from_optimizer(optimizer)
        return adam and iter_fused_updates(self._workspace, batches, objective, optimizer, adam)

    def release_buffers(self) -> None:
        vars(self).pop("_workspace", None)
