"""Decoding, reconstruction and reconstruction errors, in batches of bounded size."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from sklearn_isa._backends.interface import Backend, Batch
from sklearn_isa._backends.torch_utils import to_device
from sklearn_isa._input.imputation import fill_missing
from sklearn_isa._input.ragged import (
    Ragged,
    Windows,
    compute_step_indices,
    iter_slices_by_cost,
    split_into_windows,
)
from sklearn_isa._input.validation import Sequences
from sklearn_isa._model.state import AutoencoderState
from sklearn_isa._model.stop_feature import infer_lengths
from sklearn_isa._training.batches import FrameCache

_MAX_BATCH_ELEMENTS = {"cpu": 2**22, "cuda": 2**27}


class ViewDecoder:
    """One view's autoencoder on a backend. Use it within ``backend.execution_context()``."""

    def __init__(self, state: AutoencoderState, view: int, backend: Backend) -> None:
        self.state, self.view, self.backend = state, view, backend
        self.weights = {
            name: to_device(array[view : view + 1], backend.device)
            for name, array in state.weights.items()
        }

    def iter_batch_slices(self, lengths: np.ndarray) -> Iterator[slice]:
        """Split sequences or windows into slices whose activations fit in one batch."""
        max_elements = _MAX_BATCH_ELEMENTS[self.backend.device.partition(":")[0]]
        elements_per_step = 4 * self.state.hidden_size + self.state.views.n_inputs
        return iter_slices_by_cost(lengths + 1, max_elements // elements_per_step)

    def _iter_window_batches(self, cache: FrameCache) -> Iterator[tuple[Windows, Windows, Batch]]:
        """Partition the cached sequences. Yield the parts, a window around each, and their batch.

        A decoder is most accurate at the length that it was trained on, so short parts are extended
        to that length, and the batch weights each window by the fraction that its part covers.
        """
        views, max_length = cache.views, cache.views.config.window[0]
        parts = split_into_windows(cache.lengths[0], max_length)
        sequence_lengths = cache.lengths[0, parts.sequence_indices]
        min_lengths = sequence_lengths.clip(max=min(max_length, self.state.min_window_length))
        lengths = np.maximum(parts.lengths, min_lengths)
        starts = np.minimum(parts.start_indices, sequence_lengths - lengths)
        windows = Windows(parts.sequence_indices, starts, lengths)
        # Errors count only the channels, and only one step ahead.
        column_weights = cache.frames.new_zeros(1, 2, views.n_inputs)
        column_weights[..., : views.n_channels] = 1
        for indices in self.iter_batch_slices(np.full(len(lengths), lengths.max())):
            part, window = parts.take(indices), windows.take(indices)
            sample_weight = (part.lengths / window.lengths)[None]
            yield part, window, cache.make_batch(window, sample_weight, column_weights)

    def compute_errors(self, sequences: Ragged, predict_mean: bool = False) -> np.ndarray:
        """Return the (n_sequences, 2) holistic and atomistic squared errors per step.

        An untrained loss term predicts the channel means. With ``predict_mean``, both terms do.
        """
        state, weights = self.state, dict(self.weights)
        for name, weight in ("decoder_output", state.alpha), ("head_output", 1 - state.alpha):
            if predict_mean or not weight:
                weights[name] = torch.zeros_like(weights[name])
        cache = FrameCache(state.views.take([self.view]), sequences, self.backend)
        sums, lengths = np.zeros((len(sequences.lengths), 2)), cache.lengths[0, :, None]
        for _, windows, batch in self._iter_window_batches(cache):
            _, (errors,) = self.backend.compute_losses(batch, weights, 0.5)
            np.add.at(sums, windows.sequence_indices, errors.cpu().numpy())
        if cache.targets is cache.frames:
            return sums / lengths
        # If few values are missing, each gets about the error of the observed ones. If most are,
        # the error tends to that of predicting the mean, which is 1 per channel.
        n_missing = np.add.reduceat(cache.targets.isnan().sum(1).cpu().numpy(), cache.starts[0])
        fractions = state.missing_penalty * n_missing[:, None] / lengths / state.views.n_channels
        return (1 + fractions) * (sums / lengths) + fractions**2 * state.views.n_channels

    def reconstruct_batch(self, sequences: Ragged) -> list[np.ndarray]:
        """Return each sequence in the data's units, with the stop feature as a last column."""
        views, arrays = self.state.views, []
        imputed = fill_missing(sequences, views.means)
        cache = FrameCache(views.take([self.view]), imputed, self.backend)
        for parts, windows, batch in self._iter_window_batches(cache):
            codes = self.backend.encode(batch, self.weights["encoder"])
            offsets = parts.start_indices - windows.start_indices
            arrays.append(self._decode_frames(codes, windows.lengths, offsets, parts.lengths))
        frames = np.concatenate(arrays)
        # The encoder saw only interpolated values in a gap, so decoding them just adds error.
        if imputed is not sequences and self.state.interpolates_gaps:
            is_missing = np.isnan(sequences.values)
            np.copyto(frames[:, : views.n_channels], imputed.values, where=is_missing)
        return Ragged(frames, sequences.lengths).split()

    def decode_codes(self, codes: np.ndarray, lengths: np.ndarray | None) -> list[np.ndarray]:
        """Decode (n_sequences, H) codes. Without ``lengths``, the stop feature determines them."""
        views = self.state.views

        def iter_frames(lengths: np.ndarray) -> Iterator[np.ndarray]:
            for indices in self.iter_batch_slices(np.full(len(lengths), lengths.max())):
                batch, batch_lengths = codes[None, indices], lengths[indices]
                yield self._decode_frames(
                    to_device(batch, self.backend.device), batch_lengths, 0, batch_lengths
                )

        if lengths is None:
            max_length = 2 * min(self.state.max_length, views.decoded_window)
            batches = iter_frames(np.full(len(codes), max_length))
            stops = (frames[:, -1].reshape(-1, max_length) for frames in batches)
            lengths = np.hstack([infer_lengths(views.stop_feature, views.gamma, s) for s in stops])
        frames = np.concatenate(list(iter_frames(lengths)))
        return Ragged(frames[:, : views.n_channels], lengths).split()

    def _decode_frames(
        self, codes: Tensor, lengths: np.ndarray, offsets: np.ndarray | int, counts: np.ndarray
    ) -> np.ndarray:
        """Decode ``lengths`` steps, and return ``counts`` of each from ``offsets``, concatenated.

        The result has shape (counts.sum(), n_outputs), with the channels in the data's units.
        """
        views, indices = self.state.views, np.arange(len(counts)).repeat(counts)
        decoded = self.backend.decode(codes, lengths[None], self.weights)[0].cpu().numpy()
        steps = np.broadcast_to(offsets, len(counts))[indices] + compute_step_indices(counts)
        channels, stop_values = np.split(decoded[indices, steps], [views.n_channels], axis=1)
        return np.hstack([views.invert_view(self.view, channels), stop_values])


def reconstruct_sequences(
    state: AutoencoderState, view: int, sequences: Sequences, backend: Backend
) -> list[np.ndarray]:
    with backend.execution_context():
        decoder = ViewDecoder(state, view, backend)
        batches = map(sequences.take, decoder.iter_batch_slices(sequences.lengths))
        return [array for batch in batches for array in decoder.reconstruct_batch(batch)]


def compute_scores(state: AutoencoderState, sequences: Sequences, backend: Backend) -> np.ndarray:
    """Return minus each sequence's total error, averaged over the trained views."""
    totals = np.zeros(len(sequences))
    with backend.execution_context():
        decoders = [ViewDecoder(state, view, backend) for view in state.views.trained_indices]
        for indices in decoders[0].iter_batch_slices(sequences.lengths):
            batch = sequences.take(indices)
            totals[indices] = sum(decoder.compute_errors(batch).sum(1) for decoder in decoders)
    return -totals / len(decoders)
