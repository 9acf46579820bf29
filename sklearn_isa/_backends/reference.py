"""The reference implementation in plain torch, on any device. Products are batched over views.

Without gradients it computes in float64. Float32 products round differently for each batch size,
and on a GPU they may run as TF32, which only a process-wide setting could disable.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_isa._backends.interface import COUNT, Backend, Batch
from sklearn_isa._backends.reference_views import TransformedSequences, gather_inputs
from sklearn_isa._backends.torch_utils import reset_torch_modes, to_device
from sklearn_isa._input.ragged import Ragged, iter_slices_by_cost
from sklearn_isa._model import state as pooling
from sklearn_isa._model.state import STATISTICS, AutoencoderState
from sklearn_isa._model.views import Views
from sklearn_isa._model.weights import DECODER_WEIGHTS

_CHUNK_STEPS = 64  # steps that `compute_features` keeps in memory


def apply_affine(inputs: Tensor, weights: Tensor) -> Tensor:
    """Apply (V, K + 1, M) weights to (V, ..., K) inputs."""
    matrix, bias = weights.split(inputs.shape[-1], 1)
    return torch.baddbmm(bias, inputs.flatten(1, -2), matrix).unflatten(1, inputs.shape[1:-1])


def upcast_for_inference(tensor: Tensor) -> Tensor:
    return tensor if torch.is_grad_enabled() else tensor.double()


def _step_lstm_cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Equations 1 to 3: return the next hidden and cell states from (..., 4H) pre-activations."""
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, -1)
    cell = torch.addcmul(forget_gate.sigmoid() * cell, input_gate.sigmoid(), candidate.tanh())
    return output_gate.sigmoid() * cell.tanh(), cell


def unroll_lstm(
    inputs: Tensor, encoder: Tensor, hidden: Tensor | None = None, cell: Tensor | None = None
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield each step's gate pre-activations, hidden and cell states for (V, B, T, I) inputs."""
    hidden_size = encoder.shape[2] // 4
    if hidden is None or cell is None:
        hidden = cell = inputs.new_zeros(*inputs.shape[:2], hidden_size)
    recurrent = encoder[:, :hidden_size]
    for input_terms in apply_affine(inputs, encoder[:, hidden_size:]).unbind(2):
        gates = torch.baddbmm(input_terms, hidden, recurrent)
        hidden, cell = _step_lstm_cell(gates, cell)
        yield gates, hidden, cell


def _gather_last(hidden_states: Tensor, lengths: Tensor) -> Tensor:
    """Return the (V, B, H) states at steps ``lengths - 1`` of (V, B, T, H) ``hidden_states``."""
    index = (lengths - 1).clamp(0, hidden_states.shape[2] - 1)[..., None, None]
    return hidden_states.gather(2, index.expand(-1, -1, 1, hidden_states.shape[3])).squeeze(2)


def select_features(state: AutoencoderState, statistics: Tensor) -> Tensor:
    """Select the (B, n_features) output from the (V, B, S, H) `STATISTICS`, and scale it."""
    view, statistic, is_scaled = to_device(state.layout_array, statistics.device).unbind(1)
    features = statistics.transpose(0, 1)[:, view, statistic]
    if state.output_scaling is not None:
        center, scale = to_device(state.output_scaling, statistics.device).view(2, len(view), -1)
        features = ((features - center) * scale).tanh().where(is_scaled[:, None] > 0, features)
    return features.flatten(1).float()


class TorchBackend(Backend):
    """The reference backend. `TritonBackend` overrides its private methods with kernels."""

    def __init__(self, device: str = "cpu") -> None:
        self.device = device
        self._max_tensor_elements = 2**27 if device.startswith("cuda") else 2**20
        self.max_block_elements = 2**26 if device.startswith("cuda") else 2**20

    def execution_context(self, training: bool = False) -> AbstractContextManager[Any]:
        return reset_torch_modes(self.device, training)

    def apply_views(self, views: Views, sequences: Ragged) -> Tensor:
        values, starts, lengths = sequences.values, sequences.starts, sequences.lengths
        transformed = TransformedSequences(views, values, starts, lengths, self.device)
        return torch.cat([transformed.compute_view(view) for view in range(len(views))])

    def encode(self, batch: Batch, encoder: Tensor) -> Tensor:
        inputs = upcast_for_inference(self._gather_inputs(batch))
        lengths = batch.windows[..., COUNT]
        hidden_states = self._run_encoder(inputs, lengths, upcast_for_inference(encoder))
        return _gather_last(hidden_states, lengths).to(encoder.dtype)

    def decode(self, codes: Tensor, lengths: np.ndarray, weights: dict[str, Tensor]) -> Tensor:
        code_weights, *decoder = (upcast_for_inference(weights[name]) for name in DECODER_WEIGHTS)
        code_terms = apply_affine(upcast_for_inference(codes), code_weights)
        max_length, on_device = int(lengths.max()), to_device(lengths, self.device)
        return self._run_decoder(code_terms, on_device, max_length, decoder).to(codes.dtype)

    def compute_losses(
        self, batch: Batch, weights: dict[str, Tensor], alpha: float
    ) -> tuple[Tensor, Tensor]:
        weights = {name: upcast_for_inference(array) for name, array in weights.items()}
        inputs = upcast_for_inference(self._gather_inputs(batch))
        lengths = batch.windows[..., COUNT]
        hidden_states = self._run_encoder(inputs, lengths, weights["encoder"])

        def compute_error(predictions: Tensor, term: int) -> Tensor:
            width = predictions.shape[3]
            targets = self._gather_inputs(batch, ahead=term)[..., :width]
            squares = torch.where(targets.isnan(), 0, predictions - targets).square().sum(2)
            column_weights = batch.column_weights[:, None, term, :width]
            return (squares * column_weights).sum(2) * batch.sample_weight

        holistic = atomistic = torch.zeros_like(batch.sample_weight, dtype=inputs.dtype)
        if alpha > 0:  # equations 5 to 7
            code, *decoder = (weights[name] for name in DECODER_WEIGHTS)
            code_terms = apply_affine(_gather_last(hidden_states, lengths), code)
            decoded = self._run_decoder(code_terms, lengths, batch.max_length, decoder)
            holistic = compute_error(decoded, 0)
        if alpha < 1:  # equations 8 and 9
            dense = apply_affine(hidden_states, weights["head_hidden"]).relu()
            atomistic = compute_error(apply_affine(dense, weights["head_output"]), 1)
        loss = torch.lerp(atomistic, holistic, alpha).sum()
        return loss, torch.stack([holistic, atomistic], 2).detach()

    def _gather_inputs(self, batch: Batch, ahead: int | None = None) -> Tensor:
        return gather_inputs(batch, ahead)

    def _run_encoder(self, inputs: Tensor, lengths: Tensor, encoder: Tensor) -> Tensor:
        """Return (V, B, T, H) hidden states. Those past ``lengths`` are finite but undefined."""
        return torch.stack([hidden for _, hidden, _ in unroll_lstm(inputs, encoder)], 2)

    def _run_decoder(
        self, code_terms: Tensor, lengths: Tensor, max_length: int, weights: list[Tensor]
    ) -> Tensor:
        """Return the (V, B, T, O) decoded frames.

        ``code_terms`` (V, B, 5H) is what the codes add to the gates and to the dense layer.
        ``weights`` are the last three of `DECODER_WEIGHTS`.
        """
        gate_weights, dense_weights, output_weights = weights
        hidden_size = dense_weights.shape[2]
        to_gates, to_dense = code_terms.split(4 * hidden_size, 2)
        output_weights, bias = output_weights.split(hidden_size, 1)
        hidden = cell = torch.zeros_like(to_dense)
        frames = [code_terms.new_zeros(*code_terms.shape[:2], output_weights.shape[2])]
        for _ in range(max_length):
            inputs = torch.cat([hidden, frames[-1]], 2)
            hidden, cell = _step_lstm_cell(torch.baddbmm(to_gates, inputs, gate_weights), cell)
            dense = torch.baddbmm(to_dense, torch.cat([hidden, frames[-1]], 2), dense_weights)
            frames.append(torch.baddbmm(bias, dense.relu(), output_weights))
        return torch.stack(frames[1:], 2)

    def compute_features(self, state: AutoencoderState, sequences: Ragged, out: np.ndarray) -> None:
        views, order = state.views, np.argsort(-sequences.lengths, kind="stable")
        starts, lengths = sequences.starts[order], sequences.lengths[order]
        n_steps = min(lengths[0], _CHUNK_STEPS)
        n_elements = len(views) * (4 * state.hidden_size + views.n_inputs) * n_steps
        with self.execution_context():
            for batch in iter_slices_by_cost(
                np.full(len(order), n_elements), self._max_tensor_elements
            ):
                transformed = TransformedSequences(
                    views, sequences.values, starts[batch], lengths[batch], self.device
                )
                statistics = self._compute_statistics(state, transformed)
                out[order[batch]] = select_features(state, statistics).cpu().numpy()

    def _compute_statistics(
        self, state: AutoencoderState, sequences: TransformedSequences
    ) -> Tensor:
        """Return the (V, B, S, H) `STATISTICS` of sequences sorted by descending length."""
        encoder = to_device(state.weights["encoder"], self.device).double()
        threshold, steepness = to_device(state.thresholds, self.device)[:, None, None].unbind(3)
        lengths = to_device(sequences.lengths, self.device)
        last, cell = encoder.new_zeros(2, *lengths.shape, state.hidden_size)
        maxima, minima, means = last - 1, last + 1, last.new_zeros(11, *last.shape)
        max_length = sequences.lengths.max()
        for first in range(0, max_length, _CHUNK_STEPS):
            # Only the first n sequences reach this chunk.
            n = int(np.count_nonzero(sequences.lengths.max(0) > first))
            inputs = sequences.compute_inputs(n, first, min(first + _CHUNK_STEPS, max_length))
            steps = unroll_lstm(inputs, encoder, last[:, :n], cell[:, :n])
            gates, hidden, cell_states = (torch.stack(part, 2) for part in zip(*steps, strict=True))
            change = hidden.diff(dim=2, prepend=last[:, :n, None])
            length = lengths[:, :n, None, None].double()
            step = torch.arange(first, first + hidden.shape[2], device=self.device)[:, None]
            is_active, time = step < length, (step + 0.5) / length - 0.5  # zero mean
            terms = (
                hidden,
                hidden**2,
                hidden**3,
                hidden * time,
                hidden * (time**2 - (1 - length**-2) / 12),  # zero-mean weights
                change.abs(),
                (change * pooling.RISE_STEEPNESS + 0.5).clamp(0, 1),
                *((gates - threshold) * steepness + 0.5).clamp(0, 1).chunk(4, 3),
            )
            for mean, term in zip(means, terms, strict=True):
                mean[:, :n] += (term * (is_active / length)).sum(2)
            maxima[:, :n] = maxima[:, :n].maximum(hidden.where(is_active, -1).amax(2))
            minima[:, :n] = minima[:, :n].minimum(hidden.where(is_active, 1).amin(2))
            n_left = lengths[:, :n] - first
            last[:, :n] = _gather_last(hidden, n_left).where(n_left[..., None] > 0, last[:, :n])
            cell[:, :n] = cell_states[:, :, -1]

        mean, square, cube, trend, bend, abs_change, rise, *activity = means
        std = (square - mean**2).clamp(min=0).sqrt()
        pooled = {
            "last": last,
            "mean": mean,
            "std": std,
            "max": maxima,
            "min": minima,
            # The mean absolute change relative to the spread: a measure of frequency.
            "roughness": abs_change / (abs_change + std + pooling.ROUGHNESS_EPSILON),
            "trend": trend,
            "bend": bend,
            "skew": (cube - 3 * mean * square + 2 * mean**3) / (std + pooling.SKEW_EPSILON) ** 3,
            "rise": rise,
            **dict(zip(pooling.GATE_STATISTICS, activity, strict=True)),
        }
        return torch.stack([pooled[name] for name in STATISTICS], 2)
