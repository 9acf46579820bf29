"""The classifiers' torch modules, which map B whole sequences to (B, K) class scores."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sklearn_isa._backends import Backend
from sklearn_isa._backends.reference import upcast_for_inference
from sklearn_isa._backends.torch_utils import to_device
from sklearn_isa._baselines.hulm.chain import compute_chain_scores
from sklearn_isa._input.ragged import Windows, compute_offsets, compute_step_indices
from sklearn_isa._model.weights import init_encoder_weights, init_uniform
from sklearn_isa._training.batches import FrameCache
from sklearn_isa._training.net import Network


class LabelledBatch(NamedTuple):
    frame_cache: FrameCache
    indices: np.ndarray  # of the sequences in the cache
    labels: Tensor


class ClassifierNetwork(Network):
    """A network with a softmax loss. Inference uses float64, so no score depends on its batch.

    A subclass defines these, where ``structure`` is the estimator's structural parameters:

    - ``init_weights(rng, n_channels, n_classes, **structure)`` returns the named arrays.
    - ``count_values(n_channels, n_classes, **structure)`` returns the approximate number of
      weights, and of activations for each step.
    - ``compute_scores(frame_cache, indices)`` returns the (B, K) scores.
    """

    init_weights: Any
    count_values: Any
    compute_scores: Any
    uses_lstm = False

    def forward(self, batch: LabelledBatch) -> dict[str, Tensor]:
        scores = self.compute_scores(batch.frame_cache, batch.indices)
        return {"loss": torch.nn.functional.cross_entropy(scores, batch.labels)}


def _apply_affine(inputs: Tensor, weights: Tensor) -> Tensor:
    """Apply (n_inputs + 1, n_outputs) weights, whose last row is the bias."""
    return torch.addmm(*map(upcast_for_inference, (weights[-1], inputs, weights[:-1])))


class LSTMNetwork(ClassifierNetwork):
    gates: Tensor  # (1, H + C + 1, 4H)
    output: Tensor  # (H + 1, K)
    uses_lstm = True

    @staticmethod
    def init_weights(
        rng: np.random.Generator, n_channels: int, n_classes: int, hidden_size: int
    ) -> dict[str, np.ndarray]:
        return {
            "gates": init_encoder_weights(rng, hidden_size, n_channels)[None],
            "output": init_uniform(rng, hidden_size, hidden_size + 1, n_classes),
        }

    @staticmethod
    def count_values(n_channels: int, n_classes: int, hidden_size: int) -> tuple[int, int]:
        n_weights = hidden_size * (4 * (hidden_size + n_channels) + n_classes)
        return n_weights, 5 * hidden_size + n_channels

    def compute_scores(self, frame_cache: FrameCache, indices: np.ndarray) -> Tensor:
        lengths = frame_cache.lengths[:, indices]
        batch = frame_cache.make_batch(Windows(indices, 0 * lengths, lengths))
        return _apply_affine(self.backend.encode(batch, self.gates)[0], self.output)


class HULMNetwork(ClassifierNetwork):
    inputs: Tensor  # W, then b: (window * C + 1, H), oldest frame first
    offsets: Tensor  # V: (K, H)
    coupling: Tensor  # a: (H,)
    ends: Tensor  # pi and tau: (2, H)
    intercepts: Tensor  # c: (K,)

    def __init__(
        self, weights: dict[str, np.ndarray], backend: Backend, l2_penalty: float = 0.0
    ) -> None:
        super().__init__(weights, backend)
        self.l2_penalty = l2_penalty

    @staticmethod
    def init_weights(
        rng: np.random.Generator, n_channels: int, n_classes: int, hidden_size: int, window: int
    ) -> dict[str, np.ndarray]:
        # Units start selective and mostly off. A half-active unit would add its class offset to
        # the score at every step, which would outweigh the evidence of the frames.
        inputs = 3 * init_uniform(rng, window * n_channels, window * n_channels + 1, hidden_size)
        inputs[-1] -= 4
        return {
            "inputs": inputs,
            "offsets": init_uniform(rng, hidden_size, n_classes, hidden_size) / 10,
            "coupling": np.zeros(hidden_size, np.float32),
            "ends": np.zeros((2, hidden_size), np.float32),
            "intercepts": np.zeros(n_classes, np.float32),
        }

    @staticmethod
    def count_values(
        n_channels: int, n_classes: int, hidden_size: int, window: int
    ) -> tuple[int, int]:
        return hidden_size * (window * n_channels + n_classes), hidden_size + window * n_channels

    def compute_scores(self, frame_cache: FrameCache, indices: np.ndarray) -> Tensor:
        lengths, frames = frame_cache.lengths[0, indices], frame_cache.frames
        window = (len(self.inputs) - 1) // frames.shape[1]
        # Each step reads the last `window` frames. The first frame is repeated before the start.
        sources = np.maximum(compute_step_indices(lengths)[:, None] + np.arange(1 - window, 1), 0)
        sources += frame_cache.starts[0, indices].repeat(lengths)[:, None]
        stacked = frames.index_select(0, to_device(sources.ravel(), frames.device))
        logits = _apply_affine(stacked.view(len(sources), -1), self.inputs)
        starts = compute_offsets(lengths)
        ends, offsets, coupling = map(
            upcast_for_inference, (self.ends, self.offsets, self.coupling)
        )
        for steps, bias in zip((starts, starts + lengths - 1), ends, strict=True):
            logits.index_add_(0, to_device(steps, frames.device), bias.expand(len(steps), -1))
        return (
            compute_chain_scores(logits, lengths, offsets, coupling, self.backend) + self.intercepts
        )

    def forward(self, batch: LabelledBatch) -> dict[str, Tensor]:
        losses = super().forward(batch)
        if self.training and self.l2_penalty:
            penalized = self.inputs[:-1], self.offsets, self.coupling
            losses["loss"] += self.l2_penalty * sum(weight.square().sum() for weight in penalized)
        return losses
