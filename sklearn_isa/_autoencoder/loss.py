"""The autoencoder's training loss."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from sklearn_isa._backends.interface import LOSS_TERMS, Backend, Batch, Objective
from sklearn_isa._backends.torch_utils import has_hooks, to_device
from sklearn_isa._input.ragged import Windows
from sklearn_isa._model.state import AutoencoderState
from sklearn_isa._model.views import Views
from sklearn_isa._model.weights import FEEDBACK_WEIGHTS
from sklearn_isa._training.batches import FrameCache
from sklearn_isa._training.net import GRADIENT_CLIP_VALUE, Network

# A decoder with more outputs than the first number trains its feedback weights as slowly as if it
# had the second number of outputs.
_MAX_UNSCALED_OUTPUTS, _EFFECTIVE_OUTPUTS = 16, 4


class Autoencoder(Network):
    """The networks of the trained views. It maps a batch to equations 7, 9 and 10, as means."""

    def __init__(self, state: AutoencoderState, backend: Backend, noise: float) -> None:
        trained = state.views.trained_indices
        weights = {name: array[trained] for name, array in state.weights.items()}
        self.feedback_scale = _compute_feedback_scale(state.views.n_outputs)
        row_scales = np.ones((state.hidden_size + state.views.n_outputs, 1), np.float32)
        row_scales[state.hidden_size :] = self.feedback_scale
        scaled_names = FEEDBACK_WEIGHTS if self.feedback_scale != 1 else ()
        super().__init__(weights | {n: weights[n] / row_scales for n in scaled_names}, backend)
        self.row_scales = {name: to_device(row_scales, backend.device) for name in scaled_names}
        self.views, self.alpha, self.noise = state.views.take(trained), state.alpha, noise
        self.column_weights = to_device(_compute_column_weights(self.views), backend.device)

    def _get_scaled_weights(self) -> dict[str, Tensor]:
        return self.weights | {n: self.weights[n] * scale for n, scale in self.row_scales.items()}

    def export_weights(self) -> dict[str, np.ndarray]:
        return {n: w.numpy(force=True).copy() for n, w in self._get_scaled_weights().items()}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        loss, errors = self.backend.compute_losses(batch, self._get_scaled_weights(), self.alpha)
        return self._name_losses(loss, *errors.sum((0, 1)))

    def fuse_updates(
        self, batches: Iterable[Batch], optimizer: Optimizer
    ) -> Iterator[dict[str, float]] | None:
        if has_hooks(self):
            return None
        objective = Objective(self.weights, self.alpha, self.feedback_scale, GRADIENT_CLIP_VALUE)
        results = self.backend.fuse_updates(batches, objective, optimizer)
        return None if results is None else (self._name_losses(*losses) for losses in results)

    def _name_losses(self, loss: Any, *errors: Any) -> dict[str, Any]:
        """Return the total loss, and each of the `LOSS_TERMS` that has a non-zero weight."""
        terms = zip(LOSS_TERMS, errors, (self.alpha, 1 - self.alpha), strict=True)
        return {"loss": loss} | {f"{term}_loss": error for term, error, weight in terms if weight}

    def make_batch(
        self, frame_cache: FrameCache, indices: np.ndarray, _: np.ndarray, rng: np.random.Generator
    ) -> Batch:
        """Sample one window of each sequence in each view."""
        views, sequence_lengths = self.views, frame_cache.lengths[:, indices]
        lengths = np.minimum(sequence_lengths, views.config.window[:, None])
        windows = Windows(indices, rng.integers(sequence_lengths - lengths + 1), lengths)
        batch = frame_cache.make_batch(windows, 1 / (lengths * lengths.size), self.column_weights)
        if not (self.noise and self.training):
            return batch
        generator = torch.Generator(frame_cache.device).manual_seed(int(rng.integers(2**62)))
        noise = frame_cache.frames.new_empty(*lengths.shape, batch.max_length, views.n_inputs)
        noise.normal_(0, self.noise, generator=generator)
        noise[..., views.n_channels : views.n_outputs] = 0  # the stop feature has no noise
        return batch._replace(noise=noise * (self.column_weights[:, 1, None, None] > 0))


def _compute_feedback_scale(n_outputs: int) -> float:
    """Return the factor between the decoder's feedback weights and their trained parameters.

    An update moves each parameter by about the learning rate, so it moves the fed-back signal by
    that times ``n_outputs``. If the gain of the feedback loop exceeds 1, the output diverges.
    """
    if n_outputs <= _MAX_UNSCALED_OUTPUTS:
        return 1.0
    return 0.5 ** math.ceil(math.log2(n_outputs / _EFFECTIVE_OUTPUTS))  # exact in floating point


def _compute_column_weights(views: Views) -> np.ndarray:
    """Return the (V, 2, n_inputs) loss weights, which average over the predicted future frames."""
    weights = np.zeros((len(views), 2, views.n_inputs), np.float32)
    weights[..., : views.n_outputs] = 1
    for atomistic, n_taps in zip(weights[:, 1], views.config.taps, strict=True):
        atomistic[: views.n_channels] = 1 / n_taps
        atomistic[views.n_outputs :][: (n_taps - 1) * views.n_channels] = 1 / n_taps
    return weights
