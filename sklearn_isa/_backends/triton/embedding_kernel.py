"""The encoder and its pooled statistics, with one program per view and sequence."""

# Triton interprets argument annotations as its own types.
# ruff: noqa: ANN001, ANN202
# mypy: allow-untyped-defs

import triton
import triton.language as tl

from sklearn_isa._backends.triton.launch import kernel
from sklearn_isa._backends.triton.steps import (
    and_scalar,
    load_matrix,
    step_lstm,
    unpad_index,
    vector_matmul,
)
from sklearn_isa._backends.triton.view_kernels import LAG, N_CONFIG_FIELDS, TAPS, compute_stop_value
from sklearn_isa._model import state as pooling

N_CARRY_ROWS = tl.constexpr(15)  # rows of H values that are saved between chunks of steps
_INPUT_BLOCK = tl.constexpr(16)  # inputs per product; the first block's weights stay in registers
_RISE_STEEPNESS = tl.constexpr(pooling.RISE_STEEPNESS)
_ROUGHNESS_EPSILON = tl.constexpr(pooling.ROUGHNESS_EPSILON)
_SKEW_EPSILON = tl.constexpr(pooling.SKEW_EPSILON)
_N_STATISTICS = tl.constexpr(len(pooling.STATISTICS))
_FIRST_GATE = tl.constexpr(pooling.STATISTICS.index(pooling.GATE_STATISTICS[0]))


@triton.jit
def _load_weights(weights, is_gate, inputs, H, n_channels, n_inputs, stop_feature):
    """Load the weight rows of ``inputs``, whose indices do not count the stop feature's row."""
    rows = H + inputs + and_scalar(stop_feature != 0, inputs >= n_channels).to(tl.int32)
    mask = (inputs < n_inputs)[:, None] & is_gate[None, :]
    return tl.load(weights[None, :] + rows[:, None] * 4 * H, mask, 0.0)


@triton.jit
def _load_inputs(frames, step, inputs, n_channels, n_inputs, lag):
    """Load the ``inputs`` of a step: index i is channel ``i % n_channels`` of a lagged frame."""
    source = step - inputs // n_channels * lag
    offsets = source.to(tl.int64) * n_channels + inputs % n_channels
    return tl.load(frames + offsets, (inputs < n_inputs) & (source >= 0), 0.0)


@triton.jit
def _apply_ramp(x):
    return tl.minimum(tl.maximum(x + 0.5, 0.0), 1.0).to(tl.float64)


@kernel
def compute_statistics(
    frames,
    lengths,
    row_offsets,
    config,
    encoder,
    thresholds,
    carry,
    statistics,
    n_sequences,
    n_channels,
    n_rows,
    stop_feature,
    gamma,
    first,
    stop,
    H,
    BLOCK: tl.constexpr,
):
    """Run steps ``first`` to ``stop``, and write the `STATISTICS` of the sequences that end.

    ``frames`` is (N, C), ``lengths`` and ``row_offsets`` are (V, B), ``encoder`` is (V, n_rows,
    4H), and ``statistics`` is (V, B, S, H). Unfinished sequences save their sums in ``carry`` (V,
    B, N_CARRY_ROWS, H). Sums are float64, because they may cover millions of steps and the moments
    cancel.
    """
    job = tl.program_id(0).to(tl.int64)
    view, length = job // n_sequences, tl.load(lengths + job).to(tl.int32)
    if length <= first:
        return
    units, is_unit = unpad_index(tl.arange(0, BLOCK), H, BLOCK)
    columns, is_gate = unpad_index(tl.arange(0, 4 * BLOCK), H, BLOCK)
    lag = tl.load(config + view * N_CONFIG_FIELDS + LAG).to(tl.int32)
    n_inputs = tl.load(config + view * N_CONFIG_FIELDS + TAPS).to(tl.int32) * n_channels
    frames += tl.load(row_offsets + job) * n_channels
    encoder += view * n_rows * 4 * H
    weights, inputs = encoder + columns, tl.arange(0, _INPUT_BLOCK)
    recurrent = load_matrix(encoder, 4 * H, H, BLOCK, 4 * BLOCK, BLOCK)
    leading = _load_weights(weights, is_gate, inputs, H, n_channels, n_inputs, stop_feature)
    stop_row = weights + (H + n_channels) * 4 * H
    stop_weights = tl.load(stop_row, and_scalar(stop_feature != 0, is_gate), 0.0)
    bias = tl.load(weights + (n_rows - 1) * 4 * H, is_gate, 0.0)
    threshold = tl.load(thresholds + view * 8 * H + columns, is_gate, 0.0)
    steepness = tl.load(thresholds + (view * 8 + 4) * H + columns, is_gate, 0.0)

    carry += job * N_CARRY_ROWS * H
    saved, is_saved = carry + units, and_scalar(first > 0, is_unit)
    hidden = tl.load(saved, is_saved, 0.0).to(tl.float32)
    cell = tl.load(saved + H, is_saved, 0.0).to(tl.float32)
    maxima = tl.load(saved + 2 * H, is_saved, -1.0).to(tl.float32)
    minima = tl.load(saved + 3 * H, is_saved, 1.0).to(tl.float32)
    mean = tl.load(saved + 4 * H, is_saved, 0.0)
    square = tl.load(saved + 5 * H, is_saved, 0.0)
    cube = tl.load(saved + 6 * H, is_saved, 0.0)
    trend = tl.load(saved + 7 * H, is_saved, 0.0)
    bend = tl.load(saved + 8 * H, is_saved, 0.0)
    abs_change = tl.load(saved + 9 * H, is_saved, 0.0)
    rise = tl.load(saved + 10 * H, is_saved, 0.0)
    activity = tl.load(carry + 11 * H + columns, and_scalar(first > 0, is_gate), 0.0)

    weight, end = 1 / length.to(tl.float64), tl.minimum(length, stop)
    step, next_x = first, _load_inputs(frames, first, inputs, n_channels, n_inputs, lag)
    while step < end:  # in a `for` loop, every thread would compute every unit
        gates = compute_stop_value(stop_feature, gamma, step, length) * stop_weights
        gates += tl.sum(next_x[:, None] * leading, 0)
        next_step = tl.minimum(step + 1, end - 1)
        next_x = _load_inputs(frames, next_step, inputs, n_channels, n_inputs, lag)
        for start in range(_INPUT_BLOCK, n_inputs, _INPUT_BLOCK):
            indices = start + inputs
            rows = _load_weights(weights, is_gate, indices, H, n_channels, n_inputs, stop_feature)
            x = _load_inputs(frames, step, indices, n_channels, n_inputs, lag)
            gates += tl.sum(x[:, None] * rows, 0)
        gates += vector_matmul(hidden, recurrent, 4 * BLOCK, BLOCK) + bias
        activity += _apply_ramp((gates - threshold) * steepness)
        next_hidden, cell, _ = step_lstm(gates, cell, BLOCK)
        change, hidden = next_hidden - hidden, next_hidden
        maxima, minima = tl.maximum(maxima, hidden), tl.minimum(minima, hidden)
        h, time = hidden.to(tl.float64), (step.to(tl.float64) + 0.5) * weight - 0.5
        mean += h
        square += h * h
        cube += h * h * h
        trend += h * time
        bend += h * time * time
        abs_change += tl.abs(change).to(tl.float64)
        rise += _apply_ramp(change * _RISE_STEEPNESS)
        step += 1

    if end < length:
        sums = (hidden, cell, maxima, minima, mean, square, cube, trend, bend, abs_change, rise)
        tl.debug_barrier()  # other threads read the same elements
        for row in tl.static_range(N_CARRY_ROWS - 4):
            tl.store(saved + row * H, sums[row].to(tl.float64), is_unit)
        tl.store(carry + (N_CARRY_ROWS - 4) * H + columns, activity, is_gate)
    else:
        mean, square, abs_change = mean * weight, square * weight, abs_change * weight
        std = tl.sqrt(tl.maximum(square - mean * mean, 0.0))
        denominator = std + _SKEW_EPSILON
        third_moment = cube * weight - 3 * mean * square + 2 * mean * mean * mean
        pooled = (
            hidden,
            mean,
            std,
            maxima,
            minima,
            abs_change / (abs_change + std + _ROUGHNESS_EPSILON),
            trend * weight,
            bend * weight - mean * (1 - weight * weight) / 12,
            third_moment / (denominator * denominator * denominator),
            rise * weight,
        )
        statistics += job * _N_STATISTICS * H
        for row in tl.static_range(_FIRST_GATE):
            tl.store(statistics + row * H + units, pooled[row].to(tl.float32), is_unit)
        active = (activity * weight).to(tl.float32)
        tl.store(statistics + _FIRST_GATE * H + columns, active, is_gate)
