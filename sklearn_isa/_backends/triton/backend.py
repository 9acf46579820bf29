"""The CUDA backend: the reference backend, with a Triton kernel replacing each loop over time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from sklearn_isa._backends.interface import Batch
from sklearn_isa._backends.reference import TorchBackend, apply_affine, select_features
from sklearn_isa._backends.torch_utils import to_device
from sklearn_isa._backends.triton import embedding_kernel, view_kernels
from sklearn_isa._backends.triton.graph import GraphedUpdate
from sklearn_isa._backends.triton.launch import launch_kernel, launch_lstm
from sklearn_isa._backends.triton.training import Recurrence
from sklearn_isa._input.ragged import Ragged, compute_offsets, iter_slices_by_cost
from sklearn_isa._model.state import STATISTICS, AutoencoderState
from sklearn_isa._model.stop_feature import STOP_FEATURES
from sklearn_isa._model.views import Views

_MAX_HIDDEN_SIZE = 128  # larger networks use the reference implementation
_MAX_FRAME_ELEMENTS = 2**27  # beyond this, `compute_features` runs in chunks of steps
_MAX_STEPS_PER_LAUNCH = 2**18  # under a second, because Ctrl-C waits for a launch


def _get_stop_arguments(views: Views) -> tuple[int, float]:
    return STOP_FEATURES.index(views.stop_feature), float(views.gamma)


def _copy_to_host(tensor: Tensor, out: np.ndarray) -> None:
    # A copy to pinned memory is several times faster. During it, torch's threads take the page
    # faults of a newly allocated `out`, which cost more than the copy itself.
    staged = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=tensor.is_cuda)
    staged.copy_(tensor, non_blocking=True)
    target = torch.from_numpy(out).zero_()
    if tensor.is_cuda:
        torch.cuda.current_stream().synchronize()
    target.copy_(staged)


class _DeviceSequences:
    """Sequences on the device, whose frames are computed for any range of steps."""

    def __init__(self, views: Views, sequences: Ragged, device: str) -> None:
        self.views, self.device = views, device
        self.lengths = views.compute_lengths(sequences.lengths)
        self.values = to_device(sequences.values, device)
        self.bounds = to_device(np.r_[0, sequences.lengths.cumsum()], device)
        self.device_lengths = to_device(self.lengths, device)
        self.config = to_device(np.stack(views.config, axis=1), device)
        scaling = np.array([views.means, views.inverse_scales, views.std_epsilon], float)
        self.scaling = to_device(scaling, device)
        self.tables = to_device(views.tables, device)

    def compute_frames(self, first: int, stop: int) -> tuple[Tensor, Tensor]:
        """Return the (N, C) frames for steps ``first`` to ``stop``, and the (V, B) row offsets.

        Step t of a sequence is at row ``offset + t``, so an offset may be negative.
        """
        views, config, n_channels = self.views, self.views.config, self.views.n_channels
        earliest = np.maximum(first - (config.taps - 1) * config.lag, 0)[:, None]
        counts = np.maximum(np.minimum(self.lengths, stop) - earliest, 0)
        row_offsets = to_device(compute_offsets(counts) - earliest, self.device)
        frames = torch.empty(counts.sum(), n_channels, dtype=torch.float32, device=self.device)
        block = 1 if n_channels == 1 else 4 if n_channels <= 4 else 16
        launch_kernel(
            view_kernels.apply_views,
            (counts.size, triton.cdiv(n_channels, block)),
            *(self.values, self.bounds, self.device_lengths, row_offsets),
            *(self.config, self.scaling, self.tables, frames),
            *(counts.shape[1], n_channels, views.tables.shape[2], float(views.soft_clip_threshold)),
            *(first, stop, block),
        )
        return frames, row_offsets


class TritonBackend(TorchBackend):
    """On the CPU it runs only in Triton's interpreter."""

    def __init__(self, device: str = "cuda") -> None:
        super().__init__(device)
        self.max_block_elements = 2**24
        self._graphed: GraphedUpdate | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.device,)  # a CUDA graph cannot be pickled

    def compute_features(self, state: AutoencoderState, sequences: Ragged, out: np.ndarray) -> None:
        if state.hidden_size > _MAX_HIDDEN_SIZE:
            return super().compute_features(state, sequences, out)
        (values, lengths), starts = sequences, sequences.starts
        n_elements = len(state.views) * len(STATISTICS) * state.hidden_size
        costs = np.full(len(lengths), n_elements)
        with self.execution_context():
            for batch in iter_slices_by_cost(costs, self._max_tensor_elements):
                part = Ragged(values[starts[batch.start] :][: lengths[batch].sum()], lengths[batch])
                statistics = self._run_statistics_kernel(state, part)
                _copy_to_host(select_features(state, statistics), out[batch])

    def _run_statistics_kernel(self, state: AutoencoderState, sequences: Ragged) -> Tensor:
        """Return the (V, B, S, H) `STATISTICS`, with one launch per chunk of steps."""
        views, hidden_size = state.views, state.hidden_size
        on_device = _DeviceSequences(views, sequences, self.device)
        encoder = to_device(state.weights["encoder"], self.device)
        thresholds = to_device(state.thresholds, self.device).float()
        shape, max_length = on_device.lengths.shape, int(on_device.lengths.max())
        chunk = min(max_length, _MAX_STEPS_PER_LAUNCH)
        max_frames = max(_MAX_FRAME_ELEMENTS // views.n_channels, on_device.lengths.size)
        while np.minimum(on_device.lengths, chunk).sum() > max_frames:
            chunk = -(-chunk // 2)
        statistics = encoder.new_empty(*shape, len(STATISTICS), hidden_size)
        n_carry_rows = embedding_kernel.N_CARRY_ROWS.value if chunk < max_length else 0
        carry = encoder.new_empty(*shape, n_carry_rows, hidden_size, dtype=torch.float64)
        for first in range(0, max_length, chunk):
            if first and encoder.is_cuda:  # Ctrl-C would also wait for all queued launches
                torch.cuda.current_stream().synchronize()
            frames, row_offsets = on_device.compute_frames(first, first + chunk)
            launch_lstm(
                embedding_kernel.compute_statistics,
                on_device.lengths.size,
                *(frames, on_device.device_lengths, row_offsets, on_device.config, encoder),
                *(thresholds, carry, statistics, shape[1], views.n_channels, encoder.shape[1]),
                *(*_get_stop_arguments(views), first, first + chunk),
                hidden_size=hidden_size,
            )
        return statistics

    def apply_views(self, views: Views, sequences: Ragged) -> Tensor:
        on_device = _DeviceSequences(views, sequences, self.device)
        return on_device.compute_frames(0, int(sequences.lengths.max()))[0]

    def accelerate_update(self, update: Callable[[Any], Any], module: Any) -> Callable[[Any], Any]:
        self._graphed = GraphedUpdate(update, module) if self.device.startswith("cuda") else None
        return self._graphed or update

    def release_buffers(self) -> None:
        # A traceback may keep the update alive, and freeing its graph during a capture would fail.
        if self._graphed is not None:
            self._graphed.graph, self._graphed = None, None

    def _gather_inputs(self, batch: Batch, ahead: int | None = None) -> Tensor:
        views, frames = batch.views, batch.frames if ahead is None else batch.targets
        out = frames.new_empty(*batch.windows.shape[:2], batch.max_length, views.n_inputs)
        tile_size = 4 * view_kernels.TILE_ELEMENTS.value
        n_tiles = triton.cdiv(batch.max_length * views.n_inputs, tile_size)
        launch_kernel(
            view_kernels.gather_inputs,
            (out.shape[0] * out.shape[1], n_tiles),
            *(frames, batch.windows, out, batch.max_length, views.n_channels, views.n_inputs),
            *(*_get_stop_arguments(views), -1 if ahead is None else ahead),
        )
        return out + batch.noise if ahead is None and batch.noise is not None else out

    def _run_encoder(self, inputs: Tensor, lengths: Tensor, encoder: Tensor) -> Tensor:
        hidden_size = encoder.shape[2] // 4
        if hidden_size > _MAX_HIDDEN_SIZE:
            return super()._run_encoder(inputs, lengths, encoder)
        recurrent, input_weights = encoder.split([hidden_size, encoder.shape[1] - hidden_size], 1)
        input_terms = apply_affine(inputs, input_weights)
        outputs = Recurrence.apply(lengths, inputs.shape[2], input_terms, recurrent, None, None)
        return outputs[:, :, 1:]

    def _run_decoder(
        self, code_terms: Tensor, lengths: Tensor, max_length: int, weights: list[Tensor]
    ) -> Tensor:
        gate_weights, dense_weights, output_weights = weights
        hidden_size = dense_weights.shape[2]
        if hidden_size > _MAX_HIDDEN_SIZE:
            return super()._run_decoder(code_terms, lengths, max_length, weights)
        stacked = torch.cat([gate_weights, dense_weights], 2)
        from_hidden, from_frame = stacked.split([hidden_size, output_weights.shape[2]], 1)
        recurrent, to_dense = from_hidden.split(4 * hidden_size, 2)
        feedback = output_weights @ from_frame
        outputs = Recurrence.apply(lengths, max_length, code_terms, recurrent, feedback, to_dense)
        dense = outputs[:, :, 1:, hidden_size:].flatten(1, 2)
        return (dense @ output_weights).unflatten(1, (-1, max_length))
