"""Views, recurrence, pooling and output scaling, fused in one kernel.

A job is one view of a tile of sequences, sorted by descending length. For each chunk of time steps
it computes the frames, runs the encoder, and adds the hidden states to running sums.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from sklearn_isa._backends.numba import simd, steps, view_kernels
from sklearn_isa._backends.numba.counters import claim_jobs, is_cancelled
from sklearn_isa._backends.numba.jit import inline_subroutine, kernel, subroutine
from sklearn_isa._backends.numba.layout import (
    aligned_zeros,
    pad_to_lanes,
    pad_to_odd_vectors,
    pad_units,
)
from sklearn_isa._backends.numba.matmul import matmul_add
from sklearn_isa._backends.numba.simd import LANES, add_to, fma, load, narrow, store, widen
from sklearn_isa._backends.numba.steps import InputConfig, count_active, fill_matrix
from sklearn_isa._backends.numba.view_kernels import PackedViews, SequenceBatch
from sklearn_isa._model import state as pooling
from sklearn_isa._model.state import STATISTICS, AutoencoderState

TILE_ROWS = 6  # sequences per job: a matmul tile of this height fits in AVX2's registers
_CHUNK_STEPS = 64
# The rows of a sequence's running sums, in the order of STATISTICS.
_LAST, _MEAN, _STD, _MAX, _MIN, _ROUGHNESS, _TREND, _BEND, _SKEW, _RISE, _GATES = range(11)
_SHIFT = len(STATISTICS)  # an extra row, subtracted from the hidden states before summing


class PackedModel(NamedTuple):
    """An `AutoencoderState`'s encoder and output scaling, with H units padded to P."""

    hidden_size: int
    n_units: int
    inputs: InputConfig
    lags: np.ndarray  # (V, 2): each view's lag and tap count
    encoder: np.ndarray  # (V, P + I + 1, 4P or more)
    is_recurrent: np.ndarray  # (V,): False if the view's recurrent weights are all zero
    ramps: np.ndarray  # (V, 2, 4P): the slope and intercept that map a gate to its activity
    feature_layout: np.ndarray  # (n_blocks, 3), as `AutoencoderState.layout_array`
    output_scaling: np.ndarray  # (n_blocks, 2, P)

    @classmethod
    def from_state(cls, state: AutoencoderState) -> Self:
        hidden_size, n_units = state.hidden_size, pad_to_lanes(state.hidden_size)
        weights = pad_units(state.weights["encoder"], hidden_size)
        n_rows = weights.shape[1] + n_units - hidden_size
        encoder = aligned_zeros(len(weights), n_rows, pad_to_odd_vectors(4 * n_units))
        encoder[:, np.r_[:hidden_size, n_units:n_rows], : 4 * n_units] = weights
        is_recurrent = np.array(weights[:, :hidden_size].any(axis=(1, 2)))
        threshold, steepness = state.thresholds.swapaxes(0, 1)
        ramps = pad_units(np.stack([steepness, 0.5 - threshold * steepness], axis=1), hidden_size)
        scaling = state.output_scaling
        scaling = np.zeros((2, state.n_features)) if scaling is None else scaling
        scaling = pad_units(scaling.reshape(2, -1, hidden_size).swapaxes(0, 1), hidden_size)
        lags = np.stack([state.views.config.lag, state.views.config.taps], axis=1)
        arrays = lags, encoder, is_recurrent, ramps, state.layout_array, scaling
        return cls(hidden_size, n_units, InputConfig.from_views(state.views), *arrays)


class Scratch(NamedTuple):
    """One thread's buffers, for a tile of R sequences and a chunk of T steps."""

    affine: np.ndarray  # (R, 2, padded C) float64, from `fit_normalization`
    frames: np.ndarray  # (R, n_history + T, C): lagged inputs read the history
    step_inputs: np.ndarray  # (T + 1, R, P + I + 1): previous hidden state, inputs and a one
    gates: np.ndarray  # (R, 9P): the gates, their summed activity, and the cell state
    sums: np.ndarray  # (R, len(STATISTICS) + 1, P) float64

    @classmethod
    def from_state(cls, state: AutoencoderState, n_rows: int) -> Self:
        views, n_units = state.views, pad_to_lanes(state.hidden_size)
        n_history = int(((views.config.taps - 1) * views.config.lag).max())
        input_width = pad_to_odd_vectors(n_units + views.n_inputs + 1)
        return cls(
            aligned_zeros(n_rows, 2, pad_to_lanes(views.n_channels), dtype=np.float64),
            aligned_zeros(n_rows, n_history + _CHUNK_STEPS, views.n_channels),
            aligned_zeros(_CHUNK_STEPS + 1, n_rows, input_width),
            aligned_zeros(n_rows, pad_to_odd_vectors(9 * n_units)),
            aligned_zeros(n_rows, _SHIFT + 1, n_units, dtype=np.float64),
        )


@inline_subroutine
def _clip_to_unit(x: Any) -> Any:
    return simd.minimum(simd.maximum(x, 0.0), 1.0)


@subroutine
def _write_chunk_inputs(
    model: PackedModel, view: int, out: np.ndarray, frames: np.ndarray, first: int, length: int
) -> None:
    """Write one sequence's inputs from step ``first`` on to the (T + 1, width) ``out``.

    ``frames`` is (n_history + T, C). Its last frames then become the next chunk's history.
    """
    n_history, count = len(frames) - _CHUNK_STEPS, min(length - first, _CHUNK_STEPS)
    lag, taps = model.lags[view, 0], model.lags[view, 1]
    inverse_length, n_units, inputs = 1 / length, model.n_units, model.inputs
    unlagged, n_lagged = steps.drop_lagged_inputs(inputs), (inputs.n_taps - 1) * inputs.n_channels
    for t in range(count):
        frame, progress = n_history + t, (first + t + 1) * inverse_length
        end = steps.write_step_inputs(out, t, n_units, unlagged, frames, frame, progress, 0, 1, 0)
        out[np.uintp(t), np.uintp(end + n_lagged)] = 1
    # With time as the inner loop, this is three times faster than `write_step_inputs`.
    for tap in range(1, inputs.n_taps):
        n_zeros = min(max(tap * lag - first, 0), count) if tap < taps else count
        for channel in range(inputs.n_channels):
            column = np.uintp(end + (tap - 1) * inputs.n_channels + channel)
            for t in range(n_zeros):
                out[np.uintp(t), column] = 0
            for t in range(n_zeros, count):
                out[np.uintp(t), column] = frames[np.uintp(n_history + t - tap * lag), channel]
    if first + _CHUNK_STEPS < length:
        for t in range(n_history - (taps - 1) * lag, n_history):
            for j in range(inputs.n_channels):
                frames[t, j] = frames[t + _CHUNK_STEPS, j]


@subroutine
def _run_encoder(
    model: PackedModel, view: int, scratch: Scratch, lengths: np.ndarray, first: int
) -> None:
    """Run one chunk of the tile's sequences, whose ``lengths`` are in descending order.

    Each step's hidden state goes to the next row of ``scratch.step_inputs``.
    """
    n_units, ramps, step_inputs = model.n_units, model.ramps[view], scratch.step_inputs
    first_row = 0 if model.is_recurrent[view] else n_units
    weights, cells = model.encoder[view, first_row:], scratch.gates[:, 8 * n_units :]
    for t in range(min(lengths[0] - first, _CHUNK_STEPS)):
        gates = scratch.gates[: count_active(lengths, first + t), : 4 * n_units]
        matmul_add(gates, step_inputs[t, :, first_row:], weights, None, None)
        for j in range(0, 4 * n_units, LANES):
            slope, offset = load(ramps, 0, j), load(ramps, 1, j)
            for row in range(len(gates)):
                activity = _clip_to_unit(fma(load(gates, row, j), slope, offset))
                add_to(gates, row, 4 * n_units + j, activity)
        steps.step_lstm_cell(gates, cells, cells, step_inputs[t + 1], n_units)


@subroutine
def _accumulate_chunk(
    hidden_states: np.ndarray, gates: np.ndarray, sums: np.ndarray, first: int, length: int
) -> None:
    """Add one sequence's chunk to its ``sums``, and reset the gate activity in ``gates[0]``.

    ``hidden_states`` is (T + 1, P). Row 0 is the previous chunk's last state, and is updated.
    """
    count, n_units = min(length - first, _CHUNK_STEPS), sums.shape[1]
    inverse_length, mean_square_time = 1 / length, (1 - 1 / length**2) / 12
    for j in range(0, n_units, LANES):
        zero = shift = simd.broadcast(0.0)
        if first == 0:  # shifting by the first chunk's mean avoids cancellation in the moments
            for t in range(1, count + 1):
                shift = shift + load(hidden_states, t, j)
            for row in range(_SHIFT):
                store(sums, row, j, widen(zero))
            store(sums, _SHIFT, j, widen(shift / count))
            store(sums, _MAX, j, widen(zero - 1))
            store(sums, _MIN, j, widen(zero + 1))
        shift, previous = narrow(load(sums, _SHIFT, j)), load(hidden_states, 0, j)
        maxima, minima = narrow(load(sums, _MAX, j)), narrow(load(sums, _MIN, j))
        mean = square = cube = trend = bend = abs_change = rise = zero
        for t in range(count):
            hidden, time = load(hidden_states, t + 1, j), (first + t + 0.5) * inverse_length - 0.5
            shifted, change, previous = hidden - shift, hidden - previous, hidden
            squared = shifted * shifted
            mean, square, cube = mean + shifted, square + squared, fma(squared, shifted, cube)
            trend = fma(shifted, time, trend)
            bend = fma(shifted, time * time - mean_square_time, bend)
            abs_change = abs_change + simd.absolute(change)
            rise = rise + _clip_to_unit(fma(change, pooling.RISE_STEEPNESS, 0.5))
            maxima, minima = simd.maximum(maxima, hidden), simd.minimum(minima, hidden)
        store(hidden_states, 0, j, previous)
        for row, value in ((_LAST, previous), (_MAX, maxima), (_MIN, minima)):
            store(sums, row, j, widen(value))
        add_to(sums, _MEAN, j, widen(mean))
        add_to(sums, _STD, j, widen(square))
        add_to(sums, _SKEW, j, widen(cube))
        add_to(sums, _TREND, j, widen(trend))
        add_to(sums, _BEND, j, widen(bend))
        add_to(sums, _ROUGHNESS, j, widen(abs_change))
        add_to(sums, _RISE, j, widen(rise))
        for gate in range(4):
            add_to(sums, _GATES + gate, j, widen(load(gates, 0, (4 + gate) * n_units + j)))
            store(gates, 0, (4 + gate) * n_units + j, zero)


@subroutine
def _write_features(
    model: PackedModel, view: int, sums: np.ndarray, length: int, out: np.ndarray
) -> None:
    """Convert one sequence's ``sums`` to statistics, and write this view's blocks of ``out[0]``."""
    for j in range(0, model.n_units, LANES):
        for row in range(_MEAN, _SHIFT):
            if row != _MAX and row != _MIN:
                store(sums, row, j, load(sums, row, j) * (1 / length))
        mean, square = load(sums, _MEAN, j), load(sums, _STD, j)
        std = simd.sqrt(narrow(simd.maximum(square - mean * mean, 0.0)))
        third_moment = narrow(load(sums, _SKEW, j) - mean * (3 * square - 2 * mean * mean))
        abs_change, denominator = narrow(load(sums, _ROUGHNESS, j)), std + pooling.SKEW_EPSILON
        store(sums, _MEAN, j, mean + load(sums, _SHIFT, j))
        store(sums, _STD, j, widen(std))
        store(sums, _SKEW, j, widen(third_moment / (denominator * denominator * denominator)))
        roughness = abs_change / (abs_change + std + pooling.ROUGHNESS_EPSILON)
        store(sums, _ROUGHNESS, j, widen(roughness))
    for block in range(len(model.feature_layout)):
        if model.feature_layout[block, 0] == view:
            scaling, hidden_size = model.output_scaling[block], model.hidden_size
            for j in range(0, hidden_size, LANES):
                feature = narrow(load(sums, model.feature_layout[block, 1], j))
                if model.feature_layout[block, 2]:
                    feature = simd.tanh((feature - load(scaling, 0, j)) * load(scaling, 1, j))
                simd.store_masked(out, 0, block * hidden_size + j, hidden_size - j, feature)


@kernel
def compute_features(
    control: np.ndarray,
    batch: SequenceBatch,
    views: PackedViews,
    model: PackedModel,
    scratch: Scratch,
    out: np.ndarray,
) -> None:
    """Write the features of sequences, sorted by descending length, to ``out[batch.indices]``."""
    n_views, n_units = len(batch.lengths), model.n_units
    n_history = scratch.frames.shape[1] - _CHUNK_STEPS
    for job in claim_jobs(control, n_views * -(-len(batch.indices) // TILE_ROWS)):
        view, start = job % n_views, job // n_views * TILE_ROWS
        lengths = batch.lengths[view, start : start + TILE_ROWS]
        fill_matrix(scratch.step_inputs[0, :, :n_units], 0.0)
        fill_matrix(scratch.gates[:, 8 * n_units : 9 * n_units], 0.0)
        for first in range(0, lengths[0], _CHUNK_STEPS):
            n_active = count_active(lengths, first)
            for i in range(n_active):
                if is_cancelled(control):
                    return
                sequence = view_kernels.get_span(batch, view, start + i)
                rows, frames = scratch.step_inputs[:, i], scratch.frames[i]
                if first == 0:
                    view_kernels.fit_normalization(views, view, sequence, scratch.affine[i])
                chunk = frames[n_history : n_history + lengths[i] - first]
                view_kernels.compute_frames(views, view, sequence, scratch.affine[i], first, chunk)
                _write_chunk_inputs(model, view, rows, frames, first, lengths[i])
            _run_encoder(model, view, scratch, lengths, first)
            for i in range(n_active):
                rows = scratch.step_inputs[:, i]
                _accumulate_chunk(rows, scratch.gates[i:], scratch.sums[i], first, lengths[i])
        for i in range(len(lengths)):
            index = batch.indices[start + i]
            _write_features(model, view, scratch.sums[i], lengths[i], out[index:])
