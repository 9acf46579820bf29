"""Allocates the training kernel's buffers, schedules its jobs, and runs it on threads."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from sklearn_isa._backends.numba.layers import UNUSED_LAYER, Layer
from sklearn_isa._backends.numba.layout import aligned_zeros, pad_to_lanes
from sklearn_isa._backends.numba.optimizer import EMPTY, Parameter
from sklearn_isa._backends.numba.threads import run_kernel
from sklearn_isa._backends.numba.training_kernels import BatchArrays, TapeLayout, ThreadBuffers
from sklearn_isa._backends.numba.update_kernel import (
    SHARD,
    SMALL_SHARD_SIZE,
    JobSchedule,
    UpdateConfig,
    run_updates,
)
from sklearn_isa._model.weights import FEEDBACK_WEIGHTS, WEIGHT_NAMES

_MAX_TAPE_ELEMENTS = 2**24  # a larger shard is run in several groups of windows
_MAX_COPIED_ELEMENTS = 2**26  # each thread copies a view's weights, which limits the thread count
_UNUSED_PARAMETER, _GRADIENTS_ONLY = Parameter(EMPTY), UpdateConfig()

Shapes = tuple[tuple[int, ...], ...]  # of the weights, in the order of `WEIGHT_NAMES`


@lru_cache
def _get_tape_layouts(shapes: Shapes, hidden_size: int) -> tuple[TapeLayout, TapeLayout]:
    """Return the layouts of the encoder's and the decoder's tapes."""
    encoder = TapeLayout.from_sizes(hidden_size, max(shapes[0][1] - hidden_size - 1, 0))
    return encoder, TapeLayout.from_sizes(hidden_size, shapes[-1][2])


class _BufferPool:
    """All threads' buffers for weights of the given shapes, and up to ``n_shards`` gradients."""

    def __init__(self, shapes: Shapes, hidden_size: int, n_shards: int) -> None:
        self.n_shards, self._layouts = n_shards, _get_tape_layouts(shapes, hidden_size)
        layers = []
        for name, shape in zip(WEIGHT_NAMES, shapes, strict=True):
            block_width = shape[2] if name.endswith("output") else hidden_size
            n_transposed = pad_to_lanes(hidden_size) + shapes[-1][2] * (name in FEEDBACK_WEIGHTS)
            sizes = hidden_size, block_width, n_transposed, n_shards
            layers.append(Layer.allocate_for_shape(shape, *sizes) if shape[0] else UNUSED_LAYER)
        self._layers, self._buffers = {0: tuple(layers)}, dict[int, ThreadBuffers]()

    def get_buffers(self, thread: int, n_rows: int) -> ThreadBuffers:
        """Return the buffers for a thread index, with tapes of at least ``n_rows`` rows."""
        if thread not in self._layers:
            self._layers[thread] = tuple(layer.copy_for_thread() for layer in self._layers[0])
        if thread not in self._buffers or len(self._buffers[thread].tapes[0]) < n_rows:
            (encoder, decoder), n_rows = self._layouts, n_rows * 9 // 8
            tapes = aligned_zeros(n_rows, encoder.width), aligned_zeros(n_rows, decoder.width)
            scratch = aligned_zeros(2, SHARD, 7 * encoder.n_units + decoder.n_outputs)
            layers, lengths = self._layers[thread], np.zeros(SHARD, np.int64)
            self._buffers[thread] = ThreadBuffers(layers, self._layouts, tapes, scratch, lengths)
        return self._buffers[thread]


class Workspace:
    """Reuses buffers across calls, because new memory costs a page fault every 4 kB."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        self._pools: dict[Shapes, _BufferPool] = {}

    def run_batches(
        self,
        data: BatchArrays,
        lengths: np.ndarray,
        parameters: dict[str, Parameter],
        hidden_size: int,
        backward: bool,
        batch_sizes: Sequence[int] = (),
        config: UpdateConfig = _GRADIENTS_ONLY,
    ) -> None:
        """Run the layers named in ``parameters`` on windows of (V, B) ``lengths``.

        ``batch_sizes`` splits the B windows into consecutive updates. The default is one batch.
        """
        ordered = tuple([parameters.get(name, _UNUSED_PARAMETER) for name in WEIGHT_NAMES])
        shapes = tuple([parameter.weights.shape for parameter in ordered])
        width = max(layout.width for layout in _get_tape_layouts(shapes, hidden_size))
        sizes, pool = batch_sizes or lengths.shape[1:], self._pools.get(shapes)
        schedule, n_shards, n_rows = _schedule_jobs(lengths, sizes, width, backward)
        if pool is None or pool.n_shards < n_shards * backward:
            pool = self._pools[shapes] = _BufferPool(shapes, hidden_size, n_shards * backward)

        n_weights = sum(math.prod(shape[1:]) for shape in shapes)
        run_kernel(
            run_updates,
            lambda thread: (schedule, data, ordered, config, pool.get_buffers(thread, n_rows)),
            n_threads=min(self.n_threads, max(_MAX_COPIED_ELEMENTS // n_weights, 2)),
            n_jobs=len(lengths) * n_shards,
            # Per weight and step, the forward pass takes one multiply-add and the backward two.
            cost=(1 + 2 * backward) * int(lengths.sum()) * n_weights,
        )


def _schedule_jobs(
    lengths: np.ndarray, batch_sizes: Sequence[int], tape_width: int, backward: bool
) -> tuple[JobSchedule, int, int]:
    """Return the schedule, and the maximum shard count and tape row count over its batches."""
    lengths = np.array(lengths, np.int64, order="C")
    order, batches = np.empty_like(lengths), []
    first = max_shards = max_rows = 0
    for n_windows in batch_sizes:
        batch_lengths = lengths[:, first : first + n_windows]
        order[:, first : first + n_windows] = first + (-batch_lengths).argsort(kind="stable")
        # To balance the threads' load, the last shards are small. In a small batch, all are.
        n_full_shards = (n_windows - 1) // SHARD if batch_lengths.size >= 4 * SHARD else 0
        n_shards = n_full_shards + math.ceil((n_windows - n_full_shards * SHARD) / SMALL_SHARD_SIZE)
        n_steps = int(batch_lengths.max()) + 1 if backward else 2
        shard_size = SHARD if n_full_shards else SMALL_SHARD_SIZE
        group_size = min(max(_MAX_TAPE_ELEMENTS // (n_steps * tape_width), 1), shard_size)
        batches.append((first, n_windows, n_shards, n_full_shards, group_size))
        first += n_windows
        max_shards, max_rows = max(max_shards, n_shards), max(max_rows, group_size * n_steps)
    view_order, progress = (-lengths.sum(1)).argsort(), np.zeros((len(batches), 2, 2), np.int64)
    schedule = JobSchedule(np.array(batches), view_order, lengths, order, backward, progress)
    return schedule, max_shards, max_rows
