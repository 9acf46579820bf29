"""The backend interface. `reference.py` implements it in torch, and the kernels must match that.

Shapes use V views, B sequences or windows, T steps, N frames in total, C channels, H hidden units,
I encoder inputs and O decoder outputs.
"""

from __future__ import annotations

__lazy_modules__ = ["torch", "torch.optim"]  # `compute_features` runs without torch

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.optim import Optimizer

from sklearn_isa._input.ragged import Ragged
from sklearn_isa._model.state import AutoencoderState
from sklearn_isa._model.views import Views

# The columns of `Batch.windows`. A window has COUNT steps, from step FIRST, of a sequence whose
# LENGTH frames begin at row START of `Batch.frames`. LAG and TAPS are those of its view.
START, LENGTH, FIRST, COUNT, LAG, TAPS = range(6)
LOSS_TERMS = ("holistic", "atomistic")


class Batch(NamedTuple):
    """B windows for each of V views, on the backend's device. A window may be empty."""

    views: Views
    frames: Tensor  # (N, C), from `Backend.apply_views`
    targets: Tensor  # (N, C): the frames, with NaN where a value was imputed
    windows: Tensor  # (V, B, 6) int64
    max_length: int  # T, an upper bound on COUNT
    sample_weight: Tensor  # (V, B): the weight of each window's errors
    column_weights: Tensor  # (V, 2, I): the weight of each predicted column in each loss term
    noise: Tensor | None = None  # (V, B, T, I), added to the encoder's inputs


class Objective(NamedTuple):
    """The weights to train on `Backend.compute_losses`, and the settings of an update."""

    weights: dict[str, Tensor]
    alpha: float
    feedback_unit: float  # multiplies the decoder's weight rows for the previous output
    gradient_limit: float  # each gradient element is clipped to this magnitude


class Backend(ABC):
    """`_model/weights.py` gives the weights' shapes. Results are independent across sequences."""

    device = "cpu"
    max_block_elements = 2**20  # input plus output elements per call of `compute_features`

    @abstractmethod
    def compute_features(self, state: AutoencoderState, sequences: Ragged, out: np.ndarray) -> None:
        """Write (B, n_features) ``out`` for imputed sequences, in memory independent of length."""

    @abstractmethod
    def execution_context(self, training: bool = False) -> AbstractContextManager[Any]:
        """Return the context manager within which the methods below must be called."""

    @abstractmethod
    def apply_views(self, views: Views, sequences: Ragged) -> Tensor:
        """Return the (N, C) frames of imputed sequences, ordered by view, sequence and step."""

    @abstractmethod
    def encode(self, batch: Batch, encoder: Tensor) -> Tensor:
        """Return the last hidden states (V, B, H), differentiable with respect to ``encoder``."""

    @abstractmethod
    def decode(self, codes: Tensor, lengths: np.ndarray, weights: dict[str, Tensor]) -> Tensor:
        """Decode (V, B, H) codes to (V, B, T, O). Steps past (V, B) ``lengths`` are undefined."""

    @abstractmethod
    def compute_losses(
        self, batch: Batch, weights: dict[str, Tensor], alpha: float
    ) -> tuple[Tensor, Tensor]:
        """Return the loss, and the (V, B, 2) weighted sums of squared errors of the `LOSS_TERMS`.

        The loss sums the terms with weights ``alpha`` and ``1 - alpha``, and only it is
        differentiable. A term of weight 0 is skipped. The holistic term reconstructs each frame of
        the window. The atomistic term predicts frames t + 1 to t + TAPS of the window after step t.
        """

    def accelerate_update(self, update: Callable[[Any], Any], module: Any) -> Callable[[Any], Any]:
        """Return a faster equivalent of ``update``, which sets the gradients from a batch."""
        return update

    def step_optimizer(self, optimizer: Optimizer) -> None:
        optimizer.step()

    def fuse_updates(
        self, batches: Iterable[Batch], objective: Objective, optimizer: Optimizer
    ) -> Iterator[list[float]] | None:
        """Train on each batch, and yield its loss followed by the totals of the `LOSS_TERMS`.

        The result is bitwise identical to `compute_losses`, autograd and `step_optimizer`. Batches
        are read ahead, and each uses the learning rate at the time it was read. Return None if the
        backend cannot fuse these updates.
        """
        return None

    def release_buffers(self) -> None:  # noqa: B027
        """Free the buffers that are reused across batches."""
